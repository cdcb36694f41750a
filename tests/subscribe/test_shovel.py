"""sr_shovel and sr_winnow, as a user runs them."""

import hashlib
import json
import os
import random
import signal
import time

import pytest

from sr_poll import wire
from sr_poll.config.load import load
from sr_poll.config.settings import Settings
from sr_poll.errors import ConfigError
from sr_poll.identity import identity_of
from sr_poll.model import DAY, Announcement, Checksum, Listed, Message
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.task import State, Task
from sr_poll.subscribe.winnow import MOST_CONTENTS, Winnow
from sr_poll.system.pidfile import Pidfile
from sr_poll.system.places import config_root
from tests.rig.commands import Program, put, run, tree
from tests.rig.processes import free_port

A, B = "https://a.example.org/", "sftp://b.example.org/"


def digest(text, method="sha512"):
    return Checksum(method, hashlib.new(method, text.encode()).hexdigest())


def file(path, base_url=A, content=None, **facts):
    known = {"checksum": digest(content), "size": len(content)} if content else {}
    return Announcement(base_url, path, **{"published": time.time(), **known, **facts})


class Relay(Program):
    """Between a broker that the test publishes on and one that it taps."""

    def __init__(self, kind, near, far, *lines, form="v02"):
        self._broker, onward = near.connect(), f"{far.exchange}_onward"
        self._broker.declare_exchange(near.exchange)
        settings = Settings(post_exchange=near.exchange, post_format=form, post_topic_prefix=f"{form}.post")
        self._encoder, self.tap = wire.Encoder(settings, "upstream"), far.tap(exchange=onward)
        reading = [f"broker {near.url}", f"exchange {near.exchange}", f"queue_name {near.queue}"]
        posting = [f"post_broker {far.url}", f"post_exchange {onward}"]
        super().__init__(kind, "r", *reading, f"topic_prefix {form}.post", *posting, *lines)
        self.run("setup")

    def send(self, *files):
        messages = [each if isinstance(each, Message) else self._encoder.encode(each) for each in files]
        self._broker.publish(messages).result()

    def passed(self, count):
        return list(map(wire.decode, self.tap.wait(count)))

    def urls(self):
        return [wire.decode(message).url for message in self.tap.drain()]


@pytest.mark.parametrize(
    ("near", "came", "far", "goes"),
    [("amqp", "v02", "mqtt", "v03"), ("mqtt", "v03", "local", "v02"), ("local", "v03", "amqp", "v03")],
)
def test_a_shovel_changes_broker_and_format_and_nothing_else(request, near, came, far, goes):
    near, far = map(request.getfixturevalue, (near, far))
    shovel = Relay("shovel", near, far, f"post_topic_prefix {goes}.post", "header via=us", "reject .*tmp", form=came)
    own = {"headers": {"unheard_of": "kept", "source": "them", "to_clusters": "far"}, "mtime": 1e9, "mode": 0o640}
    files = [
        file(f"/d{n % 3}/é {n % 4}", (A, B)[n % 2], str(n), published=1e9 + 7e8 * (n % 2), **own) for n in range(99)
    ]
    files += [
        file("/d0/new", content="x", operation="rename", other_path="/d0/é 0", topic=f"{came}.post.by.hand", **own),
        file("/d0/new", operation="remove", headers=own["headers"]),
    ]
    shovel.send(file("/x.tmp"), *files)
    shovel.run("once")

    found = shovel.passed(len(files))
    assert found[-2].topic == f"{goes}.post.by.hand"
    assert {message.body.startswith(b"{") for message in shovel.tap.messages} == {goes == "v03"}
    headers = own["headers"] | {"via": "us"}
    assert [each._replace(topic=None, version=None, published=round(each.published)) for each in found] == [
        each._replace(topic=None, headers=headers, published=pytest.approx(each.published, abs=1)) for each in files
    ]
    assert [line["state"] for line in shovel.json("why", "x.tmp")] == ["rejected"]
    assert [line["state"] for line in shovel.json("why", f"{A}d0/new")][:2] == ["passed on", "announced"]


