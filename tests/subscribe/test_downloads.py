import gzip
import hashlib
import os
import time

import pytest

from sr_poll.model import DAY, Checksum, Listed, Packed
from sr_poll.wire import decode
from tests.rig.commands import put, subscriber, tree
from tests.rig.source_servers import Pyftpdlib
from tests.rig.sources import Source

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def fetcher(source, local, inbox):
    return lambda *lines, **options: subscriber(source, local, inbox, *lines, **options)


def sha512(data):
    return Checksum("sha512", hashlib.sha512(data).hexdigest())


@only("sftp", "ftp", "http")
def test_the_length_is_the_servers_and_not_the_announced_one(source, announce, fetcher, inbox):
    fetch = fetcher()
    put(source.root, "grown", bytes(5000))
    put(source.root, "just rewritten", bytes(5), age=None)
    announce("grown", size=10)
    announce("just rewritten", size=10)
    fetch.run("once")
    assert tree(inbox) == tree(source.root)


@only("http")
def test_a_failure_holds_up_nothing_and_is_retried(source, announce, fetcher, inbox):
    fetch = fetcher()
    put(source.root, "there")
    announce("late")
    announce("there")
    fetch.run("once", expect=1)
    assert list(tree(inbox)) == ["there"]
    assert "404" in fetch.json("why", "late")[0]["text"]
    put(source.root, "late")
    fetch.run("once")
    assert tree(inbox) == tree(source.root)
    assert fetch.json("why", "late")[0]["state"] == "downloaded"


@only("http")
def test_checksums_are_verified_and_spare_a_download(source, announce, fetcher, inbox):
    fetch = fetcher()
    put(source.root, "f", b"right")
    announce("f", checksum=sha512(b"wrong"))
    assert "checksum" in fetch.run("once", expect=1).stderr
    assert not tree(inbox)
    announce("f", checksum=sha512(b"right"))
    fetch.run("once", expect=None)
    fetch.run("once")
    assert fetch.status()["backlog"] == 0, "the later announcement outdates the one that failed"
    gets = len(source.requests())
    for _ in range(2):
        announce("f", checksum=sha512(b"right"))
        fetch.run("once")
    assert len(source.requests()) == gets
    (inbox / "f").write_bytes(b"edited here")
    announce("f", checksum=sha512(b"right"))
    fetch.run("once")
    assert tree(inbox) == {"f": b"right"}


@only("http")
def test_suppress_duplicates_never_drops_a_changed_file(source, announce, fetcher, inbox):
    fetch = fetcher("suppress_duplicates 1h", "overwrite on")
    for content in (b"aaa", b"bbb", b"aaa"):
        put(source.root, "plain", content)
        put(source.root, "summed", content)
        announce("plain", size=3)
        for _ in range(2):
            announce("summed", size=3, checksum=sha512(content))
        fetch.run("once")
        assert tree(inbox) == {"plain": content, "summed": content}
    assert sum("summed" in line for line in source.requests()) == 3


@only("http")
def test_times_modes_and_inline_content(source, announce, fetcher, inbox):
    fetch = fetcher("mirror on", "chmod_dir 750")
    announce(
        path="d/inline", format="v03", content=b"carried", mtime=1_500_000_000, checksum=sha512(b"carried"), mode=0o4640
    )
    mtime = int(put(source.root, "f").stat().st_mtime)
    announce("f", rename="/f")
    fetch.run("once")
    found = (inbox / "d/inline").stat()
    assert ((inbox / "d/inline").read_bytes(), found.st_mtime, found.st_mode & 0o7777) == (b"carried", 1.5e9, 0o640)
    assert (inbox / "d").stat().st_mode & 0o777 == 0o750
    assert (inbox / "f").stat().st_mtime == mtime


