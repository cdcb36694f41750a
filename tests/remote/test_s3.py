from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pytest

from sr_poll import backoff
from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Missing, NotAListing, RemoteError, Unavailable
from sr_poll.remote.http.s3 import bucket_address
from tests.rig.faulty_sources import Web
from tests.rig.sites import Memory, fetched, names, write_credentials

PAGE = b"<ListBucketResult><IsTruncated>%s</IsTruncated>%s</ListBucketResult>"


def test_more_than_one_page_of_keys(s3, connect):
    keys = [f"{number:04}" for number in range(1050)]
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(s3.put, keys))
    assert names(connect(s3), s3.path) == keys


def test_a_rewrite_of_the_same_size_changes_the_tag(s3, connect):
    site, tags = connect(s3), set()
    for content in (b"one", b"two"):
        s3.put("a", content)
        (listed,) = site.list(s3.path).result().entries
        assert listed.stamp == site.stat(f"{s3.path}/a").result().stamp
        tags.add(listed.tag)
    assert len(tags) == 2


def test_anonymous_unless_told_otherwise(s3, connect, monkeypatch):
    s3.put("a", b"data")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.server.access_key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.server.secret_key)
    write_credentials(f"{s3.url} s3_endpoint={s3.server.endpoint}")
    site = connect(s3)
    assert fetched(site, f"{s3.path}/a") == b"data"
    assert "AccessDenied" in str(site.remove(f"{s3.path}/a").exception())
    write_credentials(f"{s3.url} s3_endpoint={s3.server.endpoint},s3_default_credentials")
    connect(s3.url + "/").remove(f"{s3.path}/a").result()
    assert isinstance(site.stat(f"{s3.path}/a").exception(), Missing)


def test_a_wrong_key_is_a_refused_login(s3, connect):
    write_credentials(s3.server.credentials_line.replace(s3.server.secret_key, "wrong"))
    error = connect(s3).list(s3.path).exception()
    assert isinstance(error, LoginRefused) and "SignatureDoesNotMatch" in str(error)


def test_the_bucket_itself_is_never_removed(s3, connect):
    assert type(connect(s3).remove("/").exception()) is RemoteError


def test_the_buckets_region_is_learned(connect):
    def answer(exchange):
        if "/eu-west-3/s3/" in exchange.headers["Authorization"]:
            exchange.reply(200, PAGE % (b"false", b"<CommonPrefixes><Prefix>a+b/</Prefix></CommonPrefixes>"))
        else:
            exchange.reply(400, x_amz_bucket_region="eu-west-3")

    with Web(answer) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url},s3_access_key=a,s3_secret_key=b")
        assert names(connect("s3://bucket"), "/") == names(connect("s3://bucket"), "/") == ["a+b"]
        assert len(server.seen) == 3


@pytest.mark.parametrize("body", [PAGE % (b"true", b""), b"<html>Sign in</html>", b"<ListBucketResult>"])
def test_what_is_not_a_whole_listing(connect, body):
    with Web(lambda exchange: exchange.reply(200, body)) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        assert isinstance(connect("s3://bucket").list("/").exception(), NotAListing)


def test_addresses_at_amazon():
    assert bucket_address(Endpoint("s3", "noaa"), "eu-west-3").url == "https://noaa.s3.eu-west-3.amazonaws.com"
    assert bucket_address(Endpoint("s3", "a.b"), "us-east-1").url == "https://s3.us-east-1.amazonaws.com/a.b"


@pytest.mark.parametrize(("flag", "token", "keys"), [(b"true", b"", 2), (b"True", b"same", 2), (b"", b"", 1000)])
def test_paging_that_ends_early_gives_what_was_listed(connect, flag, token, keys):
    rows = b"".join(b"<CommonPrefixes><Prefix>%d/</Prefix></CommonPrefixes>" % number for number in range(keys))
    body = PAGE % (flag, rows + b"<NextContinuationToken>%s</NextContinuationToken>" % token)
    with Web(lambda exchange: exchange.reply(200, body)) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        listing = connect("s3://bucket").list("/").result()
    assert listing.cut_short and len(listing.entries) == keys


