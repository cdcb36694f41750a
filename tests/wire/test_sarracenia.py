"""v02 and v03."""

import base64
import gzip
import hashlib
import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pika
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll import wire
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, Checksum, Message

TIME = 1709288100.25  # 2024-03-01 10:15:00.25
FILE = Announcement("ftp://bob@files:2121/", "/data/radar/a.txt", 5, published=TIME)
MD5 = Checksum("md5", hashlib.md5(b"hello").hexdigest())
FORMATS = pytest.mark.parametrize("form", ["v02", "v03"])


def encoder(form="v02", **options):
    return wire.Encoder(Settings(post_exchange="xs_bob", post_format=form, **options), "broker")


def v02(path="/a", base="ftp://h/", topic="v02.post", **headers):
    return Message("x", topic, f"20240301101500.25 {base} {path}".encode(), headers)


def v03(**fields):
    body = {"pubTime": "20240301T101500.25", "baseUrl": "http://h/", "relPath": "a"} | fields
    return Message("x", "v03", json.dumps(body).encode())


def names(file):
    return file.path, file.rename, file.fetch_path, file.fetch_query, file.other_path


def test_a_plain_v02_message():
    assert encoder().encode(FILE._replace(mtime=TIME)) == Message(
        "xs_bob",
        "v02.post.data.radar",
        b"20240301101500.250000 ftp://bob@files:2121/ /data/radar/a.txt",
        {"to_clusters": "broker", "parts": "1,5,1,0,0", "sum": "0,0"},
    )


def test_a_plain_v03_message():
    message = encoder("v03", sum="z,s", source="me", message_ttl=5, persistent=False).encode(FILE._replace(size=None))
    assert message[3:7] == ({}, "application/json", 5, False)
    assert json.loads(message.body) == {
        "pubTime": "20240301T101500.250000",
        "baseUrl": "ftp://bob@files:2121/",
        "relPath": "/data/radar/a.txt",
        "identity": {"method": "cod", "value": "sha512"},
        "size": 0,
        "to_clusters": "broker",
        "source": "me",
    }


def test_the_sum_setting():
    def sums(setting):
        return {encoder(sum=setting).encode(FILE).headers["sum"] for _ in range(3)}

    assert [sums(each) for each in ("z,d", "d", "s", "a,tag")] == [{"z,d"}, {"z,d"}, {"z,s"}, {"a,tag"}]
    assert sums("n") == {"n," + hashlib.md5(b"a.txt").hexdigest()}
    assert len(sums("0")) == 3


def test_mtime_goes_only_with_a_given_checksum_of_an_unchanged_file():
    file = FILE._replace(mtime=TIME, checksum=MD5)
    assert encoder().encode(file).headers["mtime"] == "20240301101500.250000"
    assert "mtime" not in encoder().encode(file._replace(changed=True)).headers


def test_headers_are_added_if_absent_and_removed_on_request():
    own = encoder(to="A,B", cluster="here", header=(("k", "new"), ("j", "new"), ("gone", None), ("parts", None)))
    sent = own.encode(FILE._replace(headers={"k": "own", "gone": "x", "n": {"a": 1.5}})).headers
    assert sent == {
        "to_clusters": "A,B",
        "from_cluster": "here",
        "k": "own",
        "j": "new",
        "n": '{"a": 1.5}',
        "sum": "0,0",
    }


def test_what_a_plugin_changes_is_what_is_sent():
    seen = encoder().complete(FILE._replace(path="/a b/%20\udce9"))
    headers = wire.v02_headers(seen) | {"site": "north"}
    assert "rename" not in headers
    del headers["to_clusters"]
    notice = wire.v02_notice(seen).replace("ftp:", "https:")
    sent = wire.decode(encoder().encode(wire.from_v02("my.topic", notice, headers)))
    assert (sent.topic, sent.headers, sent.url) == ("my.topic", {"site": "north"}, "https" + seen.url[3:])


@pytest.mark.parametrize(
    ("path", "topic"),
    [("f", "v02.post"), ("/p/d e#.x*/f", "v02.post.p.d%20e%23.x*"), ("/a..b//\udce9\n/f", "v02.post.a.b.%E9%0A")],
)
def test_topics(path, topic):
    assert encoder().encode(FILE._replace(path=path)).topic == topic
    assert encoder(post_topic="fixed.one").encode(FILE._replace(path=path)).topic == "fixed.one"


def test_a_long_topic_is_cut_between_characters():
    assert encoder().encode(FILE._replace(path="a" + "é" * 200 + "/f")).topic == "v02.post.a" + "é" * 122


def test_a_split_exchange_keeps_copies_of_a_file_together():
    def exchange(path):
        return encoder(post_exchange_split=3).encode(FILE._replace(path=path)).exchange

    assert {exchange(f"/f{number}") for number in range(30)} == {"xs_bob00", "xs_bob01", "xs_bob02"}
    assert len({exchange(f"/d{number}/f") for number in range(30)}) == 1