def test_a_message_with_no_checksum_keeps_its_time_and_its_nested_fields(local):
    shovel = Relay("shovel", local, local, form="v03")
    body = {"pubTime": "20270101T000000", "baseUrl": A, "relPath": "a", "mtime": "20260101T000000", "box": {"n": [1]}}
    shovel.send(Message(local.exchange, "v03.post", json.dumps(body).encode()))
    shovel.run("once")
    (found,) = shovel.passed(1)
    assert (found.mtime, found.headers["box"], found.checksum.method) == (1767225600, {"n": [1]}, "cod")


def test_another_base_url_leaves_the_path_and_the_name_to_store_it_under(local):
    shovel = Relay("shovel", local, local, "subtopic #", "dialect sr3", f"post_baseUrl {B}")
    shovel.send(file("/d/a", rename="b"))
    shovel.run("once")
    assert [(each.url, each.rename) for each in shovel.passed(1)] == [(f"{B}d/a", "b")]


def test_a_wis2_notification_keeps_its_id_links_and_topic_and_goes_once(mqtt, local):
    topic = f"origin/a/wis2/{mqtt.exchange}/data"
    lines = [f"subtopic {topic}/#", "post_broker local:", "outlet json", "post_format wis2"]
    shovel = Program("shovel", "r", f"broker {mqtt.url}", *lines)
    shovel.run("setup")
    links = [{"href": f"{A}a.bufr", "rel": "canonical", "security": {"default": {}}}, {"href": A, "rel": "via"}]
    properties = {"data_id": "x/a", "pubtime": "2027-01-01T00:00:00Z", "datetime": None, "global-cache": "de", "x": 1}
    feature = {"id": "1", "type": "Feature", "geometry": None, "properties": properties, "links": links, "by": "them"}
    copies = [feature, feature | {"id": "2", "links": [{"href": f"{B}a.bufr", "rel": "canonical"}]}]
    mqtt.connect().publish([Message("", f"{topic}/synop", json.dumps(each).encode()) for each in copies]).result()
    (found,) = map(json.loads, shovel.run("once").stdout.splitlines())
    del found["properties"]["sr_poll_listed"], found["conformsTo"]
    assert found == feature
    assert load("shovel", "r").settings.topic_copy


def test_what_waits_for_the_next_broker_leaves_by_priority(local):
    shovel = Relay("shovel", local, local, "priority 9", "accept .*warning.*", "priority 4", "accept .*")
    shovel.send(file("/a"), file("/b"), file("/warning"), file("/c"))
    shovel.run("once", "--post_broker", f"amqp://nobody@127.0.0.1:{free_port()}/", "--timeout", "1", expect=1)
    assert shovel.status()["health"] != "ok"
    assert shovel.json("why", "warning")[-1]["state"] == "waiting"
    shovel.run("once")
    assert [(each.path, each.priority) for each in shovel.passed(4)][:2] == [("/warning", 9), ("/a", 4)]


def test_a_winnow_remembers_across_restarts_and_says_which_won(local):
    winnow = Relay("winnow", local, local)
    winnow.send(file("/x", A, "one"), file("/y", B, size=5), file("/x", B, "one"))
    winnow.run("once")
    winnow.send(file("/y", A, size=5), file("/x", B, "two"), file("/z", A, "one"))
    winnow.run("once")
    assert winnow.urls() == [f"{A}x", f"{B}y", f"{B}x", f"{A}z"]
    (answer,) = winnow.json("why", f"{A}y")
    assert answer["state"] == "skipped"
    assert f"a duplicate of {B}y, which came" in answer["text"]
    assert f"a duplicate of {B}y" in run("sr", "why", f"{A}y").stdout


