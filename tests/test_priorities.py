"""`priority`, from a poll's rules to the outbox and to sr_work's jobs."""

import random
import time

from sr_poll.model import Announcement, rank_of
from sr_poll.runtime.relay import queue_ready_made, ready_made
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
from sr_poll.store.outbox import Outbox
from sr_poll.wire import decode
from tests.rig.commands import Program, put, run


def test_a_polls_priority_orders_its_outbox_and_reaches_the_steps(local, tmp_path):
    source, inbox, broker = tmp_path / "source", tmp_path / "in", ["broker local:", f"exchange {local.exchange}"]
    for name in ("a_low", "b_old", "d_warning"):
        put(source, name)
    put(source, "c_new", age=30)
    inbox.mkdir()
    rules = ["accept .*(old|new)", "priority 9", "accept .*warning", "priority 0", "accept .*"]
    poll = Program("poll", "feed", *broker, f"destination file:{source}", "settle 0", *rules)
    step = ["steps:", "  - name: note", f"    run: [sh, -c, 'basename $0 >> {tmp_path}/order']", "    resource: one"]
    work = Program("work", "stage", f"watch: [{inbox}]", *step, suffix=".yaml")
    fetch = Program("subscribe", "fetch", *broker, f"base_dir {source}", f"directory {inbox}", "work stage")
    tap = local.tap()
    for program, action in ((fetch, "setup"), (poll, "once"), (fetch, "once"), (work, "once")):
        program.run(action)
    first = ["d_warning", "c_new", "b_old", "a_low"]
    assert [decode(message).path.rpartition("/")[2] for message in tap.wait(4)] == first
    assert (tmp_path / "order").read_text().split()[::3] == ["d_warning", "a_low"]
    poll.run("replay", "--since", "3d")
    poll.run("once")
    assert [decode(message).priority for message in tap.wait(8)[4:]] == [9, None, None, 0]
    poll.add("priority 10")
    assert "0, the lowest, to 9" in run("sr_poll", "check", "feed", expect=2).stderr


def test_a_steps_priority_puts_it_first_with_the_steps_that_it_comes_after(tmp_path):
    def step(name, files, *lines):
        note = f"    run: [sh, -c, 'echo {name} $(basename $0) >> {tmp_path}/order']"
        return [f"  - name: {name}", f"    files: ['{files}']", note, *(f"    {line}" for line in lines)]

    for name in ("a.low", "b.usual", "c.warning"):
        put(tmp_path / "in", name)
    steps = [*step("low", ".*low", "priority: 0"), *step("decode", ".*(usual|warning)")]
    steps += step("alert", ".*warning", "priority: 9", "after: [decode]")
    Program("work", "stage", f"watch: [{tmp_path}/in]", "workers: 1", "steps:", *steps, suffix=".yaml").run("once")
    order = (tmp_path / "order").read_text().splitlines()
    assert order == ["decode c.warning", "alert c.warning", "decode b.usual", "low a.low"]


def test_a_relay_keeps_the_order_of_one_path_and_of_a_rename(tmp_path):
    def file(name, priority, **facts):
        return Announcement("http://source.example", name, priority=priority, version=name, **facts)

    files = [file("a", 1), file("b", 1), file("a", 9), file("c", 9)]
    files += [file("d", 9, operation="rename", other_path="b"), file("b", 9)]
    with Database(tmp_path / "state.db") as database:
        queue_ready_made(database, files, time.time())
        assert list(map(ready_made, Outbox(database).ready(0, 9))) == [files[n] for n in (3, 0, 1, 2, 4, 5)]


def test_jobs_of_any_priorities_keep_the_order_of_their_file_and_never_wait_for_each_other(tmp_path):
    dice, done = random.Random(1), []
    with Database(tmp_path / "state.db") as database, database.transaction():
        jobs = Jobs(database)
        for _ in range(300):
            details = {"file": dice.choice("abcdefgh"), "resource": dice.choice(["x", "y", None])}
            jobs.add("step", headline="", now=1, rank=rank_of(dice.randrange(10)), **details)
            for job in jobs.take(2, dice.randrange(2)):
                jobs.complete(job.id, 2)
                done.append(job)
        while taken := jobs.take(2):
            jobs.complete(taken[0].id, 2)
            done += taken
        jobs.close()
    assert len(done) == 300
    assert sorted(done, key=lambda job: job.file) == sorted(done, key=lambda job: (job.file, job.id))
