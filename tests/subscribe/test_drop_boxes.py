"""Taking files off their source: with their markers, by moving them aside, and as often as they are sent."""

import hashlib
import os
import re
import time
from contextlib import closing
from itertools import pairwise, product
from pathlib import Path

import pytest

from sr_poll.model import Checksum, Entry, Listed
from sr_poll.remote.request import BIG
from sr_poll.subscribe.download.fingerprint import Fingerprint, needs_a_second_read
from tests.remote.test_ranges import NEW, OLD, Ranged
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.faulty_sources import Ftp
from tests.subscribe.test_renames import KILL

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731
SOON = "0.001"  # with 0, nothing is read a second time
MANUAL = Path(__file__).parents[2] / "docs/mirrors.md"


@pytest.fixture
def inbox(tmp_path):
    return tmp_path / "in"


def send(box, name, data=b"data", marker=None):
    """Always with the same times."""
    os.utime(put(box, name, data), (1.7e9, 1.7e9))
    if marker:
        os.utime(put(box, marker, b""), (1.7e9 + 120,) * 2)
    box.chmod(0o777)


def once(*programs):
    for program in programs:
        program.run("once")


@only("sftp")
def test_the_recipe_of_the_manual(source, local, inbox):
    source.root.chmod(0o777)
    here = {
        "amqp://feed@localhost/": local.url,
        "xs_feed": local.exchange,
        "sftp://ops@partner.example.org": source.url,
        " /outgoing": f" {source.path}/outgoing",
        " /collected": f" {source.path}/collected",
        " /data/partner": f" {inbox}",
        "drop_box on": "drop_box 0.001",
    }
    made = {}
    for kind, text in re.findall(r"sarra/(\w+)/box.conf\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        text = re.sub("|".join(map(re.escape, here)), lambda found: here[found[0]], text)
        made[kind] = Program(kind, "box", source.config_lines, text)
    for program in made.values():
        program.run("setup")
    for data in (b"once", b"more"):
        send(source.root / "outgoing", "a.csv", data, "a.csv.done")
        once(made["poll"], made["subscribe"], made["subscribe"])
        assert (tree(source.root / "outgoing"), tree(inbox)["a.csv"]) == ({}, data)
    moved = tree(source.root / "collected")
    assert (moved["a.csv"], sorted(moved.values())) == (b"once", [b"", b"", b"more", b"once"])
    assert f"moved on the server to {source.path}/collected/a.csv" in made["subscribe"].run("why", "a.csv").stdout


@only("file")
@pytest.mark.parametrize("is_seen_gone", [False, True])
def test_a_file_that_is_sent_again_as_it_was_is_collected_again(source, local, inbox, is_seen_gone):
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0")
    poll = poller(source, local, "settle 0", "drop_box 1d" if is_seen_gone else "drop_box 0.001")
    for data in (b"once", b"more"):
        send(source.root, "f", data)
        once(poll, fetch, fetch, *[poll] * is_seen_gone)
        assert (tree(source.root), tree(inbox)["f"]) == ({}, data)
    assert sorted(tree(inbox).values()) == [b"more", b"once"]
    assert {line["state"] for line in poll.json("why", "f")} == {"announced"}


@only("file")
@pytest.mark.parametrize("lines", [["delete on"], ["delete on", "mirror on"], ["move_source_to ../collected"]])
def test_each_file_that_is_sent_under_one_name_is_kept_and_processed_once(source, local, inbox, tmp_path, lines):
    steps = f"""steps: [{{name: read, run: 'sh -c "cat $0 >> {tmp_path}/read"'}}]"""
    work = Program("work", "read", steps, suffix=".yaml")
    fetch = subscriber(source, local, inbox, *lines, "delete_after 0", "work read")
    poll, sent = poller(source, local, "settle 0", "drop_box 1d"), [b"1", b"2", b"3", b"4"]
    for data in sent:
        put(source.root, "a.csv", data, age=1e6 - int(data))
        once(poll, fetch, fetch, *[work] * (data in b"14"))
    assert (tree(source.root), sorted(tree(inbox).values())) == ({}, sent)
    assert sorted((tmp_path / "read").read_text()) == list("1234")
    assert "now kept as" in fetch.run("why", "a.csv").stdout


@pytest.mark.parametrize(
    ("source", "line"),
    [*product(["file", "sftp", "ftp"], ["delete on", "move_source_to ../collected"]), ("http", "delete on")],
    indirect=["source"],
)
def test_a_correction_of_the_same_size_and_time_is_not_taken_away_unfetched(source, local, inbox, tmp_path, line):
    source.root.chmod(0o777)
    steps = f"""steps: [{{name: read, run: 'sh -c "cat $0 >> {tmp_path}/read"'}}]"""
    work, box = Program("work", "read", steps, suffix=".yaml"), source.root / "box"
    fetch = subscriber(source, local, inbox, line, "suppress_duplicates 1h", "work read")
    send(box, "f", b"1")
    once(poller(source, local, "settle 0", "recursive on"), fetch, work)
    send(box, "f", b"2")
    for _ in range(3):
        fetch.run("once", "-delete_after", SOON)
    once(work)
    assert (tree(box), sorted(tree(inbox).values())) == ({}, [b"1", b"2"])
    assert (tmp_path / "read").read_text() == "12"
    assert "replaced by another of the same size and time" in fetch.run("why", "f").stdout
    assert (fetch.status()["troubles"], fetch.status()["backlog"]) == ([], 0)


@only("file")
@pytest.mark.parametrize("then", [b"1", b"2"])
def test_a_download_from_before_a_crash_is_compared_too(source, local, inbox, tmp_path, then):
    fetch, kill = subscriber(source, local, inbox, "delete on"), KILL.format("commit.sync_path").encode()
    send(source.root, "f", b"1")
    once(poller(source, local, "settle 0"))
    fetch.run("once", "-plugin", put(tmp_path, "kill.py", kill), expect=-9)
    send(source.root, "f", then)
    for _ in range(4):
        fetch.run("once", "-delete_after", SOON)
    assert (tree(source.root), sorted(tree(inbox).values())) == ({}, sorted({b"1", then}))


@only("file")
@pytest.mark.parametrize("method", ["md5", "sha512"])
@pytest.mark.parametrize(("then", "left"), [(b"1", {}), (b"2", {"f": b"2"})])
def test_a_file_that_no_longer_has_its_announced_checksum_stays(source, announce, local, inbox, method, then, left):
    fetch = subscriber(source, local, inbox, "delete on")
    send(source.root, "f", b"1")
    announce("f", size=1, checksum=Checksum(method, hashlib.new(method, b"1").hexdigest()))
    once(fetch)
    send(source.root, "f", then)
    fetch.run("once", "-delete_after", SOON)
    assert (tree(source.root), tree(inbox), fetch.status()["backlog"]) == (left, {"f": b"1"}, 0)


def test_only_a_buckets_tag_saves_the_second_read():
    tagged = Entry("f", size=4, mtime=1.7e9, tag="1")
    assert [needs_a_second_read(f"{scheme}://h/f", tagged, 2e9, 300) for scheme in ("s3", "https")] == [False, True]


def test_an_object_is_deleted(s3, local, inbox):
    fetch = subscriber(s3, local, inbox, "delete on", "delete_after 0.001")
    s3.put("f", b"data")
    once(poller(s3, local, "settle 0"), fetch, fetch)
    assert (s3.contents(), tree(inbox), fetch.status()["backlog"]) == ({}, {"f": b"data"}, 0)


@only("file")
@pytest.mark.parametrize(
    ("size", "age", "second", "then", "reads"),
    [(4, 60, 7, SOON, 2), (4, 60, 7, "0", 1), (BIG, 60, 7, SOON, 1), (BIG, 60, 0, SOON, 2), (BIG, 3600, 7, SOON, 2)],
)
def test_only_a_big_file_that_has_just_been_dated_is_spared_the_second_read(
    announce, local, inbox, size, age, second, then, reads
):
    dated, asked = time.strftime(f"213 %Y%m%d%H%M{second:02}", time.gmtime(time.time() - age)), []
    verbs = {"RETR": lambda session, _: asked.append("read") or session.send(bytes(size)), "MDTM": dated}
    with Ftp(DELE="250 gone", SIZE=f"213 {size}", **verbs) as server:
        fetch = subscriber(None, local, inbox, "delete on", "delete_after 30m")
        announce(path="/f", base_url=server.url)
        fetch.run("once")
        fetch.run("once", "-delete_after", then)
    assert (len(asked), fetch.status()["backlog"]) == (reads, 0)


class Box:
    """An FTP server's directory, in which something happens during each of the first reads of `/f`."""

    at_the_first_delete = None

    def __init__(self, *during):
        self.files, self.during = {"/f": (b"first", "20231114221320"), "/f.done": (b"", "20231114221520")}, [*during]
        self.server = Ftp(RETR=self.read, SIZE=self.fact(len, 0), MDTM=self.fact(str, 1), DELE=self.delete)

    def fact(self, show, which):
        return lambda session, path: session.say(
            f"213 {show(self.files[path][which])}" if path in self.files else "550 No such file"
        )

    def read(self, session, path):
        data, event = self.files[path][0], self.during.pop(0) if self.during else {}
        if isinstance(event, str):
            return session.refuse(event)
        if isinstance(event, dict):
            self.files |= event
        return session.send(data[:event] if isinstance(event, int) else data)

    def delete(self, session, path):
        del self.files[path]
        answer, self.at_the_first_delete = self.at_the_first_delete, None
        return answer(session, path) if answer else session.say("250 gone")

    def announce(self, announce):
        listed = Listed(
            5, size_exact=True, mtime=1.7e9, precision=1, zone_known=True, whole=True, marker="${name}.done"
        )
        announce(path="/f", base_url=self.server.url, listed=listed)


CORRECTION = {"/f": (b"later", "20231114221320")}


@only("file")
@pytest.mark.parametrize("during", [[CORRECTION], [{}, CORRECTION | {"/f.done": (b"", "20231114221620")}]])
def test_a_marker_does_not_let_a_correction_go_unfetched(announce, local, inbox, during):
    box, fetch = Box(*during), subscriber(None, local, inbox, "delete on")
    with box.server, fetch.foreground():
        box.announce(announce)
        fetch.wait(lambda: not box.files)
    assert sorted(tree(inbox).values()) == [b"first", b"later"]


@only("file")
def test_a_file_that_takes_the_name_during_the_second_read_stays(announce, local, inbox):
    box, fetch = Box({}, {"/f": (b"other", "20231114221321")}), subscriber(None, local, inbox, "delete on")
    with box.server:
        box.announce(announce)
        for _ in range(3):
            fetch.run("once", expect=None)
    assert box.files["/f"][0] == b"other"


@only("file")
@pytest.mark.parametrize("lines", [[], ["accept_size_wrong on"]])
@pytest.mark.parametrize(
    ("fault", "words"),
    [("550 Permission denied", "Permission denied"), ("550 No such file", "No such file"), (3, "cut short")],
)
def test_a_second_read_that_fails_is_named_and_changes_nothing(announce, local, inbox, lines, fault, words):
    box, fetch = Box({}, *[fault] * 100), subscriber(None, local, inbox, "delete on", f"delete_after {SOON}", *lines)
    with box.server, fetch.foreground():
        box.announce(announce)
        fetch.wait(lambda: "read once more" in str(fetch.status()["troubles"]))
        told = str(fetch.status()["troubles"])
    assert words in told and "accept_size_wrong" not in told
    assert (len(box.files), tree(inbox)) == (2, {"f": b"first"})


@only("file")
@pytest.mark.parametrize("wait", ["0", SOON])
def test_no_other_file_is_read_between_the_last_look_and_the_delete(announce, local, inbox, wait):
    box, names = Box(), [f"/{number}" for number in range(12)]
    box.files = dict.fromkeys(names, box.files["/f"])
    fetch = subscriber(None, local, inbox, "delete on", f"delete_after {wait}", "max_connections 1")
    with box.server, fetch.foreground():
        for name in names:
            announce(path=name, base_url=box.server.url)
        fetch.wait(lambda: not box.files)
    before = {command: last for last, command in pairwise(box.server.seen)}
    assert [before[f"DELE {name}"].split()[1] for name in names] == names


@only("file")
@pytest.mark.parametrize("wait", ["0", SOON])
def test_the_marker_of_the_next_file_stays(announce, local, inbox, wait):
    def send_the_next(session, _):
        box.files |= following
        session.say("250 gone")

    box, fetch = Box(), subscriber(None, local, inbox, "delete on", f"delete_after {wait}")
    following = {"/f": (b"the next", "20231114221600"), "/f.done": (b"", "20231114221601")}
    box.at_the_first_delete = send_the_next
    with box.server, fetch.foreground():
        box.announce(announce)
        fetch.wait(lambda: "deleted from the server (job" in fetch.run("why", "f", expect=None).stdout)
    assert box.files == following


@only("file")
def test_a_delete_that_is_broken_off_does_not_take_the_next_file(announce, local, inbox):
    def delete_and_hang_up(session, _):
        box.files["/f"] = b"the next", "20231114221321"
        session.say("421 going down")

    box, fetch = Box(), subscriber(None, local, inbox, "delete on")
    box.at_the_first_delete = delete_and_hang_up
    with box.server, fetch.foreground():
        box.announce(announce)
        fetch.wait(lambda: "left on the server" in fetch.run("why", "f", expect=None).stdout or "/f" not in box.files)
    assert box.files["/f"][0] == b"the next"


@only("file")
def test_a_correction_that_is_under_way_at_the_check_is_fetched_by_a_repeat(source, local, inbox):
    fetch = subscriber(source, local, inbox, "delete on", f"delete_after {SOON}")
    poll = poller(source, local, "settle 0", "done_file ${name}.done", "drop_box 0.001")
    send(source.root, "f", b"first", "f.done")
    once(poll)
    fetch.run("once", "-delete_after", "1h")
    put(source.root, "f", b"la", age=None)
    once(poll, fetch)
    send(source.root, "f", b"later", "f.done")
    once(poll, poll, fetch, fetch)
    assert (tree(source.root), sorted(tree(inbox).values())) == ({}, [b"first", b"later"])


@only("file")
def test_the_next_file_does_not_wait_for_a_marker_that_looks_like_the_last(source, local, inbox):
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0")
    poll = poller(source, local, "settle 0", "done_file ${name}.done", "drop_box 1d")
    for data in (b"first", b"and another"):
        send(source.root, "f", data, "f.done")
        once(poll, fetch, fetch)
        assert (tree(source.root), tree(inbox)["f"]) == ({}, data)


@only("sftp")
def test_a_move_that_fails_names_where_to(source, local, inbox):
    fetch = subscriber(source, local, inbox, "move_source_to ../taken", "delete_after 0")
    send(source.root / "box", "f"), put(source.root, "taken")
    once(poller(source, local, "settle 0", "recursive on", "reject .*/taken$", "accept .*"))
    said = "".join(fetch.run("once", expect=None).stderr for _ in range(2))
    assert f"it cannot be moved to {source.path}/taken/f" in said


@pytest.mark.parametrize(("then", "stored"), [(OLD, [OLD]), (NEW, [OLD, NEW])], ids=["same", "corrected"])
@only("file")
def test_a_second_read_that_comes_in_ranges(announce, local, inbox, then, stored):
    def version(exchange):
        return then if (inbox / "f").exists() else OLD, "tag", 1.7e9

    class Collected(Ranged):
        def serve(self, exchange):
            if exchange.command == "GET" and not exchange.headers["Range"]:  # no read ends before a range is asked for
                self.go.clear()
                self.expected = len(self.ranges) + 1
            return exchange.reply(204) if exchange.command == "DELETE" else super().serve(exchange)

    fetch = subscriber(None, local, inbox, "delete on", f"delete_after {SOON}")
    with Collected(version) as server, fetch.foreground():
        announce(path="/f", base_url=server.url)
        fetch.wait(lambda: any(method == "DELETE" for method, _, _ in server.seen))
    assert sorted(tree(inbox).values()) == sorted(stored)
    assert len(server.ranges) >= 2 * len(stored)


def test_a_fingerprint_of_ranges_is_that_of_the_file():
    with closing(Fingerprint("sha256")) as sink:
        sink.write(b"of a try that starts over")
        sink.begin(None, 0)
        sink.write_ahead(6, b"ghi")
        sink.write(b"abc")
        sink.write_ahead(3, b"def")
        sink.catch_up(6)
        sink.catch_up(9)
        sink.write(b"j")
    assert sink.digest() == hashlib.sha256(b"abcdefghij").hexdigest()


@only("file")
def test_a_stage_moves_no_collected_file_over_the_last_of_its_name(source, local, inbox, tmp_path):
    work = Program("work", "on", f"move_to: {tmp_path}/out", "steps: [{name: read, run: 'true'}]", suffix=".yaml")
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0", "work on")
    poll = poller(source, local, "settle 0", "drop_box 1d")
    for data in (b"first", b"second, cut short", b"second, cut short no more"):
        send(source.root, "a.csv", data)
        once(poll, fetch, fetch, work)
    moved = tree(tmp_path / "out")
    assert (moved.pop("a.csv"), list(moved.values())) == (data, [b"first"])


@only("file")
def test_a_marker_does_not_vouch_for_half_of_the_next_upload(source, local, inbox):
    fetch, poll = subscriber(source, local, inbox, "delete on"), poller(source, local, "done_file ${name}.done")
    send(source.root, "f", b"first", "f.done")
    once(poll)
    put(source.root, "f", b"sec", age=3600)
    assert "rewritten since its `done_file` came" in fetch.run("once", expect=1).stderr
    assert tree(inbox) == {}
    put(source.root, "f", b"second", age=3000), put(source.root, "f.done", b"", age=2000)
    once(poll)
    fetch.run("once", expect=None)  # the retry may go first
    once(fetch)
    assert (tree(inbox), tree(source.root), fetch.status()["troubles"]) == ({"f": b"second"}, {}, [])


@only("file")
@pytest.mark.parametrize(
    ("facts", "later", "is_missed"),
    [
        ({}, 0, False),
        ({"size": 7}, 0, True),
        ({}, 3600, True),
        ({"mtime": 1.7e9 - 20, "precision": 60}, 0, True),
        ({"mtime": 1.7e9 + 3600, "zone_known": False}, 0, True),
    ],
)
def test_a_version_that_an_earlier_announcement_brought_is_not_missed(
    source, announce, local, inbox, facts, later, is_missed
):
    def announce_version(version, published, **facts):
        listed = Listed(6, size_exact=True, mtime=1.7e9, precision=1, zone_known=True)._replace(**facts)
        announce("f", listed=listed, version=version * 16, published=published)

    fetch, now = subscriber(source, local, inbox, "delete on", "delete_after 0"), time.time()
    send(source.root, "f", b"second")
    announce_version("1", now - 600, size=5, mtime=1.7e9 - 600)
    once(fetch, fetch)
    assert (tree(source.root), tree(inbox)) == ({}, {"f": b"second"})
    announce_version("2", now + later, **facts)
    fetch.run("once", expect=int(is_missed))
    assert ("an earlier announcement brought it" in fetch.run("why", "f", expect=None).stdout) != is_missed


@only("file")
def test_the_start_of_a_file_is_replaced_by_the_whole(source, local, inbox):
    fetch, poll = subscriber(source, local, inbox, "delete on"), poller(source, local, "settle 0")
    for data in (b"half", b"half and half"):
        send(source.root, "f", data)
        once(poll, fetch)
    assert tree(inbox) == {"f": b"half and half"}


@only("file")
def test_a_file_that_stays_is_downloaded_once_and_a_late_reminder_is_no_failure(source, local, inbox):
    fetch, poll = subscriber(source, local, inbox, "delete on"), poller(source, local, "drop_box 0.001")
    send(source.root, "f")
    once(poll, fetch, poll, fetch)
    assert "again for those who lack it" in poll.run("why", "f").stdout
    fetch.run("once", "-delete_after", "0")
    send(source.root, "f")  # as for a pass that listed it just before it went
    once(poll)
    (source.root / "f").unlink()
    once(fetch)
    assert (fetch.status()["files_total"], fetch.status()["backlog"]) == (1, 0)


@only("file")
@pytest.mark.parametrize(
    ("lines", "marker", "is_left"),
    [
        (["done_file ${name}.done"], "a.nc.done", False),
        (["done_file ${stem}.done", r"accept .*\.nc$"], "a.done", False),
        (["done_file READY", r"accept .*\.nc$"], "READY", True),
        (["done_file ${stem}.idx"], "a.idx", True),
    ],
)
def test_a_marker_goes_along_unless_it_serves_the_directory_or_is_a_file_itself(
    source, local, inbox, lines, marker, is_left
):
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0", r"accept .*\.nc$")
    send(source.root, "a.nc", marker=marker)
    once(poller(source, local, *lines), fetch, fetch)
    assert list(tree(source.root)) == [marker] * is_left


@only("file")
def test_no_announcement_has_data_deleted_as_a_marker(source, announce, local, inbox):
    fetch = subscriber(source, local, inbox, "delete on", "delete_after 0")
    put(source.root, "large", bytes(100_000))
    put(source.root, "elsewhere")
    for name, marker in (("a", "large"), ("sub/b", "../elsewhere")):
        put(source.root, name)
        announce(name, listed=Listed(4, True, marker=marker))
    once(fetch, fetch)
    assert list(tree(source.root)) == ["elsewhere", "large"]


@only("file")
def test_a_marker_that_cannot_be_deleted_is_a_job_that_deletes_no_file(announce, local, inbox):
    deleted = []

    def delete(session, path):
        deleted.append(path)
        session.say("550 Permission denied" if path.endswith(".done") else "250 gone")

    verbs = {"RETR": lambda session, _: session.send(b"data"), "SIZE": "213 4", "MDTM": "213 20240102100000"}
    with Ftp(DELE=delete, **verbs) as server:
        fetch = subscriber(None, local, inbox, "delete on", "delete_after 0")
        announce(path="/f", base_url=server.url, listed=Listed(4, True, marker="${name}.done"))
        once(fetch, fetch, fetch)
    assert (deleted, fetch.status()["backlog"]) == (["/f", "/f.done"], 0), "the file is there again, as was its marker"


@only("file", "ftp")
@pytest.mark.parametrize("to", ["done/${YYYY}", "PATH/done/${YYYY}"])
def test_what_is_moved_aside_within_the_box_is_not_collected_again(source, local, inbox, to):
    fetch = subscriber(source, local, inbox, f"move_source_to {to.replace('PATH', source.path)}", "delete_after 0")
    poll = poller(source, local, "settle 0", "chmod 0")
    send(source.root, "f")
    years = {time.gmtime().tm_year}
    once(poll, fetch, fetch, poll, fetch, fetch)
    assert list(tree(source.root)) in [[f"done/{year}/f"] for year in {*years, time.gmtime().tm_year}]
    assert list(tree(inbox)) == ["f"]


@pytest.mark.parametrize(
    ("kind", "lines", "advice"),
    [
        ("poll", "destination file:/box\ndrop_box on\nannounce_deletions on", "remove `announce_deletions`"),
        ("subscribe", "move_source_to done\ndelete on", "remove `delete`"),
        ("subscribe", "keep 3", "as in 3d"),
        ("subscribe", "move_source_to ./", "name a directory"),
        ("subscribe", "move_source_to sftp://other.example/done", "on the file's own server"),
    ],
)
def test_settings_that_would_lose_files_are_refused(kind, lines, advice):
    assert advice in Program(kind, "box", "broker local:", lines).run("check", expect=2).stderr