@pytest.mark.parametrize(
    ("base", "path", "sent", "extra"),
    [
        ("ftp://h/", "/é+?%", "/é+?%", {}),
        ("ftp://h/", "/a b#", "/a%20b%23", {"retrievePath": "/a b#", "rename": "/a b#"}),
        ("http://h/", "/a+b:c", "/a+b:c", {}),
        ("http://h/", "/é?", "/%C3%A9%3F", {"retrievePath": "/%C3%A9%3F", "rename": "/é?", "exactPath": ...}),
    ],
)
def test_the_forms_that_sarracenia_can_fetch(base, path, sent, extra):
    message = encoder().encode(Announcement(base, path))
    assert message.body.decode().split(" ")[2] == sent
    others = {name: value for name, value in message.headers.items() if name not in ("sum", "parts", "to_clusters")}
    assert others | ({"exactPath": ...} if "exactPath" in others else {}) == extra


PIECES = st.sampled_from([*"a/ #%?+é\n\r\udce9\u3000", "%20", "%23", "%E9", " 201 h u 1"])
NAMES = st.lists(PIECES, min_size=1, max_size=4).map("".join)
MAYBE = st.none() | NAMES


@FORMATS
@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from(["sftp://h/", "https://h/x/"]), NAMES, MAYBE, MAYBE, MAYBE, MAYBE, st.booleans())
def test_every_name_comes_back_exactly(form, base, path, rename, fetch_path, query, other, renamed_to_itself):
    file = Announcement(base, path, rename=path if renamed_to_itself else rename, fetch_path=fetch_path)
    file = file._replace(fetch_query=query, other_path=other, operation="link" if other else "file")
    message = encoder(form).encode(file)
    pika.BasicProperties(headers=message.headers).encode()
    assert names(wire.decode(message)) == names(file)
    assert names(wire.from_v02("t", wire.v02_notice(file), wire.v02_headers(file))) == names(file)
    assert wire.load_announcement(wire.dump_announcement(file).encode("ascii").decode()) == file


@pytest.mark.parametrize("path", ["/a b", "/a%20b", "/a\udce9"])
def test_what_a_foreign_relay_leaves_behind_is_ignored(path):
    headers = dict(encoder().encode(FILE._replace(path=path)).headers)
    headers.pop("rename", None)
    assert names(wire.decode(v02("/new/a%20b", "http://relay/", **headers))) == ("/new/a b", None, None, None, None)


@FORMATS
@pytest.mark.parametrize(
    "fields",
    [
        {"checksum": MD5, "mtime": TIME, "atime": 0, "mode": 0o640, "rename": "/b"},
        {"checksum": Checksum("sha512", hashlib.sha512().hexdigest()), "size": 0},
        {"checksum": MD5, "size": None},
        {"checksum": Checksum("cod", "md5"), "size": None},
        {"checksum": Checksum("arbitrary", "v,1")},
        {"checksum": MD5, "operation": "rename", "other_path": "/old"},
        {"checksum": MD5, "operation": "hardlink", "other_path": "/old"},
        {"operation": "link", "other_path": "../target", "size": None},
        {"operation": "directory", "size": None},
        {"operation": "remove", "size": None},
        {"operation": "remove_directory", "size": None},
    ],
)
def test_checksums_and_operations_come_back(form, fields):
    file = FILE._replace(topic="t.t", headers={"to_clusters": "x"}, **fields)
    assert wire.decode(encoder(form).encode(file)) == file
    assert wire.load_announcement(wire.dump_announcement(file)) == file


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (v02("/a%20b%23%41", sum="z,d"), {"path": "/a b#%41", "checksum": ("cod", "md5"), "published": TIME}),
        (v02(base="ftp://bob:p@ss@h/"), {"base_url": "ftp://bob@h/", "checksum": None}),
        (v02(parts="i,100,1,7,0", mtime="junk"), {"size": 7, "mtime": None}),
        (v02(sum="n,ab"), {"checksum": ("random", "ab")}),
        (v02(sum="R,00", newname="/b"), {"operation": "remove"}),
        (v02(k=b"\xff", d=Decimal(1), **{"x-delivery-count": 2}), {"headers": {"k": "\udcff", "d": "1"}}),
        (v03(relPath="a%20b", size="5"), {"path": "a%20b", "size": 5}),
        (v03(relPath="/a%20b", parts="1,5,1,0,0"), {"path": "/a b", "size": 5}),
        (v03(relPath="a%20b", to_clusters="x"), {"path": "a b"}),
        (v03(retPath="get%20it?id=1"), {"path": "a", "fetch_path": "get it", "fetch_query": "id=1"}),
        (v03(integrity={"method": "md5", "value": "XUFAKrxLKna5cZ2REBfFkg=="}), {"checksum": MD5}),
        (v03(identity={"method": "link", "value": ""}, link="t"), {"operation": "link", "other_path": "t"}),
        (v03(content={"encoding": "utf-8", "value": "é"}), {"content": "é".encode()}),
        (v03(content={"encoding": "other", "value": "x"}), {"content": None}),
        (v03()._replace(topic="v03.report"), {"topic": "v03.report"}),
        (v02()._replace(topic="v03.post", content_type="application/json"), {"path": "/a"}),
        (Message("x", "v03", b'["20240301T101500", "ftp://h", "a", {"sum": "0,7"}]'), {"checksum": ("random", "7")}),
    ],
)
def test_what_others_send(message, expected):
    found = wire.decode(message)
    assert {name: getattr(found, name) for name in expected} == expected


