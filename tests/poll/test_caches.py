"""Caches that answer by themselves although we say `no-cache`."""

import os
import time
from email.utils import formatdate
from urllib.request import ProxyHandler, build_opener

import pytest

from sr_poll.model import DAY, HOUR, MINUTE
from tests.rig.commands import Program, put, subscriber, tree
from tests.rig.faulty_sources import Web
from tests.rig.source_servers import Nginx, Squid


def poller_of(url, local, *lines):
    posting = [f"broker {local.url}", f"exchange {local.exchange}", "settle 0"]
    return Program("poll", "feed", *posting, f"destination {url}/", "directory /", *lines)


@pytest.mark.parametrize("gap", [2 * MINUTE, 433, HOUR, 6 * HOUR])
@pytest.mark.parametrize("was_known", [False, True])
def test_an_old_copy_of_the_same_size_is_not_taken_for_the_file(local, tmp_path, gap, was_known):
    names = ["a.grib2", "b.grib2"]
    with Nginx() as server, Squid(server, insists_on="grib2$") as squid:
        url, fetch = f"http://127.0.0.1:{squid.front_port}", subscriber(None, local, tmp_path / "in")
        poll = poller_of(url, local)
        for name in names:
            put(server.root, name, b"old", age=gap + 20)
            build_opener(ProxyHandler({})).open(f"{url}/{name}").read()
        if was_known:
            poll.run("once"), fetch.run("once")
        for name in names:
            put(server.root, name, b"new", age=20)
        time.sleep(1.1)  # for an `Age`
        poll.run("once")
        assert "perhaps a cache's copy" in fetch.run("once", expect=1).stderr
        assert tree(tmp_path / "in") == dict.fromkeys(names * was_known, b"old")
        squid.stop(), squid.start()
        fetch.run("once")
    assert tree(tmp_path / "in") == dict.fromkeys(names, b"new")


@pytest.mark.parametrize("gap", [2 * HOUR, 3 * DAY + 433])
def test_a_withdrawn_copy_is_not_taken_for_the_version_that_was_put_back(local, tmp_path, gap):
    with Nginx() as server, Squid(server, insists_on="grib2$") as squid:
        fetch, poll = subscriber(None, local, tmp_path / "in"), poller_of(f"http://127.0.0.1:{squid.front_port}", local)
        written = put(server.root, "a.grib2", b"bad", age=600).stat().st_mtime
        poll.run("once"), fetch.run("once")
        os.utime(put(server.root, "a.grib2", b"old"), (written - gap,) * 2)
        time.sleep(2.1)  # an `Age` is in whole seconds
        poll.run("once")
        assert "perhaps a cache's copy" in fetch.run("once", expect=1).stderr
        squid.stop(), squid.start()
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.grib2": b"old"}


class Cache(Web):
    """All that it says is `age` old. Its listing shows times in a zone that is `zone` ahead."""

    def __init__(self, age, zone=0):
        self.files, self.age, self.zone = {}, age, zone
        super().__init__(self.respond)

    def respond(self, exchange):
        if (mtime := self.files.get(exchange.path[1:])) is not None:
            return exchange.reply(body=b"data", Last_Modified=formatdate(mtime, usegmt=True), Age=self.age)
        inside = {
            "".join(name.removeprefix(exchange.path[1:]).partition("/")[:2]): time.gmtime(mtime + self.zone)
            for name, mtime in self.files.items()
            if name.startswith(exchange.path[1:])
        }
        rows = "".join(
            f'<a href="{name}">{name}</a>  {time.strftime("%d-%b-%Y %H:%M", at)}  4\n' for name, at in inside.items()
        )
        page = f"<title>Index of {exchange.path}</title><pre>{rows}</pre>"
        return exchange.reply(body=page.encode(), Content_Type="text/html", Age=self.age)


@pytest.mark.parametrize("zone", [-5 * HOUR, 0, 9 * HOUR])
@pytest.mark.parametrize(("written", "age"), [(30, 20), (3 * DAY, DAY)])
def test_a_right_copy_arrives_in_any_zone(local, tmp_path, zone, written, age):
    with Cache(age, zone) as cache:
        cache.files["a"], fetch = time.time() - written, subscriber(None, local, tmp_path / "in")
        poller_of(cache.url, local).run("once")
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a": b"data"}


@pytest.mark.parametrize("name", ["b", "sub/b"])
def test_a_listing_from_before_a_file_came_does_not_delete_it(local, tmp_path, name):
    with Cache(age=0) as cache:
        fetch, poll = subscriber(None, local, tmp_path / "in"), poller_of(cache.url, local, "announce_deletions on")

        def after_three_passes():
            for _ in range(3):
                poll.run("once")
            fetch.run("once")
            return set(tree(tmp_path / "in"))

        cache.files = {"a": time.time() - 2 * DAY, name: time.time() - HOUR}
        assert after_three_passes() == {"a", "b"}
        del cache.files[name]
        cache.age = DAY
        assert after_three_passes() == {"a", "b"}
        cache.age = 1
        assert after_three_passes() == {"a"}


@pytest.mark.parametrize("age", [0, 30, HOUR])
def test_the_log_and_why_tell_of_an_old_listing(local, age):
    with Cache(age) as cache:
        cache.files["a"], poll = time.time() - DAY, poller_of(cache.url, local)
        assert ("a cache gave its listing of /" in poll.run("once").stderr) == (age == HOUR)
        for name in ("b", "/b"):
            assert ("a cache gave its listing of /" in poll.run("why", name, expect=None).stdout) == bool(age)
