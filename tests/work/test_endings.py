"""Timeouts, stops, and workers that die or hang."""

import hashlib
import os
import signal

import psutil
import pytest

from tests.rig.processes import program
from tests.rig.stages import kill_only

# One child stays in the group; the other ignores SIGTERM, in a session of its own.
FAMILY = f"""test -e pids && exit
sleep 300 & child=$!
{program("python")} -c 'import os, signal, sys, time; os.setsid(); signal.signal(15, signal.SIG_IGN)
open("pids", "w").write(f"{{sys.argv[1]}} {{os.getpid()}}\\n"); time.sleep(300)' "$$ $child" &
wait"""
SLEEPER = """
import os, pathlib, subprocess

def sleep(path):
    pids = pathlib.Path(__file__).with_name("pids")
    if not pids.exists():
        child = subprocess.Popen(["sleep", "300"])
        pids.write_text(f"{os.getpid()} {child.pid}\\n")
        child.wait()
"""


@pytest.fixture(params=["script", "task"])
def stuck_once(request, stages):
    stages.move_in(stages.inbox / "a")
    (stages.directory / "sleeper.py").write_text(SLEEPER)
    return stages.script("stuck", FAMILY) if request.param == "script" else {"name": "stuck", "task": "sleeper:sleep"}


def family(stages):
    pids = stages.directory / "pids"
    stages.until(lambda: pids.exists() and pids.read_text().endswith("\n"))
    return [int(pid) for pid in pids.read_text().split()]


def all_dead(pids):
    def dead(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(dead, pids))


def history(stages, config):
    return [line.text.partition("\n")[0] or line.event for line in stages.jobs(config).log(1)]


def test_timeout_ends_a_step_and_its_children(stages, stuck_once):
    config = stages.config(stuck_once | {"timeout": 2})
    assert stages.once(config)
    stages.until(lambda: all_dead(family(stages)))
    assert history(stages, config) == ["started", "timed out after 2 s", "started", "completed"]


def test_a_script_that_ignores_sigterm_is_killed(stages, monkeypatch):
    monkeypatch.setattr("sr_poll.work.runner.GRACE", 0.1)
    stages.move_in(stages.inbox / "a")
    assert not stages.once(stages.config(stages.script("deaf", "trap '' TERM; sleep 300", timeout=0.3), retries=0))


def test_a_script_that_kills_its_group_fails_alone(stages):
    config = stages.config(stages.script("one", "kill -9 0"), stages.script("two"), retries=0)
    stages.move_in(stages.inbox / "a")
    assert not stages.once(config)
    assert [job.error for job in stages.jobs(config).find()] == [None, "killed, with its whole process group"]


def test_stop_ends_the_step_which_runs_again_later(stages, stuck_once):
    config = stages.config(stuck_once, retries=0)
    worker = stages.start(config)
    pids = family(stages)
    assert worker.stop() == 0
    stages.until(lambda: all_dead(pids))
    assert os.listdir(stages.inbox) == ["a"]
    assert stages.once(config)
    assert history(stages, config) == ["started", "the worker was stopped", "started", "completed"]


def test_a_script_that_exits_cleanly_on_sigterm_is_not_done(stages):
    config = stages.config(stages.script("tidy", "trap 'touch tidied; exit 0' TERM; touch begun; sleep 300 & wait"))
    stages.move_in(stages.inbox / "a")
    worker = stages.start(config)
    stages.until((stages.directory / "begun").exists)
    worker.stop()
    assert (stages.directory / "tidied").exists() and stages.jobs(config).get(1).status == "pending"


def test_a_script_is_signalled_before_its_children(stages):
    body = "trap 'touch tidied; exit' TERM; for _ in {1..100}; do sleep 300 & done; touch begun; wait -n; : >went_on"
    worker = stages.start(stages.config(stages.script("many", f'exec bash -c "{body}"')))
    stages.move_in(stages.inbox / "a")
    stages.until((stages.directory / "begun").exists)
    worker.stop()
    assert [(stages.directory / name).exists() for name in ("tidied", "went_on")] == [True, False]


def test_the_job_of_a_killed_worker_is_taken_over_once_its_scripts_are_dead(stages, stuck_once):
    config = stages.config(stuck_once, lease="1h", retries=0)
    worker = stages.start(config)
    pids = family(stages)
    keeper = psutil.Process(os.getpgid(pids[0]))
    with open(f"/proc/{keeper.pid}/fd/0", "wb"):  # so that it does not yet notice
        kill_only(worker)
        assert stages.jobs(config).recover(0) == 0
    stages.until(lambda: all_dead(pids))
    stages.start(config)
    stages.until(lambda: history(stages, config) == ["started", "its worker died", "started", "completed"])


def test_the_scripts_of_a_hung_worker_die_with_its_lease(stages, stuck_once):
    config = stages.config(stuck_once, lease=2, retries=0)
    worker = stages.start(config)
    pids = family(stages)
    worker.process.send_signal(signal.SIGSTOP)
    try:
        stages.until(lambda: all_dead(pids))
    finally:
        worker.process.send_signal(signal.SIGCONT)
    stages.until(lambda: history(stages, config) == ["started", "its lease was lost", "started", "completed"])


def test_removing_a_lease_ends_its_step(stages, stuck_once):
    config = stages.config(stuck_once, lease=2, retries=0)
    stages.start(config)
    pids = family(stages)
    (stages.inbox / ".sr_work").rename(stages.directory / "removed")
    stages.until(lambda: all_dead(pids) and stages.jobs(config).get(1).status == "done")


def test_a_step_holds_a_lease_that_is_renewed(stages):
    sr_lock = f'{program("sr_lock")} -d "$SR_LOCK_DIR"'
    body = f"""echo $SR_LOCK_LABEL > label; first=$({sr_lock} expiry $SR_LOCK_LABEL)
    while test $({sr_lock} expiry $SR_LOCK_LABEL) = $first; do sleep 0.1; done
    {sr_lock} alive $SR_LOCK_LABEL $SR_LOCK_TOKEN"""
    stages.move_in(stages.inbox / "a")
    assert stages.once(stages.config(stages.script("check", body), lease=3, retries=0))
    assert (stages.directory / "label").read_text().strip() == hashlib.sha256(b"a").hexdigest()