@only("http")
def test_packed_content_is_stored_and_a_path_too_deep_is_set_aside_at_once(announce, fetcher, inbox):
    fetch = fetcher("mirror on")
    for levels in (1500, 8000):
        announce(path="d/" * levels + "f", format="v03", content=b"deep")
    announce(path="zeros", format="v03", content=Packed(gzip.compress(bytes(1 << 20))), size=1 << 20)
    said = fetch.run("once", expect=1).stderr
    assert tree(inbox) == {"zeros": bytes(1 << 20)} and not (inbox / "d").exists()
    assert said.count("set aside the download") == 2 and "levels deep" in said and "Recursion" not in said


@only("http")
def test_older_inline_content_never_replaces_newer(announce, fetcher, inbox):
    fetch = fetcher()
    for published, content in ((1.7e9, b"newer"), (1e9, b"older"), (1.5e9, b"between")):
        announce(path="f", format="v03", content=content, published=published)
        fetch.run("once")
    assert tree(inbox) == {"f": b"newer"}


@only("http")
def test_what_is_announced_after_the_clock_was_set_back_is_not_outdated(source, announce, fetcher, inbox):
    fetch = fetcher()
    for name in ("rewritten", "removed", "missing"):
        announce(name, format="v03", content=b"first", published=time.time() + 30 * DAY)
    fetch.run("once")
    announce("rewritten", format="v03", content=b"second")
    announce("removed", format="v03", operation="remove")
    announce("missing", format="v03")
    fetch.run("once", expect=1)
    assert (tree(inbox), fetch.status()["backlog"]) == ({"rewritten": b"second", "missing": b"first"}, 1)


@only("http")
def test_a_download_that_fails_is_outdated_only_by_what_was_written_later(source, announce, fetcher, inbox):
    fetch = fetcher()
    for name in ("older", "newer"):
        announce(name, format="v03", content=b"first", published=1.7e9, mtime=1.5e9, checksum=sha512(b"first"))
    fetch.run("once")
    announce("older", format="v03", published=1.6e9, listed=Listed(mtime=1.4e9, precision=1, zone_known=True))
    fetch.run("once")
    announce("newer", format="v03", published=1.6e9, listed=Listed(mtime=1.6e9, precision=1, zone_known=True))
    fetch.run("once", expect=1)
    assert fetch.status()["backlog"] == 1


@only("http")
def test_operations_are_obeyed_in_order(source, announce, fetcher, inbox):
    fetch = fetcher("mirror on", f"strip {source.path.count('/') + 1}")
    for name in ("first", "doomed", "renamed at the source"):
        put(source.root, name, name.encode())
    say = lambda name, **facts: announce(name, format="v03", **facts)  # noqa: E731
    say("first")
    say("doomed")
    say("made", operation="directory")
    say("unmade", operation="directory")
    say("made/second", operation="rename", other_path=f"{source.path}/first")
    say("hard", operation="hardlink", other_path=f"{source.path}/made/second")
    say("soft", operation="link", other_path="made/second")
    say("doomed", operation="remove")
    say("unmade", operation="remove_directory")
    say("renamed at the source", operation="rename", other_path=f"{source.path}/never fetched")
    fetch.run("once")
    assert tree(inbox) == {
        **dict.fromkeys(("made/second", "hard", "soft"), b"first"),
        "renamed at the source": b"renamed at the source",
    }
    assert os.readlink(inbox / "soft") == "made/second"
    assert not (inbox / "unmade").exists()


