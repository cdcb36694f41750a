"""Which files a search finds, in states that are written here."""

import fnmatch
import time
import unicodedata

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sr_poll.identity import hashed
from sr_poll.model import DAY, printable, to_bytes
from sr_poll.operations import history
from sr_poll.operations.history import Search
from sr_poll.operations.status import Summary
from sr_poll.store.database import Database
from sr_poll.store.history import Event, History
from sr_poll.store.name_query import NameQuery
from sr_poll.store.record import Known, Record
from sr_poll.store.transfers import Transfers
from sr_poll.system import places

SERVER = "sftp://me@host.example"
PATHS = [
    "/m/north/obs.dat",
    "/m/south/obs.dat",
    "/m/south/obs.dat.md5",
    "/p/Prévision 1.TXT",
    unicodedata.normalize("NFD", "/p/été.txt"),
    "/p/天気図.png",
    "/p/ПОГОДА",
    "/odd/a[1]?*",
    "/odd/latin1-\udce9\n",
    "/odd/100%41_",
]


def feed(program, name):
    return Summary(program, name, "", None, "", [])


def tell(whose, events, logged=True):
    with Database(places.state_file(whose.program, whose.name)) as database:
        with database.transaction():
            History(database).add(events)
        if logged:
            Transfers(database).write()


def event(word, url, at=None, version="", **more):
    return Event(at or time.time(), word, hashed(to_bytes(url + version)), url, **more)


@pytest.fixture(params=["log", "spool", "record"])
def radar(request):
    radar = feed("poll", "radar")
    if request.param != "record":
        tell(radar, [event("announced", SERVER + path) for path in PATHS], request.param == "log")
        return radar
    with Database(places.state_file("poll", "radar")) as database:
        Record(database).set_origin(SERVER, False)
        for directory, _, name in (path.rpartition("/") for path in PATHS):
            Record(database).queue(directory, [Known(name, 1, True, 0, 1, None, 0)])
    return radar


def test_names_are_found_however_they_are_typed(radar):
    for query, expected in {
        "obs.dat": [0, 1],
        " obs.dat ": [0, 1],
        "OBS.DAT.md5": [2],
        "bs.d": [0, 1, 2],
        "obs*": [0, 1, 2],
        "*.dat": [0, 1],
        "?bs.[c-e]at": [0, 1],
        "obs.[!d]at": [],
        "/m/*/obs.dat": [0, 1],
        "north/obs.dat": [0],
        "south/": [1, 2],
        "south": [],
        "/nowhere/obs.dat": [],
        "sftp://HOST.example:22/m/north/obs.dat": [0],
        "sftp://me@host.example/m/south/": [1, 2],
        "sftp://host.example/m/*.md5": [2],
        "sftp://you@host.example/m/north/obs.dat": [],
        "sftp://other.example/m/north/obs.dat": [],
        "sftp://host.example/north/obs.dat": [],
        "ftp://host.example/m/north/obs.dat": [],
        unicodedata.normalize("NFD", "PRÉVISION"): [3],
        "Pr%C3%A9vision%201.TXT": [3],
        "été.txt": [4],
        "?t?.txt": [4],
        "気": [5],
        "погод": [6],
        "a[1]?*": [7],
        printable("latin1-\udce9\n"): [8],
        "100%41_": [9],
        "*": range(10),
        "": [],
        "/": [],
        "\\ud800\0": [],
        "[z-a]": [],
    }.items():
        found = {story.url for story in Search([radar]).find(query)}
        assert found == {SERVER + PATHS[number] for number in expected}, query


@seed(1)
@settings(max_examples=500, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["a", "b", ".", "*", "?", "[ab]", "[!a]"]), max_size=6),
    st.text("ab.", min_size=1, max_size=6),
)
def test_a_glob_fits_what_a_shell_would_take(parts, name):
    glob = "".join(parts)
    expected = fnmatch.fnmatchcase(name, glob) if set(glob) & set("*?[") else bool(glob) and glob in name
    assert NameQuery(glob, whole=False).places(f"ftp://ab.ab/ab/{name}\0\0/a/b/c\0")[:1] == (
        [0] if expected else [2] * fnmatch.fnmatchcase("c", glob)
    )


def test_many_stars_do_not_take_for_ever():
    assert not NameQuery("*a" * 40 + "b", whole=False).fits("/" + "a" * 250)


def test_pages_list_each_file_once_whichever_programs_know_it():
    east, west, fetch, now = feed("poll", "east"), feed("poll", "west"), feed("subscribe", "fetch"), time.time()
    urls = [f"ftp://host/{number:03}.nc" for number in range(90)]
    for poller, start in ((east, 0), (west, 1)):
        tell(poller, [event("announced", urls[n], now + n, to=f"http://cache/{n:03}.nc") for n in range(start, 80, 2)])
    stored = [event("stored", url, now + 100, to=f"/in/{url[-6:]}") for url in urls]
    tell(fetch, [each._replace(url=f"http://cache/{each.url[-6:]}") for each in stored[:80]] + stored[80:])
    search, listed = Search([fetch, east, west]), []
    for page in range(1, 7):
        listed += [story.url for story in search.find(".nc", page)]
        assert search.more == (page < 5)
    assert listed == urls[:80][::-1] + urls[80:][::-1]


def test_every_version_of_five_weeks_is_told_a_page_at_a_time(monkeypatch):
    monkeypatch.setattr(history, "VERSIONS", 20)
    radar, url, now = feed("poll", "radar"), "ftp://host/latest", time.time()
    for age in reversed(range(35)):
        tell(radar, [event("announced", url, now - age * DAY, str(age), size=age)])
    search = Search([radar])
    told = [version for page in (1, 2, 3) for story in search.find("latest", page) for version in story.versions]
    assert [(version.number, version.size) for version in told] == [(35 - age, age) for age in range(35)]
    assert search.story(url, version=told[25].id)[0].versions == told[20:]
