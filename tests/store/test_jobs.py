import itertools
import os
import random
import subprocess
import sys

import pytest

from sr_poll.store.database import Database
from sr_poll.store.jobs import EXCLUSIVE, Jobs


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path / "state.db") as database:
        database.execute("PRAGMA synchronous = OFF")
        yield database


@pytest.fixture
def jobs(database):
    jobs = Jobs(database)
    yield jobs
    jobs.close()


def add(jobs, step="step", now=1, **details):
    return jobs.add(step, headline="a job", now=now, **details)


def take(jobs, now=10, limit=100):
    return [job.id for job in jobs.take(now, limit)]


def test_a_job_keeps_what_it_was_given_and_logs_its_life(jobs):
    name = os.fsdecode(b"/in/caf\xe9")
    id = jobs.add("decode", file=name, params={"width": 5}, headline=f"decode {name}", now=1)
    (job,) = jobs.take(2)
    assert (job.file, job.params, job.status, job.added) == (name, {"width": 5}, "running", 1)
    jobs.requeue(id, 3, 8, "exit 1")
    assert (take(jobs, 7), jobs.next_due(), take(jobs, 8)) == ([], 8, [id])
    jobs.complete(id, 9, "all well")
    assert [line[1:] for line in jobs.log(id)] == [
        ("started", ""),
        ("requeued", "exit 1"),
        ("started", ""),
        ("completed", "all well"),
    ]
    assert (jobs.get(id).attempts, jobs.get(id).error, jobs.next_due()) == (1, None, None)


@pytest.mark.parametrize("shared", [{"resource": "catalogue"}, {"file": "/in/a"}])
def test_jobs_that_share_something_run_singly_and_in_order(jobs, shared):
    first, second, free = add(jobs, **shared), add(jobs, **shared), add(jobs)
    assert take(jobs) == [first, free]
    jobs.requeue(first, 10, 20, "exit 1")
    assert take(jobs, 19) == []
    assert take(jobs, 20) == [first]
    jobs.fail(first, 21, "exit 1")
    assert take(jobs, 22) == [second]
    assert jobs.retry([first, second], 23) == 1
    assert take(jobs, 24) == []
    jobs.complete(second, 25)
    assert take(jobs, 26) == [first]


def test_unordered_jobs_on_one_file_do_not_wait(jobs):
    add(jobs, file="sftp://host/a", ordered=False, not_before=99)
    later = add(jobs, file="sftp://host/a", ordered=False)
    assert take(jobs) == [later]


def test_exclusive_runs_alone_and_is_not_starved(jobs):
    before, alone, after = add(jobs), add(jobs, resource=EXCLUSIVE), add(jobs)
    assert (take(jobs), take(jobs)) == ([before], [])
    jobs.complete(before, 11)
    assert (take(jobs), take(jobs)) == ([alone], [])
    jobs.complete(alone, 12)
    assert take(jobs) == [after]


def test_a_retry_that_is_due_goes_before_newer_jobs(jobs):
    old, _ = add(jobs, not_before=5), add(jobs)
    assert take(jobs, limit=1) == [old]


@pytest.mark.parametrize("seed", range(5))
def test_random_histories_keep_the_rules_and_strand_nothing(jobs, seed):
    chance = random.Random(seed)
    for now in range(300):
        add(jobs, file=chance.choice([None, *"abcdef"]), resource=chance.choice([None] * 6 + ["x", "y", EXCLUSIVE]))
        for job in jobs.take(now, chance.randrange(4)):
            for other in jobs.find("pending", limit=None) + jobs.find("running"):
                if other.id != job.id and (other.status == "running" or other.id < job.id):
                    assert job.file is None or job.file != other.file
                    assert job.resource is None or job.resource != other.resource
                    assert other.status != "running" or EXCLUSIVE not in (job.resource, other.resource)
        for job in jobs.find("running"):
            ending = chance.random()
            if ending < 0.5:
                jobs.complete(job.id, now)
            elif ending < 0.6:
                jobs.requeue(job.id, now, now + 3, "again")
            elif ending < 0.7:
                jobs.fail(job.id, now, "no")
        if now % 20 == 0:
            jobs.retry(None, now)
    jobs.retry(None, 999)
    while batch := jobs.find("running") + jobs.take(999, 5):
        for job in batch:
            jobs.complete(job.id, 999)
    assert jobs.counts() == {"pending": 0, "running": 0, "done": 300, "failed": 0}