@only("http")
def test_nothing_outside_the_directory_is_touched(source, announce, fetcher, inbox, tmp_path):
    fetch = fetcher("mirror on")
    outside = put(tmp_path, "outside/secret").parent
    inbox.mkdir()
    (inbox / "door").symlink_to(outside)
    put(source.root, "f")
    hostile = [
        {"path": "../outside/new", "content": b"x"},
        {"path": "door/new", "content": b"x"},
        {"path": "door/sub/new", "content": b"x"},
        {"path": f"{source.path}/f", "rename": "/../outside/new"},
        {"path": "door/secret", "operation": "remove"},
        {"path": "door/sub", "operation": "directory"},
        {"path": "link", "operation": "link", "other_path": "../outside"},
        {"path": "link", "operation": "link", "other_path": str(outside)},
        {"path": "link", "operation": "link", "other_path": "door/secret"},
        {"path": "stolen", "operation": "rename", "other_path": "door/secret"},
        {"path": "stolen", "operation": "hardlink", "other_path": "../outside/secret"},
        {"path": "stolen", "operation": "hardlink", "other_path": "door"},
        {"path": f"{outside}/secret", "base_url": "file:"},
    ]
    for facts in hostile:
        announce(format="v03", **facts)
    fetch.run("once", expect=1)
    assert fetch.status()["failed"] == len(hostile)
    assert [path.name for path in outside.iterdir()] == ["secret"]
    assert not tree(inbox)


@only("file")
def test_file_urls_are_read_only_beneath_base_dir(source, announce, fetcher, inbox, tmp_path):
    fetch = fetcher()
    secret = put(tmp_path, "secret")
    put(source.root, "whole")
    put(source.root, "relative")
    (source.root / "link").symlink_to(secret)
    for path in (f"{source.path}/whole", "relative", f"{source.path}/link", str(secret)):
        announce(path=path)
    announce(path="sneaky", fetch_path=f"{source.path}/{os.path.relpath(secret, source.root)}")
    fetch.run("once", expect=1)
    assert sorted(tree(inbox)) == ["relative", "whole"]


@only("http")
def test_rules_and_notify_only(source, announce, fetcher, inbox):
    fetch = fetcher("reject .*no", "accept .*", "notify_only")
    announce("yes")
    announce("no")
    log = fetch.run("once").stderr
    assert (f"{source.path}/yes" in log, f"{source.path}/no" in log, tree(inbox)) == (True, False, {})
    assert "reject .*no" in fetch.json("why", f"{source.url}{source.path}/no")[0]["text"]


@only("http")
@pytest.mark.parametrize("inflight", [".", ".part", "work/", "none"])
def test_inflight_leaves_nothing_behind(source, announce, fetcher, inbox, inflight):
    fetch = fetcher(f"inflight {inflight}")
    put(source.root, "n" * 255)
    announce("n" * 255)
    fetch.run("once")
    assert tree(inbox) == tree(source.root)


@only("sftp")
def test_sarra_announces_again_with_a_real_checksum(source, local, announce, fetcher, inbox):
    tap = local.tap(exchange="xs_local_out")
    lines = ["post_broker local:", "post_exchange xs_local_out", "post_base_url http://here.example/"]
    relay = fetcher(*lines, kind="sarra")
    put(source.root, "a b", b"content")
    announce("a b", rename="/model/a b", published=1.7e9, headers={"source": "partner"})
    relay.run("once")
    (again,) = map(decode, tap.drain())
    assert (again.url, again.size, again.rename) == ("http://here.example/model/a b", 7, None)
    assert (again.checksum, again.published, again.headers["source"]) == (sha512(b"content"), 1.7e9, "partner")
    assert tree(inbox) == {"model/a b": b"content"}


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_in_sr3s_dialect_an_ftp_path_with_no_slash_starts_in_the_login_directory(source, local, announce, inbox):
    enter = "handler.on_login = lambda self, _: setattr(self.fs, 'cwd', '/home')"
    with Pyftpdlib(extra=enter) as server:
        put(server.root, "home/a/f", b"at home")
        put(server.root, "a/f", b"another f")
        put(server.root, "a/g", b"at the top")
        ftp = Source("ftp", server)
        fetch = subscriber(ftp, local, inbox, "dialect sr3", "topicPrefix v02.post", "subtopic #")
        announce(path="a/f", base_url=ftp.url)
        announce(path="a/g", base_url=f"{ftp.url}/")
        fetch.run("once")
    assert tree(inbox) == {"f": b"at home", "g": b"at the top"}