def test_a_copy_goes_if_a_callback_has_kept_the_first_back_and_it_sees_no_duplicate(local, tmp_path):
    put(
        config_root(),
        "plugins/picky.py",
        f"""
from sarracenia.flowcb import FlowCB
class Picky(FlowCB):
    def after_work(self, worklist):
        for message in worklist.ok:
            print(message["baseUrl"], file=open("{tmp_path}/seen", "a"))
        if worklist.ok[0]["baseUrl"] == "{A}":
            worklist.rejected, worklist.ok = worklist.ok, []
""".encode(),
    )
    winnow = Relay("winnow", local, local, "callback picky")
    winnow.send(file("/x", A, "one"), file("/x", B, "one"), file("/x", "ftp://c.example.org/", "one"))
    winnow.run("once")
    assert winnow.urls() == [f"{B}x"]
    assert (tmp_path / "seen").read_text().split() == [A, B]


def test_instances_pass_on_one_copy_of_each_and_lose_none_to_kills(amqp):
    winnow = Relay("winnow", amqp, amqp, "instances 3", "exchange_split off", "prefetch 10")
    wanted = set()
    for batch in range(3):
        winnow.run("start")
        names = [f"/d/{batch}-{n}" for n in range(300)]
        winnow.send(*(file(name, base, name) for name in names for base in (A, B, "ftp://c.example.org/")))
        wanted.update(names)
        winnow.tap.wait(len(wanted) - 290)
        os.kill(Pidfile(winnow.state).pid(), signal.SIGKILL)
        winnow.wait(lambda: Pidfile(winnow.state).pid() is None)
    winnow.run("start")
    winnow.wait(lambda: {wire.decode(each).path for each in list(winnow.tap.messages)} == wanted)
    winnow.run("stop")
    winnow.run("once")
    assert len(set(winnow.urls())) == len(wanted)  # a kill may repeat the winner, but lets no other copy by


def test_sr_sets_up_and_tells_a_chain_in_its_order(tmp_path):
    put(tmp_path, "a.txt")
    Program("poll", "p", "broker local:", "exchange xa", f"destination file:{tmp_path}")
    Program("winnow", "w", "broker local:", "exchange xa", "post_exchange xb")
    Program("shovel", "s", "broker local:", "exchange xb", "post_exchange xc")
    run("sr", "setup")
    run("sr", "once", "s", "w", "p")
    stops = [line.split()[1] for line in run("sr", "why", "a.txt").stdout.splitlines() if "=>" in line]
    assert list(dict.fromkeys(stops)) == ["poll/p:", "winnow/w:", "shovel/s:"]


class Judge:
    def __init__(self, tmp_path, **settings):
        self.database = Database(tmp_path / "state.db")
        self._winnow = Winnow(Settings(suppress_duplicates=100, **settings), Receipts(self.database))

    def passes(self, announcement, now=0):
        announcement = announcement._replace(published=announcement.published if announcement.published < 1e6 else now)
        task = Task(Message("", "", b""), now, announcement=announcement, state=State.PASSED_ON)
        task.source, task.version = identity_of(announcement), announcement.version or os.urandom(8).hex()
        self._winnow.skip_duplicates([task], now, remember=True)
        return task.state is State.PASSED_ON


@pytest.fixture
def judge(tmp_path):
    made = []
    yield lambda **settings: made.append(Judge(tmp_path, **settings)) or made[-1]
    for each in made:
        each.database.close()


def x(base_url, content=None, **facts):
    return file("/x", base_url, content, **facts)


