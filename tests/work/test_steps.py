import os
import shutil
from contextlib import closing

import pytest

from sr_poll.errors import ConfigError
from sr_poll.store.database import Database
from sr_poll.store.items import Items
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal
from sr_poll.work import add
from sr_poll.work.intake import Intake
from tests.rig.mail import MailServer

UNTIL_MENDED = "echo broken pipe organ >&2; test -e mended"


def test_each_matching_step_runs_once_for_each_version(stages):
    config = stages.config(
        stages.script("both", files=[r".*\.txt", "a.*"]),
        stages.script("next", after="both"),
        stages.script("other", files=[r".*\.gz"]),
    )
    file = stages.move_in(stages.inbox / "a.txt")
    stages.move_in(stages.inbox / "b.txt.md5")
    assert stages.once(config) and stages.once(config)
    file.chmod(0o600)
    assert stages.once(config)
    assert stages.runs() == ["both in/a.txt", "next in/a.txt"]
    times = file.stat()
    file.write_text("DATA")
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert stages.once(config)
    assert stages.runs() == ["both in/a.txt", "next in/a.txt"] * 2
    assert sorted(os.listdir(stages.inbox)) == ["a.txt", "b.txt.md5"]


@pytest.mark.parametrize("files", [[""], [], "", ["", ""]])
def test_a_step_that_matches_no_file_runs_only_by_hand_as_do_those_after_it(stages, files):
    config = stages.config(
        stages.script("compact", files=files),
        stages.script("report", after="compact"),
        stages.script("publish", files=r".*\.txt", after="compact"),
        move_to=stages.folder("out"),
    )
    for name in ("a.txt", "b"):
        stages.move_in(stages.inbox / name)
    assert stages.once(config) and stages.runs() == ["publish in/a.txt"]
    assert (os.listdir(stages.inbox), os.listdir(stages.directory / "out")) == (["b"], ["a.txt"])
    add(config.path, "compact")
    assert stages.once(config) and stages.runs()[1:] == ["compact", "report"]


def test_exclusive_may_be_written_in_any_case(stages):
    assert stages.config(stages.script("step", resource="Exclusive")).steps[0].resource == "EXCLUSIVE"


def test_files_with_no_value_is_refused(stages):
    with pytest.raises(ConfigError, match="only by hand"):
        stages.config(stages.script("step", files=None))


def test_a_date_in_files_is_refused_as_it_would_match_nothing(stages):
    with pytest.raises(ConfigError, match="no pattern works here"):
        stages.config(stages.script("step", files=["${YYYYMMDD}.*"]))


@pytest.mark.parametrize("name", ["$(reboot); -rf x", "-n", "two\nlines", os.fsdecode(b"caf\xe9"), "x" * 255])
def test_an_odd_name_is_just_a_file(stages, name):
    stages.move_in(stages.inbox / name)
    assert stages.once(stages.config(stages.script("read", 'test $# = 1 && cat "$1"'), move_to=stages.folder("out")))
    assert (stages.runs(), os.listdir(stages.directory / "out")) == ([f"read in/{name}"], [name])


def test_a_retry_resumes_at_the_step_that_failed(stages):
    steps = stages.script("one"), stages.script("two", UNTIL_MENDED, after="one"), stages.script("three", after="two")
    config = stages.config(*reversed(steps))
    stages.move_in(stages.inbox / "a")
    assert not stages.once(config)
    assert stages.once(config)
    assert stages.runs() == ["one in/a"] + ["two in/a"] * 6
    jobs = stages.jobs(config)
    (failed,) = jobs.find("failed")
    assert failed.error == "exit 1\nbroken pipe organ"
    assert [trouble.topic for trouble in Journal(Database(config.state_file)).troubles()] == ["jobs"]
    (stages.directory / "mended").touch()
    jobs.retry(None, 0)
    assert stages.once(config)
    assert stages.runs()[7:] == ["two in/a", "three in/a"]
    assert Journal(Database(config.state_file)).troubles() == []


def test_retries_back_off(stages):
    config = stages.config(stages.script("bad", "exit 3", retries=2, retry_delay=0.1))
    stages.move_in(stages.inbox / "a")
    stages.once(config)
    log = stages.jobs(config).log(1)
    assert [line.event for line in log] == ["started", "requeued"] * 2 + ["started", "failed"]
    assert log[2].at - log[1].at >= 0.08 and log[4].at - log[3].at >= 0.16