def test_an_empty_page_with_more_to_come_proves_no_absence(connect):
    with Web(lambda exchange: exchange.reply(200, PAGE % (b"true", b""))) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        assert connect("s3://bucket").stat("/a/").result().kind == "dir"


@pytest.mark.parametrize(("status", "code"), [(500, b"InternalError"), (503, b"SlowDown"), (400, b"RequestTimeout")])
def test_an_outage_of_the_store(connect, status, code):
    with Web(lambda exchange: exchange.reply(status, b"<Error><Code>%s</Code></Error>" % code)) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        assert type(connect("s3://bucket").fetch("/a", Memory()).exception()) is Unavailable


def rows(*keys):
    facts = b"<Size>1</Size><LastModified>2024-01-02T03:04:05Z</LastModified>"
    return b"".join(
        b"<CommonPrefixes><Prefix>%s</Prefix></CommonPrefixes>" % key
        if key.endswith(b"/")
        else b"<Contents><Key>%s</Key>%s</Contents>" % (key, facts)
        for key in keys
    )


def hang_up(exchange):
    exchange.reply(200, b"<List", Content_Length=99)
    exchange.close_connection = True


@pytest.mark.parametrize("fail", [lambda exchange: exchange.reply(500), lambda exchange: exchange.reply(503), hang_up])
def test_a_failed_page_is_asked_for_again_and_the_others_are_not(connect, monkeypatch, fail):
    def answer(exchange):
        if "continuation-token=2" not in exchange.path:
            exchange.reply(200, PAGE % (b"true", rows(b"a") + b"<NextContinuationToken>2</NextContinuationToken>"))
        elif len(server.seen) <= failures + 1:
            fail(exchange)
        else:
            exchange.reply(200, PAGE % (b"false", rows(b"b")))

    monkeypatch.setattr(backoff, "RECONNECT", backoff.Backoff(0.01, 0.02))
    with Web(answer) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        failures = 2
        assert names(connect("s3://bucket"), "/") == ["a", "b"] and len(server.seen) == 4
        failures = 999
        assert isinstance(connect("s3://bucket").list("/").exception(), RemoteError)


@pytest.mark.parametrize("names_the_next", [True, False])
def test_a_store_that_pages_only_by_marker(connect, names_the_next):
    keys = [b"a b", b"b/", b"c+d", b"d", b"e/"]

    def answer(exchange):
        marker = parse_qs(urlsplit(exchange.path).query).get("marker", [""])[0].encode()
        left = [key for key in keys if key > marker or (key == marker and key.endswith(b"/") and not names_the_next)]
        following = b"<NextMarker>%s</NextMarker>" % left[:2][-1] if names_the_next else b""
        exchange.reply(200, PAGE % (b"true" if left[2:] else b"false", rows(*left[:2]) + following))

    with Web(answer) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url}")
        listing = connect("s3://bucket").list("/").result()
    assert sorted(entry.name for entry in listing.entries) == ["a b", "b", "c+d", "d", "e"] and not listing.cut_short


def test_a_requester_pays_only_if_told_to(connect):
    def answer(exchange):
        signed = all(name in exchange.headers["Authorization"] for name in ("request-payer", "security-token"))
        exchange.reply(200 if signed and exchange.headers["x-amz-request-payer"] == "requester" else 403, b"data")

    with Web(answer) as server:
        write_credentials(line := f"s3://a:b@bucket s3_endpoint={server.url},s3_session_token=c")
        assert "403" in str(connect("s3://bucket").fetch("/a", Memory()).exception())
        write_credentials(f"{line},s3_requester_pays")
        assert fetched(connect("s3://bucket/"), "/a") == b"data"


def test_a_key_never_leads_to_another_bucket(connect):
    with Web(lambda exchange: exchange.reply(200, b"data")) as server:
        write_credentials(f"s3://a:b@bucket s3_endpoint={server.url}")
        assert type(connect("s3://bucket").fetch("/../other/a", Memory()).exception()) is RemoteError
        assert not server.seen
