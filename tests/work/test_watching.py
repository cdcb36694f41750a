import os
import shutil
import time
from contextlib import closing

import pytest

from sr_poll.config.settings import Settings
from sr_poll.watch import settle
from sr_poll.watch.fs_events import FsChange, FsEvent, Watchdog
from sr_poll.watch.settle import SettlingFiles
from sr_poll.work.intake import Intake


def watching(stages, **settings):
    """No rescan will come to the rescue."""
    config = stages.config(stages.script("step"), **{"rescan": "1h"} | settings)
    stages.start(config)
    stages.barrier()
    return config


def test_files_are_found_at_the_start_and_as_they_come(stages):
    (stages.folder("in/old") / "a").touch()
    watching(stages)
    (stages.folder("in/new/deep") / "b").touch()
    (stages.folder("outside") / "c").touch()
    (stages.directory / "outside").rename(stages.inbox / "brought")
    stages.until(lambda: "step in/brought/c" in stages.runs())
    (stages.inbox / "brought/d").touch()
    (stages.inbox / "e.srpart-1").touch()
    (stages.inbox / "link").symlink_to("old/a")
    os.mkfifo(stages.inbox / "pipe")
    expected = ["step in/brought/c", "step in/brought/d", "step in/new/deep/b", "step in/old/a"]
    stages.until(lambda: sorted(stages.barrier()) == expected)


def test_only_a_file_renamed_in_skips_settling(stages):
    config = stages.config(stages.script("step"), settle="1h", rescan="1h")
    stages.start(config)
    stages.until(lambda: stages.move_in(stages.inbox / "barrier") and stages.runs())
    (stages.inbox / "written").write_text("data")
    (stages.inbox / "a.srpart-1").write_text("data")
    (stages.inbox / "a.srpart-1").rename(stages.inbox / "a")
    assert stages.barrier() == ["step in/a"]


def test_a_file_that_is_open_for_writing_is_not_started(stages):
    with open(stages.inbox / "before", "w") as before:
        before.write("half")
        before.flush()
        watching(stages)
        with open(stages.inbox / "during", "w") as during, open(stages.directory / "renamed", "w"):
            during.write("half")
            during.flush()
            (stages.directory / "renamed").rename(stages.inbox / "renamed")
            assert stages.barrier() == []
    stages.until(lambda: sorted(stages.barrier()) == ["step in/before", "step in/during", "step in/renamed"])


def test_on_a_network_mount_only_our_own_observations_count(tmp_path, monkeypatch):
    monkeypatch.setattr(settle, "is_local", lambda _: False)
    waiting, path, now = SettlingFiles(Settings(settle=2), patient=True), tmp_path / "a", time.time() + 5000
    path.write_text("x")
    waiting.note(str(path), now)
    assert waiting.settled(now, (), 9) == []
    path.write_text("xx")
    assert waiting.settled(now + 2, (), 9) == []
    waiting.writing(str(path), True)
    assert waiting.settled(now + 4, (), 9) == []
    waiting.writing(str(path), False)
    assert [stamp.size for _, stamp in waiting.settled(now + 5, (), 9)] == [2]


def test_once_waits_for_a_fresh_file_but_not_for_a_writer(stages):
    (stages.inbox / "fresh").touch()
    with open(stages.inbox / "open", "w"):
        assert stages.once(stages.config(stages.script("step"), settle=0.3))
    assert stages.runs() == ["step in/fresh"]


def test_a_directory_that_is_made_again_keeps_working(stages):
    watching(stages)
    for name in "ab":
        stages.until(lambda: shutil.rmtree(stages.inbox, ignore_errors=True) or not stages.inbox.exists())
        stages.inbox.mkdir()
        stages.move_in(stages.inbox / name)
        stages.until(lambda name=name: f"step in/{name}" in stages.runs())


def test_a_symlink_is_followed_wherever_it_points(stages):
    link = stages.directory / "link"
    link.symlink_to("in")
    watching(stages, watch=[link])
    link.unlink()
    link.symlink_to(stages.folder("other"))
    stages.move_in(link / "a")
    stages.until(lambda: "step other/a" in stages.runs())


def test_the_rescan_finds_what_makes_no_notice(stages):
    hidden = stages.move_in(stages.directory / "hidden")
    os.link(hidden, stages.inbox / "a")
    watching(stages, rescan=1)
    hidden.write_text("changed by another name")
    stages.until(lambda: stages.runs().count("step in/a") == 2)


def test_a_missing_directory_is_a_failure(stages, caplog):
    assert not stages.once(stages.config(stages.script("step"), watch=[stages.directory / "absent"]))
    assert "cannot read the watched directory" in caplog.text


def test_a_file_both_offered_and_watched_runs_once(stages):
    (stages.directory / "link").symlink_to("in")
    config = watching(stages, workers=1)
    with closing(Intake(config)) as intake:
        for number in range(20):
            intake.offer([stages.move_in(stages.directory / f"link/{number}")])
        intake.offer([stages.inbox / "0", stages.move_in(stages.directory / "unwatched")])
    assert sorted(stages.barrier()) == sorted([f"step in/{number}" for number in range(20)] + ["step unwatched"])


@pytest.mark.parametrize("target", ["in/done", "done"])
def test_the_next_stage_may_be_inside_the_watched_directory(stages, target):
    config = stages.config(stages.script("step"), move_to=stages.directory / target)
    stages.move_in(stages.folder("in/sub") / "a")
    assert stages.once(config) and stages.once(config)
    assert stages.runs() == ["step in/sub/a"] and (stages.directory / target / "sub/a").exists()


def test_watchdog_reports_what_is_created_and_renamed(stages):
    heard = []
    with closing(Watchdog(lambda: None)) as notices:
        for _ in range(2):
            notices.watch(str(stages.inbox), is_root=True)
        (stages.inbox / "a").touch()
        (stages.inbox / "a").rename(stages.inbox / "b")
        stages.until(
            lambda: heard.extend(notices.read()) or FsEvent(FsChange.MOVED_IN, str(stages.inbox / "b")) in heard
        )
    assert heard[0] == FsEvent(FsChange.TOUCHED, str(stages.inbox / "a"))
