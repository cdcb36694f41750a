"""What is stored is what was announced, or something that the source shows to be newer."""

import os
import time
from email.utils import formatdate

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sr_poll.listing.sizes import read_size
from sr_poll.model import DAY, HOUR, MINUTE, SECOND, Announcement, Entry, Listed
from sr_poll.subscribe.download import agreement
from sr_poll.subscribe.download.agreement import Age, Fetched
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.faulty_sources import Web
from tests.rig.sources import Apache, Source

only = lambda *kinds: pytest.mark.parametrize("source", kinds, indirect=True)  # noqa: E731

THEN = (time.time() - 3 * DAY) // MINUTE * MINUTE
DATA = bytes(range(250)) * 200
PAGE = b"<!DOCTYPE html>\n<html><body>Too many requests</body></html>"


class Partner(Web):
    """Its index tells the truth about `name`, with `size` as shown. A GET of the file gets `instead`, if set."""

    def __init__(self, name="a.grib2", size="50000"):
        self.name, self.size, self.data, self.mtime, self.instead = name, size, DATA, THEN, None
        self.errs_to_head = not size
        super().__init__(self.respond)

    def respond(self, exchange):
        if exchange.path == "/":
            facts = f"{time.strftime('%d-%b-%Y %H:%M', time.gmtime(self.mtime))}  {self.size}" if self.size else ""
            row = f'<a href="{self.name}">{self.name}</a>  {facts}\n'
            return exchange.reply(body=f"<title>Index of /</title><pre>{row}</pre>".encode(), Content_Type="text/html")
        if self.instead and (exchange.command == "GET" or self.errs_to_head):
            body, headers = self.instead
            return exchange.reply(body=body, **headers)
        return exchange.reply(body=self.data, Last_Modified=formatdate(self.mtime, usegmt=True))


@pytest.fixture
def chain(local, tmp_path):
    def make(partner, *lines, form="v02"):
        lines = subscriber(None, local, tmp_path / "in", "topic_prefix " + form + ".post", *lines)
        posting = [f"broker {local.url}", f"exchange {local.exchange}", f"post_format {form}", "settle 0"]
        return Program("poll", "feed", *posting, f"destination {partner.url}/", "directory /"), lines

    return make


ERRORS = {
    "a page": (PAGE, {"Content_Type": "text/html"}),
    "nothing": (b"", {}),
    "plain words": (b"too many requests", {"Content_Type": "text/plain"}),
    "JSON with a later time": (b'{"error": 429}', {"Last_Modified": formatdate(THEN + DAY, usegmt=True)}),
    "long JSON with a later time": (
        b'{"a": "%s"}' % bytes(5000).hex().encode(),
        {"Last_Modified": formatdate(THEN + DAY)},
    ),
    "a long page with a later time": (PAGE * 300, {"Last_Modified": formatdate(THEN + DAY, usegmt=True)}),
}


@pytest.mark.parametrize(("size", "form"), [("50000", "v02"), ("49K", "v03")])
def test_an_error_with_status_200_is_a_failed_try(chain, tmp_path, size, form):
    with Partner(size=size) as partner:
        poll, fetch = chain(partner, form=form)
        poll.run("once")
        for error, partner.instead in ERRORS.items():
            fetch.run("once", expect=1)
            assert not tree(tmp_path / "in"), error
        assert "were announced" in fetch.json("why", "a.grib2")[0]["text"]
        assert "a.grib2" in fetch.status()["troubles"][0]["text"]
        partner.instead = None
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.grib2": DATA}
    assert not fetch.status()["troubles"]


@pytest.mark.parametrize("size", ["1K", "-"])
def test_a_few_words_that_answer_the_poller_too_are_not_the_file(chain, tmp_path, size):
    with Partner(size=size) as partner:
        partner.data, partner.errs_to_head = DATA[:1009], True
        poll, fetch = chain(partner)
        poll.run("once")
        fetch.run("once")
        partner.name, partner.mtime, partner.instead = "b.grib2", THEN + 7 * MINUTE, ERRORS["plain words"]
        poll.run("once")
        fetch.run("once", expect=1)
        assert set(tree(tmp_path / "in")) == {"a.grib2"}
        partner.instead = None
        fetch.run("once")
    assert tree(tmp_path / "in") == dict.fromkeys(("a.grib2", "b.grib2"), DATA[:1009])


@pytest.mark.parametrize("shown", ["4K", ""])
@pytest.mark.parametrize("words", [b"slow down", b"Veuillez patienter"])
def test_a_few_words_do_not_replace_a_file_that_might_have_been_a_folder(chain, tmp_path, shown, words):
    with Partner("CYUL_0600", shown) as partner:
        partner.data, partner.errs_to_head = DATA[:3756], True
        poll, fetch = chain(partner)
        for partner.instead in (None, (words, {}), (words, {}), None):
            poll.run("once", expect=None)
            fetch.run("once")
            assert tree(tmp_path / "in") == {"CYUL_0600": partner.data}
        partner.data, partner.mtime = DATA[1:3757], THEN + 7 * MINUTE
        poll.run("once")
        fetch.run("once")
    assert tree(tmp_path / "in") == {"CYUL_0600": partner.data}