@pytest.mark.parametrize("way_back", ["retry", "mv"])
def test_a_file_that_gave_up_is_set_aside_and_can_resume(stages, way_back):
    steps = stages.script("one"), stages.script("two", UNTIL_MENDED, after="one"), stages.script("free")
    out, failed = stages.directory / "out", stages.directory / "failed"
    config = stages.config(*steps, retries=0, move_to=out, failed_to=failed)
    stages.move_in(stages.inbox / "a")
    assert not stages.once(config)
    assert (os.listdir(stages.inbox), os.listdir(failed), os.listdir(out)) == ([], ["a"], [])
    (stages.directory / "mended").touch()
    if way_back == "retry":
        stages.jobs(config).retry(None, 0)
    else:
        (failed / "a").rename(stages.inbox / "a")
    assert stages.once(config)
    assert sorted(run.split()[0] for run in stages.runs()) == ["free", "one", "two", "two"]
    assert (os.listdir(failed), os.listdir(out), stages.jobs(config).counts()["failed"]) == ([], ["a"], 0)


def test_a_burst_of_failures_is_one_mail(stages):
    with MailServer() as server:
        config = stages.config(stages.script("bad", UNTIL_MENDED, email="ops@example.org"), smtp=server.url, retries=0)
        for name in "abc":
            stages.move_in(stages.inbox / name)
        stages.once(config)
    (mail,) = server.mails
    assert (mail["Subject"], server.recipients) == ("sr_work stage: bad a failed (and 2 more)", ["ops@example.org"])
    assert mail.get_content().count("broken pipe organ") == 3


def test_moving_a_script_or_a_finished_file_reruns_nothing(stages, elsewhere):
    second = stages.folder("second")
    step, watch = stages.script("step"), [stages.inbox, second, elsewhere]
    file = stages.move_in(stages.inbox / "a")
    stages.once(stages.config(step, watch=watch))
    config = stages.config(step | {"run": shutil.move(step["run"], str(stages.directory / "moved.sh"))}, watch=watch)
    for directory in (second, elsewhere):
        file = shutil.move(file, directory)
        assert stages.once(config)
    assert stages.runs() == ["step in/a"]
    shutil.copy2(file, second)
    stages.once(config)
    assert stages.runs() == ["step in/a", "step second/a"]


def test_a_file_delivered_again_after_its_step_consumed_it_runs_again(stages):
    config = stages.config(stages.script("eat", 'rm "$1"'))
    original = stages.move_in(stages.directory / "original")
    for _ in range(2):
        os.link(original, stages.inbox / "a")
        stages.once(config)
    assert stages.runs() == ["eat in/a"] * 2


def test_a_new_step_runs_on_old_files_and_reset_runs_one_again(stages):
    stages.move_in(stages.inbox / "a")
    stages.once(stages.config(stages.script("one")))
    config = stages.config(stages.script("one"), stages.script("two"), stages.script("three", after="two"))
    stages.once(config)
    with closing(Intake(config)) as intake:
        intake.reset("two", "a")
    stages.once(config)
    assert [run.split()[0] for run in stages.runs()] == ["one", "two", "three", "two", "three"]


def test_completion_outlives_the_job_while_the_file_is_there(stages):
    config = stages.config(stages.script("step"), history=0)
    file = stages.move_in(stages.inbox / "a")
    for _ in range(3):
        stages.once(config)
    database = stages.enter_context(Database(config.state_file, read_only=True))
    done = Items(database).get(str(file)).done
    assert (list(done), Jobs(database).find(), len(stages.runs())) == (["step"], [], 1)
    file.unlink()
    stages.once(config)
    assert Items(database).get(str(file))
    stages.once(config)
    assert Items(database).get(str(file)) is None


def test_a_version_that_arrives_during_a_step_is_processed_before_the_move(stages):
    replace_once = 'cat "$1" >> seen; test -e again || { touch again; printf new > "$1"; }'
    stages.move_in(stages.inbox / "a", "old")
    assert stages.once(stages.config(stages.script("step", replace_once), move_to=stages.folder("out")))
    assert [(stages.directory / name).read_text() for name in ("seen", "out/a")] == ["oldnew", "new"]


def test_a_step_that_always_changes_its_file_does_not_run_for_ever(stages):
    config = stages.config(stages.script("grow", 'echo more >> "$1"'))
    stages.move_in(stages.inbox / "a")
    assert not stages.once(config)
    stages.once(config)
    assert len(stages.runs()) == 10
    assert "must leave its input" in stages.jobs(config).find("failed")[0].error


def test_a_resource_and_exclusive_keep_scripts_apart(stages):
    alone = "mkdir running/all && test $(ls running | wc -l) = 1 && sleep 0.02 && rmdir running/all"
    config = stages.config(
        stages.script("shared", "mkdir running/db && sleep 0.02 && rmdir running/db", files=["s."], resource="db"),
        stages.script("alone", alone, files=["x."], resource="EXCLUSIVE"),
        stages.script("free", "mkdir running/$$ && sleep 0.02 && rmdir running/$$", files=["f."]),
        watch=[],
        workers=4,
        retries=0,
    )
    stages.folder("running")
    with closing(Intake(config)) as intake:
        intake.offer([stages.move_in(stages.inbox / f"{kind}{n}") for n in range(4) for kind in "sfx"])
        intake.offer([stages.move_in(stages.inbox / f"s{n}") for n in range(4, 8)])
    assert stages.once(config)
    assert [run for run in stages.runs() if "shared" in run] == [f"shared in/s{n}" for n in range(8)]


