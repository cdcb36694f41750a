"""sr_work: trivial scripts, the delay of an idle worker, and a long record."""

import json
import time

from bench.process import verify
from bench.table import Timing, speed, under
from bench.trees import Tree
from sr_poll.config.settings import Settings
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
from tests.rig.processes import program

WORKERS = 4
FINISHED_JOBS = """
WITH RECURSIVE old (number) AS (SELECT 1 UNION ALL SELECT number + 1 FROM old WHERE number < ?1)
INSERT INTO job (step, file, name, params, headline, ordered, status, added, finished, attempts, not_before, blocked)
SELECT 'step', CAST('/spool/old_' || number AS BLOB), CAST('old_' || number AS BLOB), '{}', 'step old_' || number,
       1, 'done', ?2, ?2, 0, 0, 0 FROM old
"""
THEIR_LOGS = "INSERT INTO job_log SELECT id, column1, added, column2, '' FROM job CROSS JOIN (VALUES (1, ?), (2, ?))"


def configure(user, watched, *command):
    steps = [{"name": "step", "files": [".*"], "run": command}]
    user.configure("work", json.dumps({"watch": [str(watched)], "workers": WORKERS, "steps": steps}), suffix=".yaml")


def drain(lab, files, finished=0):
    """Returns the timing of the whole process, and the time from the start of its first job to the end of its last."""
    with lab.user() as user:
        configure(user, Tree(files, size=16).build(user.home / "in"), program("true"))
        if finished:
            with Database(user.state_file("work")) as state, state.transaction():
                state.execute(FINISHED_JOBS, finished, time.time())
                state.execute(THEIR_LOGS, "started", "completed")
        time.sleep(Settings().settle)  # a file's change time cannot be set back
        timing = user.run("sr_work", "once", "bench", count=files)
        with user.state("work") as state:
            verify("jobs done", Jobs(state).counts()["done"], finished + files)
            ((busy,),) = state.query("SELECT max(at) - min(at) FROM job_log WHERE job > ?", finished)
        return timing, busy


def xargs(lab, files):
    with lab.user() as user:
        names, true = user.write("names", *Tree(files).paths()), program("true")
        timing = user.run("sh", "-c", f'exec xargs -t -n 1 -P {WORKERS} "$0" <"$1"', true, names, count=files)
        verify("commands run by xargs", user.output.count(true), files)
        return timing


def trivial_scripts(lab):
    files = lab.scaled(5000)
    ours = lab.median(lambda: drain(lab, files)[0])
    yield speed(f"`true` on {files:,} files, {WORKERS} workers", ours, "xargs -P", lab.peer(xargs, files), at_least=0.5)


def long_record(lab):
    def while_busy(finished):
        timing, busy = drain(lab, lab.scaled(2000), finished)
        return timing._replace(seconds=busy, note=f"whole process {timing.seconds:.2f} s")

    finished = lab.scaled(1_000_000)
    ours, empty = lab.median(while_busy, finished), lab.median(while_busy, 0)
    yield speed(f"Taking jobs, with {finished:,} finished ones", ours, "ours, with none", empty, at_least=0.9)


def idle_worker(lab):
    tries = lab.scaled(20, least=3)
    timing = lab.median(_worst_delay, lab, tries)
    yield under(f"Idle worker starts on a file moved in, worst of {tries}", timing.seconds, 0.2, "s", timing)


def _worst_delay(lab, tries):
    with lab.user() as user:
        (user.home / "in").mkdir()
        configure(user, user.home / "in", "sh", "-c", ': >"$0/ran_${1##*/}"', str(user.home))
        with user.start("sr_work", "foreground", "bench") as worker:
            delays = [_delay(user, worker, f"file{number}") for number in range(tries + 1)]
            return Timing(max(delays[1:]), cpu=worker.cpu(), memory=worker.peak_memory)  # the first awaits the start


def _delay(user, worker, name):
    time.sleep(0.3)  # to let it fall idle
    path, started = user.write(name, "data"), time.perf_counter()
    path.rename(user.home / "in" / name)
    worker.wait_until((user.home / f"ran_{name}").exists, every=0.001, seconds=90)
    return time.perf_counter() - started


ROWS = {"work-scripts": trivial_scripts, "work-idle": idle_worker, "work-record": long_record}
