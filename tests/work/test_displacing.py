"""A subscriber gives a name to another remote file, and keeps the one that had it under another path."""

import os
import random
from contextlib import closing

import pytest

from sr_poll.store.database import Database
from sr_poll.store.history import History
from sr_poll.watch.stamps import generation
from sr_poll.work import move as moving
from sr_poll.work import plan, runner
from sr_poll.work.intake import Intake
from tests.rig.commands import files_below

READ = 'content=$(cat "$1"); echo "$content" >> seen'


def link_aside(stages, kept):
    """Returns the download, which has yet to take the name."""
    kept = stages.inbox / kept
    kept.parent.mkdir(exist_ok=True)
    (download := stages.inbox / "level.csv.srpart-1").touch()
    os.link(stages.inbox / "level.csv", draft := kept.with_name(".srpart-draft"))
    draft.rename(kept)
    return download


def displace(stages, kept, content):
    download = link_aside(stages, kept)
    download.write_text(content)
    os.utime(download, (1000, 1000))
    return [stages.inbox / kept, download.rename(stages.inbox / "level.csv")]


def first(stages):
    os.utime(path := stages.move_in(stages.inbox / "level.csv", "day1"), (1000, 1000))
    return path


def offer(config, paths):
    with closing(Intake(config)) as intake:
        intake.offer(paths)


def seen(stages):
    path = stages.directory / "seen"
    return sorted(path.read_text().split()) if path.exists() else []


def tree(directory):
    files = (path for path in files_below(directory) if ".sr_work" not in path.parts)
    return {str(path.relative_to(directory)): path.read_text() for path in files}


@pytest.mark.parametrize("seed", range(12))
def test_each_is_processed_once_however_the_news_comes(stages, seed):
    chance, watched = random.Random(seed), seed % 3
    config = stages.config(stages.script("step", READ, files=r"level\.csv"), watch=[stages.inbox] if watched else [])
    offer(config, [first(stages)])
    for day in range(2, 7):
        if chance.random() < 0.5:
            assert stages.once(config)
        told = watched != 2 or chance.random() < 0.5
        # One that was never seen under its first name gets only the steps of the name that it has.
        kept = chance.choice([f"{day}/level.csv", *([] if watched == 2 else [f"a{day}", f"z{day}"])])
        paths = displace(stages, kept, f"day{day}")
        for _ in range(chance.randint(1, 2) if told else 0):
            offer(config, chance.sample(paths, 2))
    assert stages.once(config) and seen(stages) == [f"day{day}" for day in range(1, 7)]


@pytest.mark.parametrize("kept", ["a", "z", "1/level.csv"])
def test_one_that_waits_is_found_by_a_scan_and_moved_once(stages, kept):
    config = stages.config(stages.script("step", READ, files=r"level\.csv"), move_to=(out := stages.folder("out")))
    offer(config, [first(stages)])
    displace(stages, kept, "day2")
    assert stages.once(config) and seen(stages) == ["day1", "day2"]
    assert (tree(stages.inbox), tree(out)) == ({}, {kept: "day1", "level.csv": "day2"})


@pytest.mark.parametrize("kept", ["a", "z"])
@pytest.mark.parametrize("dropped", [False, True])
def test_one_that_failed_stays_so_at_its_kept_path(stages, kept, dropped):
    step = stages.script("step", f'{READ}; test -e mended -o "$content" = day2', files=r"level\.csv", retries=0)
    config = stages.config(step)
    first(stages)
    assert not stages.once(config)
    jobs = stages.jobs(config)
    if dropped:
        jobs.drop(1)
    displace(stages, kept, "day2")
    assert stages.once(config) and seen(stages) == ["day1", "day2"]
    assert [job.id for job in jobs.find("failed", name=str(stages.inbox / kept))] == ([] if dropped else [1])
    (stages.directory / "mended").touch()
    jobs.retry(None, 0)
    assert stages.once(config) and stages.runs()[2:] == ([] if dropped else [f"step in/{kept}"])