REMOVE, MD5 = {"operation": "remove"}, {"checksum": digest("1", "md5")}
AWAY = {"operation": "rename", "other_path": "/x"}
STORIES = {
    "a source that lags": ([x(A, "1"), x(A, "2"), x(B, "1"), x(B, "2")], "++--"),
    "back to what it was": ([x(A, "1"), x(A, "2"), x(A, "1"), x(B, "1"), x(B, "2"), x(B, "1")], "+++---"),
    "only touched": ([x(A, "1", mtime=1), x(A, "1", mtime=2)], "+-"),
    "removed and made again": ([x(A, "1"), x(A, **REMOVE), x(A, "1"), x(A, **REMOVE), x(B, **REMOVE)], "++++-"),
    "each source's removal, once": ([x(A, "1"), x(B, **REMOVE), x(A, **REMOVE), x(A, **REMOVE)], "+++-"),
    "a removal that lags": ([x(A, **REMOVE), x(A, "1"), x(B, **REMOVE)], "++-"),
    "renamed and made again": ([x(A, "1"), file("/y", A, "1", **AWAY), x(A, "1"), file("/y", B, "1", **AWAY)], "+++-"),
    "by size": ([x(A, size=1, mtime=1), x(B, size=1, mtime=5), x(B, size=2, mtime=6)], "+-+"),
    "rewritten at one size": ([x(A, size=1, mtime=1), x(B, size=1), x(A, size=1, mtime=2)], "+-+"),
    "the same, with no time": ([x(A, size=1), x(A, size=1, listed=Listed(rewritten=True), version="1" * 16)], "++"),
    "two pollers of one server": ([x(A, size=1, mtime=1), x(A, size=1, mtime=1)], "+-"),
    "checksums of two kinds": ([x(A, "1"), x(B, size=1, **MD5), x("ftp://c/", size=1)], "+--"),
    "sent again after a crash": ([x(A, "1", version="1" * 16), x(A, "2"), x(A, "1", version="1" * 16)], "++-"),
    "replayed": ([x(A, "1"), x(A, "1", replay="missing"), x(A, "1", replay="k")], "+++"),
    "another path": ([x(A, "1"), file("/d/x", B, "1")], "++"),
}


@pytest.mark.parametrize("name", STORIES)
def test_what_is_a_duplicate(judge, name):
    files, wanted = STORIES[name]
    passes = judge().passes
    assert "".join("-+"[passes(each)] for each in files) == wanted


@pytest.mark.parametrize(
    ("basis", "wanted"), [("name", "+-++"), ("data", "+--+"), ("name_only", "+-+-"), ("path_only", "+++-")]
)
def test_the_basis(judge, basis, wanted):
    passes = judge(suppress_duplicates_basis=basis).passes
    files = [x(A, "1"), file("/d/x", B, "1"), file("/y", B, "1"), x(B, "2")]
    assert "".join("-+"[passes(each)] for each in files) == wanted


def test_a_checksum_may_hold_any_text(judge):
    passes, odd = judge(suppress_duplicates_basis="data").passes, Checksum("arbitrary", "\ud800")
    assert [passes(x(base_url, checksum=odd)) for base_url in (A, B)] == [True, False]


def test_it_forgets_in_time_but_not_for_a_wait_in_its_own_queue(judge):
    made = judge()
    assert made.passes(x(A, "1"), now=1000)
    assert not made.passes(x(B, "1", published=1050), now=1000 + DAY)
    assert made.passes(x(B, "1"), now=1101)
    for n in range(2 * MOST_CONTENTS):
        made.passes(x(A, str(n)), now=1200)
    ((text,),) = made.database.query("SELECT version FROM versions")
    assert len(json.loads(text)) == MOST_CONTENTS
    Receipts(made.database).forget_versions(1301)
    assert not made.database.query("SELECT 1 FROM versions")


@pytest.mark.parametrize("has_checksums", [True, False])
def test_however_sources_interleave_each_change_goes_once_and_in_order(judge, has_checksums):
    passes, chance = judge().passes, random.Random(1)
    for story in range(60):
        changes = ["1"]
        for _ in range(8):
            changes.append(chance.choice([each for each in ("1", "2", "33", "") if each != changes[-1]]))
        left, passed = {base: list(enumerate(changes)) for base in (A, B, "ftp://c/")}, []
        while left := {base: rest for base, rest in left.items() if rest}:
            number, content = left[base := chance.choice(list(left))].pop(0)
            facts = {"content": content} if has_checksums else {"size": len(content), "mtime": number + 1}
            goes_on = passes(file(f"/{story}", base, **(facts if content else REMOVE)))
            if goes_on and (content or passed[-1] != number):  # each source's removal goes, while it is the latest
                passed.append(number)
        assert passed == list(range(len(changes))), changes


NEAR, FAR = "broker amqp://u@127.0.0.1/\n", "post_broker amqp://u@127.0.0.2/\n"


