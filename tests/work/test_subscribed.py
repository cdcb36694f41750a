"""A real poller and subscriber in front of a stage."""

from contextlib import closing

import pytest

from sr_poll.model import DAY
from sr_poll.store.items import Item
from sr_poll.watch.stamps import look
from sr_poll.work.provenance import Provenance
from tests.rig.commands import poller, put, subscriber, tree

pytestmark = pytest.mark.parametrize("source", ["http"], indirect=True)

READ = 'cat "$1" >> seen; echo >> seen'


def seen(stages):
    return sorted((stages.directory / "seen").read_text().split())


def fetcher(stages, source, local, config, told):
    programs = subscriber(source, local, stages.inbox, f"work {config.path}" if told else ""), poller(source, local)
    return lambda: [program.run("once") for program in programs[::-1]]


@pytest.mark.parametrize("told", [False, True])
def test_the_whole_and_then_a_correction_replace_the_half(stages, source, local, elsewhere, told):
    config = stages.config(stages.script("step", READ), watch=[] if told else [stages.inbox], move_to=elsewhere)
    fetch = fetcher(stages, source, local, config, told)
    for number, content in enumerate([b"half", b"half-and-rest", b"other"]):
        put(source.root, "a", content, age=(4 - number) * DAY)
        fetch()
        assert stages.once(config) and tree(elsewhere) == {"a": content}
    assert seen(stages) == ["half", "half-and-rest", "other"]


@pytest.mark.parametrize("told", [False, True])
def test_each_days_file_of_one_name_is_processed_once(stages, source, local, told):
    config = stages.config(stages.script("step", READ))
    fetch = fetcher(stages, source, local, config, told)
    stages.start(config)
    for day in (1, 2, 3):
        put(source.root, f"{day}/level.csv", b"day%d" % day, age=(4 - day) * DAY)
        fetch()
        stages.until(lambda day=day: stages.jobs(config).counts()["done"] == day)
    assert stages.once(config) and seen(stages) == ["day1", "day2", "day3"]
    assert len(stages.runs()) == 3


SLOW_DISK = """
import time
from sr_poll.subscribe.download import local_names
local_names.sync_path = lambda path: time.sleep(0.5)
def on_start(parent):
    return True
"""


def test_a_file_that_is_first_seen_as_it_is_moved_aside_is_known_by_its_url(stages, source, local):
    (kept := stages.inbox / source.path.strip("/") / "1").mkdir(parents=True)
    config = stages.config(stages.script("step", READ), watch=[kept])
    plugin = put(stages.directory, "slow_disk.py", SLOW_DISK.encode())
    fetch, poll = subscriber(source, local, stages.inbox, f"plugin {plugin}"), poller(source, local)
    url, path = f"{source.url.rstrip('/')}{source.path}/1/level.csv", str(stages.inbox / "level.csv")
    stages.start(config)
    for day in (1, 2):
        stamp = look(path)
        put(source.root, f"{day}/level.csv", b"day%d" % day, age=(4 - day) * DAY)
        poll.run("once"), fetch.run("once")
    stages.until(lambda: stages.jobs(config).counts()["done"])
    assert [job.url for job in stages.jobs(config).find("done")] == [url]
    with closing(Provenance([])) as provenance:  # and so is one that was found just before it lost its name
        assert provenance.identify(Item(path, "level.csv", stamp, -1), was_offered=False)[1] == url
