import base64
import hashlib
import json
import uuid

import pytest

from sr_poll import wire
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, Checksum, Message

TOPIC = "origin/a/wis2/xx-centre/data/core/weather"
ENCODER = wire.Encoder(Settings(post_format="wis2", post_topic=TOPIC, metadata_id="urn:wmo:md:xx-centre:obs"), "h")
FILE = Announcement("https://data.example/pub/", "/obs/a b\udce9.bufr", 5, published=1709288100.25)
DIGEST = hashlib.sha3_256(b"hello").digest()


def written(**fields):
    return json.loads(ENCODER.encode(FILE._replace(**fields)).body)


def notification(href="https://cache.example/d/f.bufr", rel="canonical", **properties):
    feature = {
        "id": str(uuid.uuid4()),
        "version": "v04",
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": [6.1, 46.2]},
        "properties": {"pubtime": "2024-03-01T10:15:00.123456789Z", "data_id": "wis2/yy/f", **properties},
        "links": [{"rel": "via", "href": "https://elsewhere.example/"}, {"rel": rel, "href": href, "type": "a/b"}],
    }
    return Message("", "cache/a/wis2/yy/data", json.dumps(feature).encode())


def test_a_notification_has_what_the_standard_requires():
    feature = written()
    assert uuid.UUID(feature.pop("id")) != uuid.UUID(written()["id"])
    href = "https://data.example/pub/obs/a%20b%E9.bufr"
    assert feature == {
        "conformsTo": ["http://wis.wmo.int/spec/wnm/1/conf/core"],
        "type": "Feature",
        "geometry": None,
        "properties": {
            "pubtime": "2024-03-01T10:15:00.250000Z",
            "data_id": "wis2/xx-centre/data/core/weather/obs/a b%E9.bufr",
            "metadata_id": "urn:wmo:md:xx-centre:obs",
            "datetime": None,
        },
        "links": [{"href": href, "rel": "canonical", "type": "application/octet-stream", "length": 5}],
    }


@pytest.mark.parametrize(
    ("fields", "relation"), [({}, "canonical"), ({"changed": True}, "update"), ({"operation": "remove"}, "deletion")]
)
def test_the_one_link_says_what_happened(fields, relation):
    assert [link["rel"] for link in written(**fields)["links"]] == [relation]
    file = FILE._replace(**fields)
    read = wire.decode(ENCODER.encode(file))
    assert (read.url, read.changed, read.operation, read.topic) == (file.url, file.changed, file.operation, TOPIC)


def test_integrity_is_written_for_the_digests_that_wis2_allows():
    checksum = Checksum("sha3_256", DIGEST.hex())
    integrity = {"method": "sha3-256", "value": base64.b64encode(DIGEST).decode()}
    assert written(checksum=checksum)["properties"]["integrity"] == integrity
    assert wire.decode(notification(integrity=integrity)).checksum == checksum
    assert "integrity" not in written(checksum=Checksum("md5", "0" * 32))["properties"]


def test_content_is_inline_only_while_it_fits():
    assert written(content=b"hello")["properties"]["content"] == {"encoding": "utf-8", "value": "hello", "size": 5}
    assert "content" not in written(content=b"\xff" * 4000)["properties"]
    assert "content" not in written(content=b"\x01" * 4000)["properties"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"path": "x" * 5000}, "8192"),
        ({"base_url": "ftps://h/"}, "no ftps links"),
        ({"base_url": "ftp:/h/"}, "set post_base_url"),
        ({"operation": "directory"}, "no not"),
    ],
)
def test_what_wis2_cannot_carry(fields, cause):
    with pytest.raises(BadMessage, match=cause):
        written(**fields)


def test_copies_from_two_caches_are_one_notification_and_an_update_is_another():
    first, copy, update, later = (
        wire.decode(message).identifier
        for message in (
            notification(),
            notification("https://other.example/f.bufr", **{"global-cache": "other"}),
            notification(rel="update"),
            notification(pubtime="2024-03-01T10:16:00Z"),
        )
    )
    assert first == copy
    assert len({first, update, later}) == 3


def test_a_relay_keeps_what_describes_the_data():
    period = {"start_datetime": "2024-03-01T00:00:00Z", "end_datetime": "2024-03-01T06:00:00Z"}
    received = notification(metadata_id="theirs", wigos_station_identifier="0-1-2-3", **period)
    file = wire.load_announcement(wire.dump_announcement(wire.decode(received)))
    relayed = json.loads(ENCODER.encode(file._replace(base_url="https://relay.example/", topic=None)).body)
    original = json.loads(received.body)
    assert (relayed["properties"], relayed["geometry"]) == (original["properties"], original["geometry"])
    assert relayed["links"] == [{"href": "https://relay.example/d/f.bufr", "rel": "canonical", "type": "a/b"}]
    assert relayed["id"] != original["id"]


def test_a_link_to_an_api_is_named_by_its_data_id_and_loses_its_password():
    read = wire.decode(notification("https://u:hunter2@h/get/?id=a%20b", pubtime="2024-03-01T11:15:00+01:00"))
    assert (read.url, read.fetch_path, read.fetch_query) == ("https://u@h/get/f", "/get/", "id=a%20b")
    assert json.loads(ENCODER.encode(read).body)["properties"]["pubtime"] == "2024-03-01T10:15:00Z"


@pytest.mark.parametrize(
    "message",
    [notification(rel="item"), notification("/relative"), notification(pubtime="today"), notification(data_id=1)],
)
def test_a_broken_notification(message):
    with pytest.raises(BadMessage):
        wire.decode(message)


def test_a_report_never_goes_to_the_notifications_topic():
    assert wire.report(notification(), 201, "Downloaded", "x", "u", 0).topic == "v03.report.cache.a.wis2.yy.data"


@pytest.mark.parametrize(("text", "meaning"), [("false", False), ("False", False), ("off", False), ("true", True)])
def test_the_cache_header_is_a_boolean(text, meaning):
    encoder = wire.Encoder(Settings(post_format="wis2", post_topic=TOPIC, header=(("cache", text),)), "h")
    assert json.loads(encoder.encode(FILE).body)["properties"]["cache"] is meaning
    with pytest.raises(BadMessage, match="true or false"):
        written(headers={"cache": "perhaps"})