def conf(home, text, place="sarra/shovel"):
    put(home, f".config/{place}/t.conf", (NEAR + text).encode())
    return load("winnow" if "winnow" in place else "shovel", "t")


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("exchange xa", "where to pass messages on is missing"),
        ("exchange xa\npost_exchange xa", "for ever"),
        (f"exchange xa\n{FAR}download on", "t.conf:4: sr_shovel downloads nothing"),
        (f"exchange xa\n{FAR}no_download false", "downloads nothing"),
        (f"exchange xa\n{FAR}topic_prefix v02.report", "reports are not passed on"),
        (f"exchange xa\n{FAR}post_format wis2", "WIS2 needs a topic"),
        (FAR, "the exchange to read is missing"),
    ],
)
def test_a_config_that_cannot_work_is_refused(home, text, refusal):
    with pytest.raises(ConfigError, match=refusal):
        conf(home, text)


@pytest.mark.parametrize(
    ("place", "text", "wanted", "notice"),
    [
        ("sarra/shovel", f"exchange xa\n{FAR}no_download", ("xa", "v02", 0), "no_download has no bearing"),
        ("sarra/shovel", "exchange xa\npost_exchange xa\nptp v03.post", ("xa", "v03", 0), ""),
        ("sarra/shovel", "exchange xa\nplugin msg_log", (None, "v02", 0), "nothing is announced"),
        ("sarra/winnow", "exchange xa\npost_exchange xb\ninstances 2", ("xb", "v02", 1200), "exchange_split on"),
        (
            "sarra/cpump",
            f"exchange xa\n{FAR}post_exchange xb\ncaching 120\nsleep 1",
            ("xb", "v02", 120),
            "sleep has no",
        ),
        ("sr3/cpump", f"{FAR}post_exchange xb\nnodupe_ttl 2m\nlogReject on", ("xb", "v03", 120), ""),
        ("sr3/winnow", f"{FAR}post_exchangeSuffix out\ndownload off", ("xs_u_out", "v03", 300), "download has no"),
    ],
)
def test_sarracenias_configs(home, place, text, wanted, notice):
    config = conf(home, text, place)
    settings = config.settings
    assert (
        settings.post_exchange if config.relays else None,
        settings.post_format,
        settings.suppress_duplicates,
    ) == wanted
    assert [notice in each for each in config.notices] == [True] * bool(notice)


def test_sr_knows_a_config_of_cpump(home):
    conf(home, f"exchange xa\n{FAR}", "sarra/cpump")
    for word in ("t", "cpump/t", "shovel/t", home / ".config/sarra/cpump/t.conf"):
        assert json.loads(run("sr", "check", word, "--json").stdout)["program"] == "shovel"
    assert "t" in run("sr_shovel", "list").stdout.split()


def test_a_removal_by_one_source_does_not_hide_that_its_file_never_came(local, tmp_path):
    winnow = Relay("winnow", local, local)
    north, south = (f"file:{tmp_path}/{name}" for name in ("north", "south"))
    lines = f"broker {local.url}", f"exchange {local.exchange}_onward", f"base_dir {tmp_path}", "accept_unmatch on"
    fetch = Program("subscribe", "fetch", *lines, f"directory {tmp_path}/in")
    fetch.run("setup")
    put(tmp_path / "north", "came", b"1")
    put(tmp_path / "south", "lost", b"2")
    winnow.send(file("/came", north, "1"), file("/lost", north, "2"), file("/lost", south, "2"))
    winnow.send(*(file(path, north, operation="remove") for path in ("/came", "/lost")))
    winnow.run("once")
    fetch.run("once", expect=1)
    fetch.run("retry")
    fetch.run("once", expect=1)
    (job,) = fetch.json("jobs", "--status", "pending")
    assert job["file"].endswith("north/lost") and not tree(tmp_path / "in")
    winnow.send(file("/lost", south, "2", replay="missing", version="1" * 16))
    winnow.run("once")
    fetch.run("once", expect=None)
    assert tree(tmp_path / "in") == {"lost": b"2"}
