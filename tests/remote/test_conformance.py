"""What every protocol must do, against real servers."""

import errno
import os
import random
import time

import pytest

from sr_poll.errors import ChangedMeanwhile, Missing, RemoteError, Unsupported
from tests.rig.sites import DAY_AGO, Memory, age, fetched, names
from tests.rig.sources import KINDS

every_kind = pytest.mark.parametrize("source", [*KINDS, "s3", "seaweed"], indirect=True)
LARGE = random.Random(1).randbytes(3 << 20)
AWKWARD = [
    " leading", "trailing ", "two  spaces", "#hash", "100%", "literal%20", "a+b", "what?", "a:b", "a -> b", "été",
    "雷达", "-rf", "st*r", "[ab]", "{a,b}", "semi;colon", "a&b=c", 'quo"te', "back\\slash", "~tilde", "x" * 200,
]  # fmt: skip


class Interrupted(Exception):
    pass


def interrupt(sink):
    if len(sink.data) >= 1 << 20:
        raise Interrupted


def half_fetched(site, path):
    sink = Memory(interrupt)
    with pytest.raises(Interrupted):
        site.fetch(path, sink, len(LARGE)).result()
    sink.on_write = lambda sink: None
    return sink


@every_kind
def test_lists_files_and_directories(source, connect):
    source.put("a.txt", b"12345")
    source.put("sub/b.txt")
    entries = {entry.name: entry for entry in connect(source).list(source.path).result().entries}
    assert {name: entry.kind for name, entry in entries.items()} == {"a.txt": "file", "sub": "dir"}
    assert entries["a.txt"].size == 5
    assert abs(entries["a.txt"].mtime - time.time()) < 300 or source.kind == "apache"  # which shows local time


def test_an_empty_directory_is_empty(source, connect):
    assert names(connect(source), source.path + "/") == []


@every_kind
def test_what_is_absent_is_missing(source, connect):
    source.put("present")
    site = connect(source)
    for path in (f"{source.path}/absent", f"{source.path}/absent/deeper/still"):
        for future in (site.list(path), site.stat(path), site.mtime(path), site.fetch(path, Memory())):
            assert isinstance(future.exception(), Missing)
            assert "absent" in str(future.exception())
    assert names(site, source.path) == ["present"]


@every_kind
def test_stat_is_exact(source, connect):
    source.put("sub/a", b"x" * 12345)
    site = connect(source)
    if source.root:
        age(source.root / "sub/a")
    entry = site.stat(f"{source.path}/sub/a").result()
    assert (entry.name, entry.kind, entry.size, entry.size_exact, entry.precision) == ("a", "file", 12345, True, 1)
    assert entry.mtime == (DAY_AGO if source.root else pytest.approx(time.time(), abs=300))
    assert site.mtime(f"{source.path}/sub/a").result().mtime == entry.mtime
    assert site.stat(f"{source.path}/sub").result().kind == "dir"


def test_stat_follows_links(source, connect):
    source.put("sub/a", b"123")
    (source.root / "to-file").symlink_to("sub/a")
    (source.root / "to-dir").symlink_to("sub")
    site = connect(source)
    assert site.stat(f"{source.path}/to-file").result()[1:3] == ("file", 3)
    assert site.stat(f"{source.path}/to-dir").result().kind == "dir"


@pytest.mark.parametrize("source", ["sftp", "ftp", "file"], indirect=True)
def test_links_are_shown_and_resolved(source, connect):
    source.put("sub/a")
    (source.root / "link").symlink_to("sub")
    site = connect(source)
    assert ("link", "link") in [entry[:2] for entry in site.list(source.path).result().entries]
    assert site.real_path(f"{source.path}/link").result() == f"{source.path}/sub"


@every_kind
def test_home_is_absolute(source, connect):
    assert connect(source).home().result().startswith("/")


@every_kind
def test_downloads_are_exact(source, connect):
    site = connect(source)
    for size in (0, 1, 32768, 261120, 261121, len(LARGE)):
        source.put(f"{size}.gz", LARGE[:size])
        for hint in (None, size, 7):
            sink = Memory()
            entry = site.fetch(f"{source.path}/{size}.gz", sink, hint).result()
            assert sink.data == LARGE[:size]
            assert entry.size == size
            assert entry.mtime == pytest.approx(time.time(), abs=300)


@every_kind
def test_a_directory_cannot_be_downloaded(source, connect):
    source.put("sub/a")
    assert isinstance(connect(source).fetch(f"{source.path}/sub", Memory()).exception(), RemoteError)