@pytest.mark.parametrize(
    ("name", "shown", "size", "error"),
    [
        ("a.txt", "1M", 1_400_000, (b"busy", {})),
        ("a.txt", "1.0M", 1 << 20, (b"busy", {"Last_Modified": formatdate(THEN - DAY - 100, usegmt=True)})),
        ("a.grib2", "1K", 1009, (b"busy", {})),
        ("a.json", "1K", 1009, (b'{"error": 429}', {})),
        ("a.csv", "-", 1009, (b"Sorry: too many requests", {})),
        ("a.grib2", "-", 1009, (b"", {})),
        ("a.grib2", "-", 1009, (b"Service unavailable", {"Last_Modified": formatdate(THEN + DAY + 100, usegmt=True)})),
    ],
)
def test_a_few_words_are_not_the_file_on_a_server_that_has_only_ever_said_them(
    chain, tmp_path, name, shown, size, error
):
    with Partner(name, shown) as partner:
        partner.data, partner.errs_to_head, partner.instead = (DATA * 28)[:size], True, error
        poll, fetch = chain(partner)
        poll.run("once")
        fetch.run("once", expect=1)
        assert not tree(tmp_path / "in")
        partner.instead = None
        fetch.run("once")
    assert tree(tmp_path / "in") == {name: partner.data}


@pytest.mark.parametrize(("shown", "dated"), [("1K", False), ("1M", True)])
def test_a_short_file_arrives_though_its_size_is_rounded_up(chain, tmp_path, shown, dated):
    with Partner("a.txt", shown) as partner:
        partner.data, partner.errs_to_head = b"NIL=", True
        partner.instead = None if dated else (partner.data, {})
        poll, fetch = chain(partner)
        poll.run("once")
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.txt": b"NIL="}


def test_a_short_reply_of_another_time_is_doubted_where_the_index_has_no_sizes():
    busy = download(Listed(mtime=THEN, precision=MINUTE), 17, THEN + DAY + 100)
    assert agreement.disagreement(busy)
    assert not agreement.is_borne_out(busy, Entry("f", mtime=THEN, precision=MINUTE))
    assert agreement.is_borne_out(busy, Entry("f", mtime=THEN + DAY + 60, precision=MINUTE))


@only("ftp")
def test_a_mirror_that_has_half_of_a_rewrite_is_waited_for(source, source_server, local, tmp_path):
    mirror = Source("http", source_server("http"))
    fetch = subscriber(None, local, tmp_path / "in")
    poll = poller(source, local, f"post_base_url {mirror.url}{mirror.path}/", f"post_base_dir {source.path}")
    for data, copied, age, status in [(DATA, DATA, DAY, 0), (DATA * 2, DATA[:20000], HOUR, 1)]:
        put(source.root, "b.nc", data, age)
        put(mirror.root, "b.nc", copied, age - 100)
        poll.run("once")
        fetch.run("once", expect=status)
        assert tree(tmp_path / "in") == {"b.nc": DATA}
    put(mirror.root, "b.nc", DATA * 2, 100)
    fetch.run("once")
    assert tree(tmp_path / "in") == {"b.nc": DATA * 2}


@pytest.mark.parametrize(("name", "stored"), [("a.grib2", False), ("CYUL_0600", False), ("report.html", True)])
def test_where_nothing_is_known_a_page_needs_the_name_of_one(chain, tmp_path, name, stored):
    with Partner(name, size="") as partner:
        partner.instead = PAGE.replace(b"Too many requests", b"Welcome"), {"Content_Type": "text/html"}
        poll, fetch = chain(partner)
        poll.run("once")
        fetch.run("once", expect=int(not stored))
    assert tree(tmp_path / "in") == ({name: partner.instead[0]} if stored else {})


def test_accept_size_wrong_stores_what_comes(chain, tmp_path):
    with Partner() as partner:
        poll, fetch = chain(partner, "acceptSizeWrong True")
        poll.run("once")
        partner.instead = b"short", {}
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.grib2": b"short"}


def test_a_cache_that_will_not_revalidate_cannot_pass_off_its_old_copy(chain, tmp_path):
    with Partner() as partner:
        poll, fetch = chain(partner)
        poll.run("once")
        fetch.run("once")
        partner.instead = DATA, {"Last_Modified": formatdate(THEN, usegmt=True)}
        partner.data, partner.mtime = DATA[::-1], THEN + 7 * MINUTE
        poll.run("once")
        assert "older than the announced" in fetch.run("once", expect=1).stderr
        partner.instead = None
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.grib2": DATA[::-1]}


@only("sftp", "ftp", "http", "file")
def test_a_file_that_has_changed_since_its_announcement_arrives(source, local, tmp_path):
    fetch = subscriber(source, local, tmp_path / "in")
    for name in ("longer", "shorter", "tiny", "emptied", "shorter, with its time kept"):
        put(source.root, name, DATA)
    poller(source, local).run("once")
    put(source.root, "longer", DATA * 2, age=HOUR)
    put(source.root, "shorter", DATA[:9000], age=HOUR)
    put(source.root, "tiny", b"x", age=HOUR)
    put(source.root, "emptied", b"", age=HOUR)
    kept = (source.root / "shorter, with its time kept").stat().st_mtime
    os.utime(put(source.root, "shorter, with its time kept", DATA[:9000]), (kept, kept))
    fetch.run("once")
    assert tree(tmp_path / "in") == tree(source.root)


