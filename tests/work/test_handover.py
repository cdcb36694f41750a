import errno
import os
import shutil
from contextlib import closing

import pytest

from sr_poll.work import move as moving
from sr_poll.work.claims import CLEARED_TOGETHER, Claims, scratch_path
from sr_poll.work.move import NameInUse, NotMoved, hand_over
from tests.rig.processes import wait_until


@pytest.fixture(params=["same file system", "another", "no renameat2", "no hard links"])
def target(request, stages, elsewhere, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "not here")

    if request.param.startswith("no "):
        monkeypatch.setattr(moving, "LIBC", object())
    if request.param == "no hard links":
        monkeypatch.setattr(os, "link", refuse)
    return elsewhere if request.param == "another" else stages.folder("out")


def move(source, target, **options):
    with closing(Claims(30)) as claims:
        return hand_over(str(source), str(target), source.name, claims, **options)


def make(path, kind, content):
    """Returns the file that has the content."""
    if kind == "directory":
        (path / "sub").mkdir(parents=True)
        (path / "link").symlink_to("sub/file")
        path = path / "sub/file"
    path.write_text(content)
    os.utime(path, (1000, 1000))
    return path


@pytest.mark.parametrize("kind", ["file", "directory"])
def test_a_move_is_whole_and_never_overwrites(stages, target, kind):
    source = stages.inbox / "a"
    arrived = target / make(source, kind, "one").relative_to(stages.inbox)
    assert move(source, target) == str(target / "a")
    assert (os.listdir(stages.inbox), os.listdir(target), arrived.stat().st_mtime) == ([], ["a"], 1000)
    second = make(source, kind, "two")
    with pytest.raises(NameInUse, match=r"not overwritten.*Remove or rename"):
        move(source, target)
    assert (second.read_text(), arrived.read_text()) == ("two", "one")


@pytest.mark.parametrize("kind", ["file", "directory"])
def test_a_move_that_crashed_after_its_copy_is_finished(stages, target, kind):
    make(stages.inbox / "a", kind, "same")
    arrived = make(target / "a", kind, "same")
    move(stages.inbox / "a", target)
    assert (os.listdir(stages.inbox), arrived.read_text()) == ([], "same")


def test_a_file_sent_to_where_it_is_stays(stages):
    (stages.directory / "link").symlink_to("in")
    move(stages.move_in(stages.inbox / "a"), stages.directory / "link")
    assert os.listdir(stages.inbox) == ["a"]


@pytest.mark.parametrize("mishap", ["disk full", "source replaced"])
def test_the_name_is_held_and_absent_during_a_copy_that_then_fails(stages, elsewhere, monkeypatch, mishap):
    def copy(source, copy):
        shutil.copyfile(source, copy)
        assert os.listdir(elsewhere) == [".sr_work"] and not Claims(30).take(str(elsewhere), "a")
        if mishap == "disk full":
            raise OSError(errno.ENOSPC, "No space left on device")
        stages.move_in(source, "newer")

    monkeypatch.setattr(shutil, "copy2", copy)
    with pytest.raises(NotMoved, match=r"No space|changed"):
        move(stages.move_in(stages.inbox / "a"), elsewhere)
    assert (os.listdir(elsewhere), os.listdir(stages.inbox)) == ([], ["a"])


def test_only_the_half_copies_of_the_dead_are_swept_away(stages):
    claims = Claims(30)
    live, dead = (claims.take(str(stages.inbox), name) for name in "ab")
    for lease in (live, dead):
        os.mkdir(scratch_path(lease))
    dead.release()
    claims.sweep(str(stages.inbox))
    assert (os.path.exists(scratch_path(live)), os.path.exists(scratch_path(dead))) == (True, False)


def test_released_leases_are_free_at_once_and_do_not_pile_up(tmp_path):
    directory = str(tmp_path)
    with closing(Claims(30)) as claims:
        for name in map(str, range(2 * CLEARED_TOGETHER + 1)):
            claims.hold(name, directory, name)
            claims.release(name)
            if name == "0":
                assert (taken := Claims(30).take(directory, name))
        wait_until(lambda: len(os.listdir(tmp_path / ".sr_work")) == 2)
        assert taken.release()
    assert not (tmp_path / ".sr_work").exists()


def test_a_finished_file_waits_for_its_name_without_running_again(stages):
    out = stages.folder("out")
    config = stages.config(stages.script("step"), move_to=out)
    stages.move_in(stages.inbox / "a", "second")
    stages.move_in(out / "a", "first")
    assert not stages.once(config)
    assert (out / "a").read_text() == "first"
    (out / "a").unlink()
    assert stages.once(config)
    assert ((out / "a").read_text(), stages.runs()) == ("second", ["step in/a"])


def test_a_file_that_another_worker_has_is_skipped(stages):
    config = stages.config(stages.script("step"))
    lease = Claims(300).take(str(stages.inbox), "a")
    for name in "ab":
        stages.move_in(stages.inbox / name)
    assert stages.once(config) and stages.runs() == ["step in/b"]
    lease.release()
    assert stages.once(config) and stages.runs() == ["step in/b", "step in/a"]


def test_a_subdirectory_is_one_item_that_steps_may_write_in(stages, elsewhere):
    steps = stages.script("index", 'ls "$1" > list; mv list "$1"'), stages.script("check", after="index")
    stages.start(stages.config(*steps, directories=True, move_to=elsewhere))
    with open(stages.folder("unfinished/sub") / "file", "w"):
        (stages.directory / "unfinished").rename(stages.inbox / "unfinished")
        (stages.folder("whole") / "file").touch()
        (stages.directory / "whole").rename(stages.inbox / "whole")
        stages.until((elsewhere / "whole").exists)
        assert stages.runs() == ["index in/whole", "check in/whole"]
    stages.until((elsewhere / "unfinished").exists)
    assert [(elsewhere / name / "list").read_text() for name in ("whole", "unfinished")] == ["file\n", "sub\n"]
    assert len(stages.runs()) == 4