@pytest.mark.parametrize("told", [False, True])
@pytest.mark.parametrize("status", [0, 1])
def test_a_step_that_was_running_counts_for_neither_file(stages, told, status):
    wait = f"if mkdir begun; then until test -e go; do sleep 0.02; done; exit {status}; fi; {READ}"
    out, watch = stages.folder("out"), [] if told else [stages.inbox]
    config = stages.config(stages.script("step", wait), watch=watch, move_to=out, retries=0)
    offer(config, [first(stages)])
    stages.start(config)
    stages.until((stages.directory / "begun").exists)
    paths = displace(stages, "1/level.csv", "day2")
    if told:
        offer(config, paths)
    (stages.directory / "go").touch()
    stages.until(lambda: tree(out) == {"1/level.csv": "day1", "level.csv": "day2"})
    assert seen(stages) == ["day1", "day2"] and stages.jobs(config).counts()["failed"] == 0
    with Database(config.state_file) as database:
        events = History(database).events({job.version for job in stages.jobs(config).find("done")})
    assert sum((event.step, event.event, event.text) == ("step", "done", "") for event in events) == 2


def test_a_subscriber_that_stops_between_its_link_and_its_rename(stages, monkeypatch):
    monkeypatch.setattr(plan, "LINK_GRACE", 0)
    config = stages.config(stages.script("step", READ), move_to=(out := stages.folder("out")))
    first(stages)
    download = link_aside(stages, "1/level.csv")
    stages.once(config)
    assert (seen(stages), tree(out)) == (["day1"], {})
    download.write_text("day2")
    download.rename(stages.inbox / "level.csv")
    assert stages.once(config)
    assert (seen(stages), tree(out)) == (["day1", "day2"], {"1/level.csv": "day1", "level.csv": "day2"})


def test_a_move_waits_a_little_after_a_link_as_the_download_may_be_elsewhere(stages, monkeypatch):
    def put_off(*facts):
        if (waits := real(*facts)) and download.exists():
            download.rename(stages.inbox / "level.csv")
        return waits

    real, download = runner._was_just_linked, stages.move_in(stages.directory / "download", "day2")
    monkeypatch.setattr(runner, "_was_just_linked", put_off)
    monkeypatch.setattr(runner, "LINK_GRACE", 3600)
    link = 'test -e download && sleep 0.02 && ln "$1" in/kept'
    config = stages.config(stages.script("step", f"{READ}; {link}; true"), move_to=(out := stages.folder("out")))
    first(stages)
    assert stages.once(config) and stages.once(config)
    assert (seen(stages), tree(out)) == (["day1", "day2"], {"kept": "day1", "level.csv": "day2"})


@pytest.mark.parametrize("across", [False, True])
def test_one_that_is_displaced_at_the_instant_of_its_move(stages, elsewhere, monkeypatch, across):
    out = elsewhere if across else stages.folder("out")
    config = stages.config(stages.script("step", READ), move_to=out)
    name = "sync_path" if across else "_rename_unless_there"
    real = getattr(moving, name)

    def displace_first(*paths):
        if not across or paths == (str(out),):
            monkeypatch.setattr(moving, name, real)
            displace(stages, "1/level.csv", "day2")
        real(*paths)

    monkeypatch.setattr(moving, name, displace_first)
    first(stages)
    stages.once(config)
    assert stages.once(config)
    assert (seen(stages), tree(out)) == (["day1", "day2"], {"1/level.csv": "day1", "level.csv": "day2"})


def test_a_file_that_gets_the_inode_of_an_overwritten_one_is_new(stages, monkeypatch):
    config = stages.config(stages.script("step"))
    os.link(first(stages), stages.directory / "inode")
    assert stages.once(config)
    stages.move_in(stages.inbox / "level.csv", "day2")
    assert stages.once(config)
    # No file system promises to use an inode again, so this is the same one, with the mark of a later use.
    monkeypatch.setattr(plan, "generation", lambda path: generation(path) + 1)
    (stages.directory / "inode").rename(stages.inbox / "other")
    assert stages.once(config) and stages.runs()[2:] == ["step in/other"]


def test_two_hard_links_are_two_files(stages):
    config = stages.config(stages.script("step"))
    os.link(first(stages), stages.inbox / "other")
    assert stages.once(config) and stages.runs() == ["step in/level.csv", "step in/other"]