@only("sftp", "ftp", "http")
def test_sarracenias_wrong_sizes_still_arrive(source, announce, local, tmp_path):
    fetch = subscriber(source, local, tmp_path / "in")
    for name, size, announced in [("rounded", 50000, 50176), ("small", 17, 50000), ("large", 50000, 17), ("0", 9, 0)]:
        put(source.root, name, DATA[:size])
        announce(name, size=announced)
    fetch.run("once")
    assert tree(tmp_path / "in") == tree(source.root)


@only("http")
@pytest.mark.parametrize("error", ["a page", "nothing", "plain words"])
def test_an_error_is_no_file_under_sarracenias_announcement_either(announce, local, tmp_path, error):
    fetch = subscriber(None, local, tmp_path / "in")
    with Web(lambda exchange: exchange.reply(body=ERRORS[error][0], **ERRORS[error][1])) as server:
        for number in range(30):
            announce(path=f"{number}.grib2", base_url=server.url, size=50000)
        fetch.run("once", expect=1)
    assert not tree(tmp_path / "in")
    assert sum(path == "/" for _, path, _ in server.seen) < 15, "they share a listing"


def download(listed, size, mtime=None, tag=None, is_page=False):
    fetched = Entry("f", size=size, size_exact=True, mtime=mtime, tag=tag)
    return Fetched(Announcement("https://partner.example/", "f", listed=listed), fetched, is_page)


@seed(1)
@settings(max_examples=300, deadline=None, database=None)
@given(st.integers(1, 2**42), st.sampled_from([1000, 1024]), st.sampled_from([0, 1]), st.booleans())
def test_a_true_size_fits_however_it_was_rounded(size, base, decimals, upwards):
    power = max(1, next(power for power in range(4, -1, -1) if base**power <= size))
    steps = size / base**power * 10**decimals
    shown = (-(-steps // 1) if upwards else max(1, round(steps))) / 10**decimals
    stated, exact = read_size(f"{shown:.{decimals}f}{' KMGT'[power]}")
    assert not agreement.disagreement(download(Listed(stated, exact), size))


@pytest.mark.parametrize(
    ("listed", "off_by", "age"),
    [
        (Listed(mtime=THEN, precision=SECOND, zone_known=True, rewritten=True), -1, Age.OLDER),
        (Listed(mtime=THEN, precision=SECOND, zone_known=True), -40, Age.UNKNOWN),
        (Listed(mtime=THEN, precision=SECOND, zone_known=True), 1, Age.NEWER),
        (Listed(mtime=THEN, precision=MINUTE, zone_known=True, rewritten=True), 59, Age.SAME),
        (Listed(mtime=THEN, precision=MINUTE, zone_known=True, rewritten=True), -HOUR, Age.OLDER),
        (Listed(mtime=THEN, precision=MINUTE, rewritten=True), 30 - HOUR, Age.SAME),
        (Listed(mtime=THEN, precision=MINUTE, rewritten=True), -5 * MINUTE, Age.OLDER),
        (Listed(mtime=THEN, precision=MINUTE, rewritten=True), -DAY, Age.OLDER),
        (Listed(mtime=THEN, precision=DAY), 30 * HOUR, Age.SAME),
    ],
)
def test_age(listed, off_by, age):
    assert download(listed, 5, THEN + off_by).age is age


@pytest.mark.parametrize(
    ("name", "start", "media_type", "is_page"),
    [
        ("a.csv", b"\xef\xbb\xbf <!-- x -->\n<HTML lang=en>", "text/plain", True),
        ("a.xml", b'<?xml version="1.0"?>\n<!DOCTYPE html PUBLIC "">', None, True),
        ("a.xml", b'<?xml version="1.0"?><alert>', "text/html", False),
        ("a.csv", b"station,level\n", "text/html", False),
        ("a.csv", b"<div>Slow down</div>", "text/html", True),
        ("a.nc", b"Slow down", "text/html", True),
        ("a.nc", b"CDF\x01\x00", "text/html", False),
        ("a.HTM", b"<html>", "text/html", False),
    ],
)
def test_is_web_page(name, start, media_type, is_page):
    assert agreement.is_web_page(name, start, media_type) == is_page


def test_a_file_from_the_future_arrives_though_apache_dates_it_by_the_clock(local, tmp_path):
    with Apache() as server:
        fetch = subscriber(None, local, tmp_path / "in")
        poll = poller(server, local, "settle 1.2", "directory /")
        put(server.root, "old", age=DAY)
        poll.run("once")
        for number in range(3):
            put(server.root, f"early{number}", DATA, age=-(number + 3) * HOUR)
        poll.run("once")
        fetch.run("once")
        assert tree(tmp_path / "in") == tree(server.root)