def test_a_job_added_by_hand_gets_its_parameters_and_leads_on(stages):
    note = 'echo "$SR_PARAM_day $SR_PARAM_size $#" >> seen'
    steps = stages.script("first", note, params={"size": 5, "day": "x"}), stages.script("then", note, after="first")
    config = stages.config(*steps, watch=[])
    assert add(config.path, "first", day="mon") == 1
    stages.once(config)
    add(config.path, "then", stages.move_in(stages.inbox / "a"), size=[1])
    stages.once(config)
    assert (stages.directory / "seen").read_text() == "mon 5 0\nmon  0\n [1] 1\n"
    for step, file, params, complaint in [
        ("third", None, {}, "it has: first, then"),
        ("first", "/absent", {}, "no file /absent"),
        ("first", None, {"x": object()}, "JSON"),
    ]:
        with pytest.raises(ConfigError, match=complaint):
            add(config.path, step, file, **params)


def test_an_offered_file_that_vanishes_fails_loudly(stages):
    config = stages.config(stages.script("step"), watch=[])
    with closing(Intake(config)) as intake:
        intake.offer([stages.move_in(stages.inbox / "a")])
    (stages.inbox / "a").unlink()
    assert not stages.once(config)
    assert stages.jobs(config).get(1).error.endswith("a is gone")


TASKS = """
import os, sys

def thumbnail(path, width):
    print(os.path.basename(path), width, os.getpid())
    if path.endswith("raise"):
        raise ValueError("not an image")
    if path.endswith("crash"):
        os._exit(0)
"""


def test_tasks_share_a_helper_that_is_replaced_when_it_dies(stages):
    (stages.directory / "imaging.py").write_text(TASKS)
    config = stages.config({"name": "preview", "task": "imaging:thumbnail", "params": {"width": 500}}, retries=0)
    for name in ("1", "2raise", "3crash", "4"):
        stages.move_in(stages.inbox / name)
    stages.once(config)
    jobs = stages.jobs(config)
    first, raised, crashed, last = (jobs.log(id)[-1] for id in range(1, 5))
    assert [line.event for line in (first, raised, crashed, last)] == ["completed", "failed", "failed", "completed"]
    name, width, pid = first.text.split()
    assert (name, width) == ("1", "500") and pid not in last.text
    assert raised.text.startswith(f"ValueError: not an image\n2raise 500 {pid}\nTraceback")


def test_a_script_that_cannot_start_and_one_that_floods(stages):
    flood = stages.script("flood", "head -c 3000000 /dev/zero | tr '\\0' x; echo end")
    config = stages.config({"name": "absent", "run": "/absent/script"}, flood, retries=0)
    stages.move_in(stages.inbox / "a")
    stages.once(config)
    jobs = stages.jobs(config)
    assert jobs.get(1).error == "cannot start /absent/script: No such file or directory"
    assert jobs.log(2)[-1][1:] == ("completed", "x" * 3996 + "end")


@pytest.mark.parametrize("resource", [{}, {"resource": "first customer"}])
def test_independent_steps_pass_one_that_waits_for_a_retry(stages, resource):
    down = stages.script("down", UNTIL_MENDED, retry_delay="1h", **resource)
    steps = down, stages.script("bill", after="down"), stages.script("second"), stages.script("third")
    out = stages.folder("out")
    config = stages.config(*steps, move_to=out)
    for name in "ab":
        stages.move_in(stages.inbox / name)
    stages.start(config)
    stages.until(lambda: {"third in/a", "third in/b"} <= {*stages.runs()})
    stages.move_in(stages.inbox / "c")
    stages.until(lambda: "third in/c" in stages.runs())
    assert not any(run.startswith("bill") for run in stages.runs()) and not os.listdir(out)
    (stages.directory / "mended").touch()
    stages.jobs(config).try_now(None, 0)
    stages.until(lambda: {*"abc"} <= {*os.listdir(out)})
    for name in "abc":
        ran = [run.split()[0] for run in stages.runs() if run.endswith(f"/{name}")]
        assert ran[-4:] == ["second", "third", "down", "bill"]


def test_a_step_that_passes_and_removes_the_file_is_no_silent_loss(stages):
    config = stages.config(stages.script("down", "exit 1", retry_delay="1h"), stages.script("tidy", 'rm "$1"'))
    stages.move_in(stages.inbox / "a")
    stages.start(config)
    stages.until(lambda: stages.jobs(config).find("done"))
    stages.jobs(config).try_now(None, 0)
    stages.until(lambda: stages.jobs(config).find("failed"))
    (failed,) = stages.jobs(config).find("failed")
    assert failed.step == "down" and "`after: down`" in failed.error
