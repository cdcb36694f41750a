"""`expect` in a subscriber, and the job that sr_work gets for each whole run."""

import json
import signal
import time
from contextlib import ExitStack, closing

import pytest

from sr_poll.config.load import load
from sr_poll.errors import ConfigError, StateError
from sr_poll.model import DAY, HOUR, Announcement, Message
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.store.database import Database
from sr_poll.store.items import RUN
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.subscribe.expect import StoredExpectations, note_stored
from sr_poll.subscribe.task import Result, State, Task
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile
from sr_poll.work.intake import Intake
from tests.rig.commands import Program, files_below, poller, put, run, subscriber
from tests.rig.processes import CHECKOUT
from tests.test_manual import save_configs

FIRST_DAY = 20_000 * DAY  # 2024-10-04
WHOLE = "steps:\n  - {name: whole, runs: ['.*'], run: 'true'}"


def at(day, hour):
    return FIRST_DAY + day * DAY + hour * HOUR


class Subscriber:
    """With a clock that the test sets."""

    def __init__(self, *lines):
        self._running, self.fault = ExitStack(), None
        Program("work", "w", WHOLE, suffix=".yaml")
        self.restart(*lines)

    def restart(self, *lines):
        self.close()
        if lines:
            Program("subscribe", "s", "broker local:", "work w", *lines)
        self._context = self._running.enter_context(Context(load("subscribe", "s"), Control()))
        intake = self._running.enter_context(closing(Intake(load("work", "w"))))

        def offer(paths, run):
            if self.fault is StateError:
                raise StateError("the disk is full")
            intake.offer(paths, run)
            if self.fault:
                raise self.fault

        self._expectations = StoredExpectations(self._context, offer)

    def close(self):
        self._running.close()

    def store(self, now, *paths, outcome=DOWNLOADED, is_committed=True, **facts):
        for path in paths:
            file = Announcement("http://h", path, **{"published": now, "mtime": facts.get("published", now), **facts})
            task = Task(Message("", "", b""), now, announcement=file, source=file.url, remote_path=path)
            task.end(State.DELIVERED, outcome, Result(f"/in{path}"))
            Receipts(self._context.database).add([task.receipt(f"/in{path}", outcome, now)], now)
            if is_committed:
                note_stored(self._context.database, [task], now)
        return self.check(now)

    def check(self, now):
        """Its troubles."""
        self._expectations.check(now)
        return [trouble.text for trouble in Journal(self._context.database).troubles()]

    @property
    def runs(self):
        with Database(load("work", "w").state_file) as database:
            jobs = sorted(Jobs(database).find("pending", limit=None))
        return [(job.params["date"], [path for path, _ in job.params[RUN]]) for job in jobs]


@pytest.fixture
def made():
    found = []
    yield lambda *lines: found.append(Subscriber(*lines)) or found[0]
    found[0].close()


def test_it_is_late_until_all_are_stored_and_through_the_plugins(made):
    it = made("expect a b by 09:00")
    assert it.store(at(0, 8), "/a") == []
    assert it.store(at(0, 10), "/b", is_committed=False, published=at(0, 8)) == [
        "1 missing for `expect a b by 09:00`: b"
    ]
    assert it.store(at(0, 11), "/b", outcome=f"{DOWNLOADED}, and refused by the plugin p")
    assert it.runs == []
    assert it.store(at(0, 12), "/b", published=at(0, 8)) == []
    assert it.runs == [("20241004", ["/in/a", "/in/b"])]


def test_files_that_are_sent_again_make_no_second_run_and_no_part_of_the_next(made):
    it = made("expect a b by 09:00")
    it.store(at(0, 8), "/a", "/b")
    it.store(at(0, 9), "/b")
    it.restart("expect a b by 09:30")
    it.check(at(0, 10))
    it.store(at(1, 5), "/a", mtime=at(0, 8))
    it.store(at(1, 5), "/b", mtime=at(0, 9))
    assert len(it.runs) == 1
    it.store(at(1, 8), "/a", "/b")
    assert [date for date, _ in it.runs] == ["20241004", "20241005"]


@pytest.mark.parametrize("names", ["a b", "${YYYYMMDD}/{a,b}"])
def test_each_run_that_waited_in_the_queue_gets_its_job(made, names):
    it = made(f"expect {names} by 09:00")
    it.check(at(0, 1))
    it.restart()
    for day in (2, 0, 1, 3):
        it.store(at(3, 12), *(f"/2024100{4 + day}/{name}" for name in "ab"), published=at(day, 8))
    it.restart()
    assert it.check(at(3, 13)) == []
    assert sorted(it.runs) == [(date := f"2024100{day}", [f"/in/{date}/a", f"/in/{date}/b"]) for day in range(4, 8)]


def test_a_first_pass_over_many_days_gives_only_todays_files(made):
    it = made("expect a by 09:00")
    for day in (-2, -1, 0):
        it.store(at(0, 8), f"/{day}/a", mtime=at(day, 7), is_backlog=True)
    assert it.runs == [("20241004", ["/in/0/a"])]


def test_the_date_is_that_of_the_names(made):
    it = made("expect ${YYYYMMDD-1D}/a by 01:00")
    it.store(at(0, 23), "/20241004/a")
    assert it.runs == [("20241004", ["/in/20241004/a"])]


@pytest.mark.parametrize("fault", [StateError, KeyboardInterrupt])
def test_a_run_is_queued_once_though_its_hand_over_fails_or_is_cut_short(made, fault):
    it = made("expect a by 09:00")
    it.fault = fault
    if fault is StateError:
        assert it.store(at(0, 8), "/a") == ["the disk is full; `a by 09:00` is kept for another try"]
    else:
        with pytest.raises(fault):
            it.store(at(0, 8), "/a")
    it.fault = None
    it.restart()
    assert it.check(at(0, 8)) == []
    assert len(it.runs) == 1


