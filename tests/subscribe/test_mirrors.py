"""A subscriber that follows removals, and files that become directories."""

import fcntl
import shutil

import pytest

from sr_poll.subscribe.download.partial import temporary_path
from tests.rig.commands import poller, put, subscriber, tree
from tests.subscribe.test_local_names import inline

pytestmark = pytest.mark.parametrize("source", ["file"], indirect=True)


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


def names_below(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


@pytest.mark.parametrize("line", ["", "overwrite on"])
def test_a_mirror_follows_removals_and_changes_of_kind(source, local, inbox, line):
    fetch = subscriber(source, local, inbox, "mirror on", line)
    poll, copy = poller(source, local, "announce_deletions on", "settle 0"), inbox / source.path[1:]

    def run():
        poll.run("once")
        fetch.run("once")

    for name in ("stays", "goes", "tree/deep/a", "was a file", "was a directory/a", "was a directory/sub/b"):
        put(source.root, name, name.encode())
    run()
    for name in ("goes", "was a file"):
        (source.root / name).unlink()
    for name in ("tree", "was a directory"):
        shutil.rmtree(source.root / name)
    put(source.root, "was a file/sub/now", b"in a directory")
    put(source.root, "was a directory", b"a file now")
    run()
    assert tree(source.root).items() <= tree(copy).items()
    assert len(tree(inbox)) == 8, "nothing goes before its removal is announced"
    run()
    assert (tree(copy), names_below(copy), len(tree(inbox))) == (tree(source.root), names_below(source.root), 3)
    assert f"removed {copy}/goes at " in fetch.run("why", "goes").stdout


def test_a_download_in_a_directory_that_has_become_a_file_delays_that_and_does_not_divert_it(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "mirror on")
    (inbox / "a").mkdir(parents=True)
    inline(announce, "north", "/a", b"a file now")
    with open(temporary_path(str(inbox / "a/b"), ".tmp"), "w") as download:
        fcntl.flock(download, fcntl.LOCK_EX)
        assert "is just being stored beneath" in fetch.run("once", expect=1).stderr
    fetch.run("retry")
    fetch.run("once")
    assert tree(inbox) == {"a": b"a file now"}


def test_a_file_that_became_a_directory_before_its_download_is_given_up_with_its_removal(source, local, inbox):
    fetch = subscriber(source, local, inbox, "mirror on")
    poll, path = poller(source, local, "announce_deletions on", "settle 0"), put(source.root, "a")
    poll.run("once")
    path.unlink()
    put(source.root, "a/b")
    fetch.run("once", expect=1)
    poll.run("once")
    poll.run("once")
    fetch.run("once", expect=None)  # its retry may be due before the removal is read
    fetch.run("retry")
    fetch.run("once")
    assert (list(tree(inbox / source.path[1:])), fetch.status()["backlog"]) == (["a/b"], 0)


@pytest.mark.parametrize("order", [("/a", "/a/b"), ("/a/b", "/a")])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_file_and_a_directory_of_one_name_both_arrive_and_the_newer_has_it(announce, local, inbox, order, is_late):
    fetch = subscriber(None, local, inbox, "mirror on")
    for path, published in zip(order, (1.7e9, 1e9) if is_late else (1e9, 1.7e9), strict=True):
        inline(announce, "bucket", path, path.encode(), published=published)
        fetch.run("once")
    older, newer = order[::-1] if is_late else order
    assert tree(inbox) == {newer[1:]: newer.encode(), f"bucket.example{older}": older.encode()}


def test_what_nobody_stored_is_kept_when_its_kind_changes(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "mirror on")
    put(inbox, "file", b"theirs")
    put(inbox, "directory/f", b"theirs too")
    inline(announce, "north", "/file/f", b"1")
    inline(announce, "north", "/directory", b"2")
    fetch.run("once")
    theirs = {"north.example/file": b"theirs", "directory/f": b"theirs too"}
    assert tree(inbox) == {"file/f": b"1", "north.example/directory": b"2", **theirs}


@pytest.mark.parametrize("line", ["", "mirror False", "overwrite on"])
def test_a_removal_takes_no_namesake(announce, local, inbox, line):
    fetch = subscriber(None, local, inbox, line)
    put(inbox, "notes", b"the operator's")
    for path in ("/monday/level", "/tuesday/level", "/monday/own"):
        inline(announce, "north", path, path.encode())
    for path in ("/monday/level", "/monday/notes", "/monday/own"):
        inline(announce, "north", path, None, operation="remove")
    fetch.run("once")
    assert tree(inbox) == {"level": b"/tuesday/level", "notes": b"the operator's"}


def test_a_mirror_that_was_filled_by_other_means_follows_too_but_no_file_goes_as_a_directory(announce, local, inbox):
    fetch = subscriber(None, local, inbox, "mirror on")
    for name, operation in (("a/seeded", "remove"), ("a/file", "remove_directory")):
        put(inbox, name)
        inline(announce, "north", f"/{name}", None, operation=operation)
    fetch.run("once")
    assert list(tree(inbox)) == ["a/file"]


def test_whoever_takes_a_file_off_its_source_keeps_the_only_copy(source, local, inbox):
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0")
    poll = poller(source, local, "announce_deletions on")
    put(source.root, "f")
    for program in (poll, fetch, fetch, poll, poll, fetch):
        program.run("once")
    assert (tree(source.root), tree(inbox)) == ({}, {"f": b"data"})
    assert "takes files off their source itself" in fetch.run("why", "f").stdout