def test_groups_and_hastening(jobs):
    ids = [add(jobs, group=group, not_before=99, error="down") for group in ("b", "a", "a", None)]
    assert (jobs.groups(), jobs.get(ids[0]).attempts, jobs.log(ids[0])[0].text) == (["a", "b"], 1, "down")
    assert jobs.hasten_next(10, "a", after=ids[2]) == ids[1], "it goes round"
    assert take(jobs) == [ids[1]]
    jobs.hasten(10)
    assert (take(jobs), jobs.groups()) == ([ids[0], *ids[2:]], [])


def test_finding_and_forgetting(jobs):
    one, two = add(jobs, file="/x/a"), add(jobs, "other", file="/y/a")
    failed = add(jobs, file="/y/b", status="failed", error="no")
    assert [job.id for job in jobs.find(name="a")] == [two, one]
    assert [job.id for job in jobs.find(name="/x/a")] == [one]
    assert [job.id for job in jobs.find(step="other") + jobs.find("failed")] == [two, failed]
    jobs.complete(one, 5)
    jobs.complete(two, 50)
    jobs.forget(10)
    assert (jobs.get(one), jobs.log(one)) == (None, [])
    assert jobs.counts() == {"pending": 0, "running": 0, "done": 1, "failed": 1}


def test_a_log_is_bounded(jobs):
    id = add(jobs)
    for attempt in range(100):
        jobs.requeue(id, 1, 0, f"{attempt} " + "x" * 20000)
    log = jobs.log(id)
    assert (len(log), log[-1].text[:3], len(log[-1].text)) == (40, "99 ", 8000)


def test_an_outer_transaction_can_undo_a_job(database, jobs):
    with pytest.raises(KeyError), database.transaction():
        add(jobs)
        raise KeyError
    assert sum(jobs.counts().values()) == 0


TAKE_ALL_THEN_HANG = """
import pathlib, sys
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
jobs = Jobs(Database(pathlib.Path(sys.argv[1])))
print(*[batch[0].id for batch in iter(lambda: jobs.take(10), [])], flush=True)
input()
"""


def test_processes_never_share_a_job_and_only_the_dead_lose_theirs(database, jobs):
    add(jobs, status="running")
    ids = [add(jobs) for _ in range(90)]
    argv = [sys.executable, "-c", TAKE_ALL_THEN_HANG, database.path]
    takers = [subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    try:
        assert sorted(int(id) for taker in takers for id in taker.stdout.readline().split()) == ids
        assert jobs.recover(11) == 0
    finally:
        for taker in takers:
            taker.kill()
            taker.communicate()
    assert jobs.recover(12) == 90
    assert take(jobs) == ids


def test_the_work_of_taking_does_not_grow_with_the_queue(database, jobs):
    def instructions():
        count = itertools.count()
        id = add(jobs, file="/in/new", resource="free")
        database._connection.set_progress_handler(lambda: next(count) < 0, 1)
        assert take(jobs) == [id]
        jobs.complete(id, 10)
        jobs.next_due(), jobs.counts(), jobs.groups(), jobs.recover(10)
        database._connection.set_progress_handler(None, 1)
        return next(count)

    def pile_up(count):
        with database.transaction():
            for _ in range(count):
                add(jobs, file="/in/new", status="done")
                add(jobs, not_before=99, group="server")
                add(jobs, resource="busy")

    add(jobs, resource="busy", status="running")
    pile_up(5)
    few = instructions()
    pile_up(1000)
    assert instructions() < few * 1.2
