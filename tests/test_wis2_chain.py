"""WIS2 over MQTT, S3 and a site behind a token, from the poll command to the subscriber's directory."""

import base64
import hashlib
import json

import pytest

from tests.rig.commands import Program, put, tree
from tests.rig.sites import write_credentials
from tests.rig.sources import Nginx, Source

SUBJECT = "a/wis2/xx-centre/data/core/weather/synop"
NAMES = ["a.bufr", "deep/b c#é.bufr", *(f"many/{number}.bufr" for number in range(10))]


@pytest.fixture
def site(source_server, home):
    return Source("http", source_server("http"))


def set_up(kind, name, *lines):
    made = Program(kind, name, *lines)
    made.run("setup")
    return made


class Wis2:
    """The programs of a centre, a cache and a user. Topics start with a word of the test's own."""

    def __init__(self, mqtt):
        self.mqtt, self.broker = mqtt, f"broker {mqtt.url}"

    def topic(self, level):
        return f"{self.mqtt.exchange}{level}/{SUBJECT}"

    def posting(self, level):
        return f"post_format wis2\npost_topic {self.topic(level)}"

    def centre(self, site):
        where = f"destination {site.url}{site.path}/"
        return Program("poll", "centre", self.broker, self.posting("origin"), "metadata_id urn:wmo:md:xx:synop", where)

    def reader(self, kind, name, level, directory, *lines):
        queue = [f"queue_name {self.mqtt.queue}.{name}", f"topic_prefix {self.mqtt.exchange}{level}/a/wis2"]
        topic = "subtopic +/data/core/#"
        return set_up(kind, name, self.broker, *queue, topic, "mirror on", "strip 2", f"directory {directory}", *lines)

    def cache(self, name, shelf):
        onward = [self.posting("cache"), f"post_base_url {shelf.url}{shelf.path}/"]
        return self.reader("sarra", name, "origin", shelf.root, *onward)

    def tap(self, level):
        return self.mqtt.tap(self.topic(level))


def fill(site):
    for name in NAMES:
        put(site.root, name, name.encode() * 50)


def test_a_centres_new_and_changed_files_reach_a_user(site, mqtt, tmp_path):
    wis2 = Wis2(mqtt)
    fill(site)
    user, centre, tap = wis2.reader("subscribe", "user", "origin", tmp_path), wis2.centre(site), wis2.tap("origin")
    for _ in range(2):
        centre.run("once")
        user.run("once")
        assert tree(tmp_path) == tree(site.root)
        put(site.root, "a.bufr", b"corrected", age=7200)
    relations = [link["rel"] for message in tap.wait(len(NAMES) + 1) for link in json.loads(message.body)["links"]]
    assert relations == ["canonical"] * len(NAMES) + ["update"]


def test_a_file_that_two_caches_offer_is_fetched_once(site, source_server, mqtt, tmp_path):
    wis2 = Wis2(mqtt)
    fill(site)
    shelves = [Source("http", source_server("http")) for _ in range(2)]
    caches = [wis2.cache(f"cache{number}", shelf) for number, shelf in enumerate(shelves)]
    # Neither the local copy nor its checksum may be what spares the second download.
    user = wis2.reader("subscribe", "user", "cache", tmp_path, "overwrite on")
    origin, cached = wis2.tap("origin"), wis2.tap("cache")
    for each in (wis2.centre(site), *caches, user):
        each.run("once")

    assert tree(tmp_path) == tree(site.root)
    fetched = [sum(f"GET {shelf.path}/" in line for line in site.requests()) for shelf in shelves]
    assert fetched == [len(NAMES), 0]
    first = {p["data_id"]: p["pubtime"] for p in properties(origin.wait(len(NAMES)))}
    for relayed in properties(cached.wait(2 * len(NAMES))):
        data = (site.root / relayed["data_id"].partition("/synop/")[2]).read_bytes()
        digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
        assert relayed["integrity"] == {"method": "sha512", "value": digest}
        assert relayed["pubtime"] == first[relayed["data_id"]]


def properties(messages):
    return [json.loads(message.body)["properties"] for message in messages]


def test_a_spoilt_copy_is_refused_and_the_next_cache_serves(site, source_server, mqtt, tmp_path):
    wis2 = Wis2(mqtt)
    put(site.root, "a.bufr", b"right")
    shelves = [Source("http", source_server("http")) for _ in range(2)]
    bad, good = (wis2.cache(f"cache{number}", shelf) for number, shelf in enumerate(shelves))
    user = wis2.reader("subscribe", "user", "cache", tmp_path)
    wis2.centre(site).run("once")
    bad.run("once")
    put(shelves[0].root, "a.bufr", b"wrong")
    assert "checksum is not the announced one" in user.run("once", expect=1).stderr
    assert tree(tmp_path) == {}
    good.run("once")
    user.run("once", expect=None)
    assert tree(tmp_path) == {"a.bufr": b"right"}
    user.run("once")  # the retry from the first cache has ended too


def chain(directory, destination, *lines):
    """Returns a function that polls and downloads, and gives the log."""
    fetch = set_up("subscribe", "fetch", "broker local:", "mirror on", f"directory {directory}")
    feed = Program("poll", "feed", "broker local:", f"destination {destination}", "loglevel debug", *lines)
    return lambda expect=0: feed.run("once", expect=expect).stderr + fetch.run("once", "--debug").stderr


def test_s3_is_polled_and_a_change_of_the_same_size_is_seen(s3, local, tmp_path):
    files = {name: name.encode() for name in NAMES}
    for name, data in files.items():
        s3.put(name, data)
    tap, run = local.tap(exchange="xs_local"), chain(tmp_path, s3.url + s3.path)
    for _ in range(2):
        run()
        assert tree(f"{tmp_path}{s3.path}") == files
        files["a.bufr"] = b"A.BUFR"
        s3.put("a.bufr", files["a.bufr"])
    run()  # written again with the same content, so with a new time and the old ETag
    assert len(tap.drain()) == len(NAMES) + 1


def test_a_public_bucket_is_announced_by_its_web_address(s3, local, tmp_path):
    s3.put("deep/a b.bufr", b"data")
    address = f"{s3.server.endpoint}/{s3.server.bucket}/"
    tap = local.tap(exchange="xs_local")
    chain(tmp_path, s3.url + s3.path, f"post_base_url {address}")()
    assert [message.body.split()[1].decode() for message in tap.drain()] == [address]
    assert tree(f"{tmp_path}{s3.path}") == {"deep/a b.bufr": b"data"}


def test_a_site_behind_a_token_serves_poller_and_subscriber(local, tmp_path):
    token = tmp_path / "token"
    with Nginx(extra='if ($http_authorization != "Bearer t0ken-right") { return 401; }') as server:
        fill(server)
        write_credentials(f"{server.url} bearer_token=file:{token}")
        token.write_text("t0ken-stale")
        tap, run = local.tap(exchange="xs_local"), chain(tmp_path / "in", server.url)
        refused = run(expect=1)
        assert "401" in refused
        token.write_text("t0ken-right")
        log = run()
        assert tree(tmp_path / "in") == tree(server.root)
    assert "t0ken" not in f"{refused}{log}{tap.drain()}"
