"""Three stages, each with four workers that have their own state, killed at random.

SR_POLL_CHAIN_FILES=5000 runs it at full size.
"""

import hashlib
import os
import random
import time
from collections import Counter

import pytest

from tests.rig.stages import kill_only

FILES = int(os.environ.get("SR_POLL_CHAIN_FILES", 200))

# The kernel's lock, which ends with its holder, is the witness: it owes nothing to the leases under test.
WITNESS = """exec 9>> "witness/${1##*/}"
flock -n 9 || echo "$1" >> overlaps
test "$(sha256sum < "$1")" = "${1##*/}  -" || echo "$1" >> halves"""


@pytest.mark.timeout(180 + FILES // 4)
def test_each_file_reaches_the_end_whole_and_is_never_in_two_workers(stages, elsewhere):
    chance = random.Random(7)
    stages.folder("witness")
    directories = [stages.inbox, stages.folder("second"), elsewhere, stages.folder("end")]
    steps = [stages.script(f"stage{stage}", WITNESS) for stage in range(3)]
    configs = [
        stages.config(
            step, name=f"{step['name']}-{host}", watch=[watch], move_to=move_to, lease=3, workers=2, retries=0, settle=1
        )
        for step, watch, move_to in zip(steps, directories, directories[1:], strict=False)
        for host in range(4)
    ]
    workers = [stages.start(config, wait=False) for config in configs]
    stages.until(lambda: all("ready" in worker.output() for worker in workers), 90)
    names, kills, give_up = set(), 0, time.monotonic() + 120 + FILES / 5
    while len(names) < FILES or any(set(os.listdir(path)) - {".sr_work"} for path in directories[:3]):
        assert time.monotonic() < give_up, [len(os.listdir(path)) for path in directories]
        for _ in range(min(FILES // 10, FILES - len(names))):
            content = chance.randbytes(chance.choice([20, 2000, 100_000])).hex()
            names.add(stages.move_in(stages.inbox / hashlib.sha256(content.encode()).hexdigest(), content).name)
        time.sleep(chance.uniform(0, 0.2))
        victim = chance.randrange(len(workers))
        if "ready" in workers[victim].output():
            assert workers[victim].process.poll() is None, workers[victim].output()
            kill_only(workers[victim])
            workers[victim], kills = stages.start(configs[victim], wait=False), kills + 1
            time.sleep(0.3)
    end, runs = directories[-1], Counter((run.split()[0], run[-64:]) for run in stages.runs())
    print(f"{FILES} files, {kills} kills, {runs.total() - len(runs)} repeated runs")
    assert set(os.listdir(end)) - {".sr_work"} == names
    assert all(hashlib.sha256((end / name).read_bytes()).hexdigest() == name for name in names)
    assert len(runs) == 3 * FILES and runs.total() <= len(runs) + 4 * kills
    assert not (stages.directory / "overlaps").exists() and not (stages.directory / "halves").exists()