def zipped(content):
    return v03(content={"encoding": "gzip", "value": base64.b64encode(gzip.compress(content)).decode()})


def test_inline_content():
    assert wire.decode(zipped(b"hello")).content == b"hello"
    assert wire.decode(encoder("v03").encode(FILE._replace(content=b"\xff\0"))).content == b"\xff\0"
    with pytest.raises(BadMessage, match="16 MiB"):
        wire.decode(zipped(bytes(17 << 20)))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (Message("x", "t", b""), "neither JSON"),
        (Message("x", "t", b"soon ftp://h /a"), "not a time"),
        (Message("x", "t", b"[" * 100_000), "cannot be read"),
        (Message("x", "t", b"{}"), "no 'baseUrl'"),
        (Message("x", "t", bytes(5 << 20)), "larger than 4 MiB"),
        (v02(parts="i,100,3,7,0"), "partitioned"),
        (v02(sum="d,xyz"), "no md5 digest"),
        (v02(sum="a," + "x" * 2000), "longer than"),
        (v02(base="http:/x@h/"), "not a URL"),
        (v02(sum="L,00"), "other name"),
        (v02("/a\0b"), "NUL"),
        (v03(blocks={"size": 1}), "partitioned"),
        (v03(size=-1), "size"),
        (v03(relPath="\ud800"), "surrogates"),
        (v03(rename=["x"]), "wrong type"),
        (v03(fileOp={"chown": ""}), "fileOp"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_read(message, cause):
    with pytest.raises(BadMessage, match=cause):
        wire.decode(message)


def test_a_relayed_tag_that_is_not_utf_8_can_be_sent():
    assert encoder().encode(wire.decode(v02(sum=b"a,\xff"))).headers["sum"] == "a,%FF"


def test_headers_too_large_for_a_frame_fail_alone():
    with pytest.raises(BadMessage, match="larger than"):
        encoder().encode(FILE._replace(headers={"k": "x" * 200_000}))


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "md5", "a%20b", "L,", "gzip", "\udce9"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["method", "value", "encoding", "link", "remove"]), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = "pubTime baseUrl relPath identity size parts sum content fileOp rename retrievePath exactPath mode link other"


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2))
def test_any_fields_give_a_storable_announcement_or_a_bad_message(fields):
    for message in (v03(**fields), v02(**fields)):
        assert wire.decode(wire.report(message, 417, "bad", "x", "u", 0)) is None
        with suppress(BadMessage):
            text = wire.dump_announcement(wire.decode(message))
            assert wire.dump_announcement(wire.load_announcement(text)) == text


def test_a_v02_report():
    post = v02("/a%20b", "ftp://bob:hunter2@h/", "v02.post.d", sum="z,s", source="bob")
    sent = wire.report(post, 201, "Downloaded", "xs_me", "me", 0.5)
    assert (sent.exchange, sent.topic, sent.headers["message"]) == ("xs_me", "v02.report.d", "Downloaded")
    assert re.fullmatch(rb"20240301101500.250000 ftp://bob@h/ /a%20b 201 \S+ me 0.500000", sent.body)
    assert wire.decode(sent._replace(topic="v03.report.d")) is None
    assert wire.decode(Message("x", "v02.pulse.message", b"tick")) is None


def test_a_v03_report():
    sent = wire.report(v03(content={"encoding": "utf-8", "value": "x"}), 499, "ftp://u:hunter2@h failed", "x", "me", 1)
    body = json.loads(sent.body)
    assert (sent.topic, body["report"]["code"], body["report"]["message"]) == ("v03.report", 499, "ftp://u@h failed")
    assert "content" not in body


def test_times():
    assert wire.time_to_text(1709288159.9999999) == "20240301101600.000000"
    assert wire.text_to_time("20240301T101500.25000000000") == wire.text_to_time("20240301101500") + 0.25 == TIME
    with pytest.raises(ValueError, match="month"):
        wire.text_to_time("20241301101500")


def test_a_stored_message_comes_back_with_every_type_of_header():
    headers = {b"\xff": [b"\0", Decimal("1.5"), None], "t": {"bytes": datetime.now(UTC)}, "\udce9": 2**63, "f": 0.5}
    message = Message("x", "t", b"\n\xff\n", headers, "a/b", 5.0, False)
    assert wire.load_message(wire.dump_message(message)) == message