@every_kind
def test_awkward_names_survive(source, connect):
    # SeaweedFS turns a backslash into a slash, and keys are text.
    awkward = [name for name in AWKWARD if "\\" not in name] if source.kind == "s3" else [*AWKWARD, "caf\udce9"]
    for name in awkward:
        source.put(f"{name}/{name}", os.fsencode(name))
    site = connect(source)
    assert names(site, source.path) == sorted(awkward)
    for name in awkward:
        assert names(site, f"{source.path}/{name}") == [name]
        assert fetched(site, f"{source.path}/{name}/{name}") == os.fsencode(name)


@pytest.mark.parametrize("source", ["sftp", "ftp", "mlsd", "http", "file"], indirect=True)
def test_names_in_another_encoding(source, connect):
    source.put("caf\udce9", b"au lait")
    site = connect(source, encoding="latin-1")
    assert names(site, source.path) == ["café"]
    assert fetched(site, f"{source.path}/café") == b"au lait"
    assert "latin-1" in str(site.stat(f"{source.path}/雷").exception())


@pytest.mark.parametrize("source", ["sftp", "ftp", "mlsd", "file"], indirect=True)
def test_dot_files_are_listed(source, connect):
    source.put(".hidden")
    for keep_lines in (False, True):
        assert names(connect(source), source.path, keep_lines=keep_lines) == [".hidden"]


@pytest.mark.parametrize("source", ["sftp", "ftp", "mlsd"], indirect=True)
def test_keeps_the_servers_line_on_request(source, connect):
    source.put("a")
    (entry,) = connect(source).list(source.path, keep_lines=True).result().entries
    assert entry.line.startswith("-rw") and entry.line.endswith(" a")


@every_kind
def test_removes(source, connect):
    source.put("a")
    source.put("b")
    site = connect(source)
    if source.kind == "apache":
        assert isinstance(site.remove(f"{source.path}/a").exception(), Unsupported)
    else:
        site.remove(f"{source.path}/a").result()
        assert names(site, source.path) == ["b"]


@every_kind
def test_many_requests_at_once(source, connect):
    for number in range(40):
        source.put(f"{number}", b"%d" % number * 500)
    site = connect(source)
    sinks = [Memory() for _ in range(120)]
    futures = [site.fetch(f"{source.path}/{number % 60}", sink, 1000) for number, sink in enumerate(sinks)]
    for number, (future, sink) in enumerate(zip(futures, sinks, strict=True)):
        if number % 60 < 40:
            assert future.result().size and sink.data == b"%d" % (number % 60) * 500
        else:
            assert isinstance(future.exception(), Missing)


def test_a_directory_of_thousands(source, connect):
    for number in range(2500):
        (source.root / f"{number:04}").touch()
    assert names(connect(source), source.path) == [f"{number:04}" for number in range(2500)]


@every_kind
def test_a_failing_sink_fails_alone(source, connect):
    def full(sink):
        raise OSError(errno.ENOSPC, "No space left on device")

    source.put("a", LARGE)
    site = connect(source, max_connections=1)
    bad, good = site.fetch(f"{source.path}/a", Memory(full)), site.fetch(f"{source.path}/a", sink := Memory())
    assert bad.exception().errno == errno.ENOSPC
    assert good.result() and sink.data == LARGE


def test_a_rewrite_during_the_download_is_noticed(source, connect):
    size = 4 << 20

    def rewrite(sink):
        sink.on_write = lambda sink: None
        with path.open("r+b") as file:
            file.write(b"new")

    path = source.root / "a"
    path.touch()
    os.truncate(path, size)
    age(path)
    error = connect(source).fetch(f"{source.path}/a", Memory(rewrite), size).exception()
    assert isinstance(error, ChangedMeanwhile)


@every_kind
def test_resumes_the_same_file(source, connect):
    source.put("a", LARGE)
    if source.root:
        age(source.root / "a")
    site = connect(source)
    sink = half_fetched(site, f"{source.path}/a")
    kept = len(sink.data)
    assert site.fetch(f"{source.path}/a", sink, len(LARGE)).result().size == len(LARGE)
    assert sink.offsets == [0, kept] and sink.data == LARGE
    site.fetch(f"{source.path}/a", sink, len(LARGE)).result()  # as after a crash just before the rename
    assert sink.offsets[-1] == len(LARGE) - 1 and sink.data == LARGE


@every_kind
def test_starts_over_when_the_file_is_another(source, connect):
    source.put("a", LARGE)
    if source.root:
        age(source.root / "a")
    site = connect(source)
    sink = half_fetched(site, f"{source.path}/a")
    assert sink.kept()
    source.put("a", LARGE[::-1])
    if source.root:
        age(source.root / "a", DAY_AGO + 1)
    site.fetch(f"{source.path}/a", sink, len(LARGE)).result()
    assert sink.offsets == [0, 0] and sink.data == LARGE[::-1]


def test_a_fresh_stamp_is_no_proof(source, connect):
    source.put("a", LARGE)
    assert half_fetched(connect(source), f"{source.path}/a").kept() is None