def test_what_was_stored_before_the_line_was_written_counts(made):
    it = made("accept .*")
    it.store(at(-1, 8), "/old/a", "/old/b", is_committed=False)
    it.store(at(0, 8), "/a", is_committed=False)
    it.restart("expect a b by 09:00")
    it.check(at(0, 8.1))
    it.store(at(0, 8.5), "/b")
    assert it.runs == [("20241004", ["/in/a", "/in/b"])]


def test_a_restart_does_not_end_a_quiet_time(made):
    it = made("expect every 1h")
    it.store(at(0, 1), "/a")
    it.restart()
    assert it.check(at(0, 1.5)) == []
    assert it.check(at(0, 2.2)) == ["no new file in time for `expect every 1h`"]
    assert it.store(at(0, 3), "/b") == []


def test_a_line_of_default_conf_is_not_a_subscribers(home):
    put(home, ".config/sarra/default.conf", b"expect every 1h")
    assert load("subscribe", Program("subscribe", "s", "broker local:").name).expectations == ()


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        (f"move_to: /out\n{WHOLE}", "would take the files of a run away"),
        ("steps: [{name: a, runs: ['.*'], files: ['.*'], run: x}]", "both `files` and `runs`"),
        ("steps: [{name: a, runs: [], run: x}]", "write patterns"),
        ("steps: [{name: a, runs: true, run: x}]", "write patterns"),
        (f"{WHOLE}\n  - {{name: b, runs: ['.*'], after: whole, run: x}}", "remove its `runs`"),
    ],
)
def test_a_step_that_cannot_work_is_refused(text, refusal):
    with pytest.raises(ConfigError, match=refusal):
        load("work", Program("work", "w", text, suffix=".yaml").name)


def far_from_midnight():
    """The date of a run, and a line's pattern and deadline for it, that hold whenever the test runs."""
    soon = time.gmtime(time.time() + 3 * HOUR)
    return time.strftime("%Y%m%d", soon), time.strftime("%H:%M", soon)


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_the_manuals_recipe_with_several_instances_and_a_kill(source, home, tmp_path):
    date, deadline = far_from_midnight()
    script = put(tmp_path, "note", f'#!/bin/sh\necho "$SR_WORK_STEP $SR_PARAM_date $*" >> {tmp_path}/notes\n'.encode())
    script.chmod(0o755)

    def ours(text):
        text = text.replace("/opt/bin/check_grib", str(script)).replace("/opt/bin/make_maps", str(script))
        return text.replace("/data/gfs", f"{tmp_path}/gfs").replace("09:30", deadline)

    save_configs(CHECKOUT / "docs/sr_work.md", home, ours)
    names = [f"gfs.{date}/06/gfs.t06z.f{hour:03}" for hour in range(0, 121, 3)]
    poll = Program("poll", "gfs", "broker local:", f"destination {source.url}", f"directory {source.path}")
    poll.run("setup")
    run("sr_subscribe", "start", "gfs", "--instances=3", "--prefetch=2")
    for name in names:
        put(source.root, name)
    poll.run("once")
    poll.wait(lambda: files_below(tmp_path / "gfs"))
    pidfile = Pidfile(places.state_dir("subscribe", "gfs"))
    pidfile.signal(signal.SIGKILL)
    poll.wait(lambda: pidfile.pid() is None)
    run("sr_subscribe", "start", "gfs", "--instances=3")
    poll.wait(lambda: "the run of" in run("sr_work", "jobs", "gfs", expect=None).stdout)
    run("sr_subscribe", "stop", "gfs")
    put(source.root, names[0], b"corrected")
    poll.run("once")
    run("sr_subscribe", "once", "gfs")
    run("sr_work", "once", "gfs")
    *checks, last = (tmp_path / "notes").read_text().splitlines()
    files = [f"{tmp_path}/gfs{source.path}/{name}" for name in names]
    assert sorted(line.split() for line in checks) == [["check", file] for file in files]
    assert last.split() == ["maps", date, *files]


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_a_task_gets_the_files_where_they_are_now_and_waits_for_their_steps(source, local, tmp_path):
    date, deadline = far_from_midnight()
    steps = [
        {"name": "check", "run": ["test", "-e", f"{tmp_path}/mended", "-a", "-e"]},
        {"name": "whole", "runs": ["x/a .*"], "after": "check", "task": "mine:whole"},
        {"name": "next", "after": "whole", "task": "mine:whole"},
    ]
    work = Program("work", "w", json.dumps({"retries": 0, "steps": steps}), suffix=".yaml")
    note = f"print(date, *(open(each).read() for each in files), file=open('{tmp_path}/got', 'a'))"
    put(work.path.parent, "mine.py", f"def whole(files, date): {note}".encode())
    fetch = subscriber(source, local, tmp_path / "in", "work w", f"expect x/a by {deadline}")
    poll = poller(source, local, "settle 0")
    for directory in "xy":  # the second takes the name of the first
        put(source.root, f"{directory}/a", directory.encode(), age=60)
        poll.run("once")
        fetch.run("once")
    work.run("once", expect=1)
    assert "the step check has not succeeded on" in work.run("jobs", "--json", expect=None).stdout
    put(tmp_path, "mended")
    work.run("retry")
    work.run("once")
    assert (tmp_path / "got").read_text().splitlines() == [f"{date} x"] * 2
