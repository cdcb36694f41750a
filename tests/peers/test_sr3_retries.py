"""What sr3 had yet to try again when it was stopped is in no queue, and must still arrive."""

import json
import time

import pytest

from sr_poll.wire import time_to_text
from tests.rig.commands import put, run, tree
from tests.rig.pump import content


def posting_in_vain(pump, home, program, exchange, *lines):
    """The exchange is not there yet, so each of its announcements fails."""
    (home / f"peers/sr3-{program}-radar/.cache/sr3/{program}/radar").mkdir(parents=True)
    posting = "exchangeDeclare off", f"post_broker {pump.poster.url}", f"post_exchange {exchange}"
    return pump.peer("sr3", program, "radar", "accelThreshold 0", *posting, *lines)


def stop_once_listed(peer, *names):
    """Gives the environment in which ours finds its files."""
    lists = ".cache/sr3/*/radar/diskqueue_*"
    peer.wait(lambda: all(any(name in file.read_text() for file in peer.home.glob(lists)) for name in names))
    peer.stop()
    return {"XDG_CONFIG_HOME": str(peer.home / ".config"), "XDG_CACHE_HOME": str(peer.home / ".cache")}


def announced(tap):
    return sorted(json.loads(message.body)["relPath"].rpartition("/")[2] for message in tap.drain())


def test_a_sarra_fetches_and_announces_what_sr3_could_not(pump, home, tmp_path):
    source, onward, names = pump.sources["ftp"], f"{pump.exchange}_on", ["unannounced.txt", "unfetched.txt"]
    reading = f"broker {pump.poster.url}", f"exchange {pump.exchange}", "mirror off", f"directory {tmp_path}"
    peer = posting_in_vain(pump, home, "sarra", onward, "post_baseUrl file:/", *reading)
    peer.wait(lambda: "getSetup binding" in peer.output())
    put(source.root, names[0], content(names[0]))
    posting = "-pb", pump.poster.url, "-px", pump.exchange, "-ptp", "v03", "-pbu", f"{source.url}{source.path}/"
    run("sr_post", *posting, "-pbd", home, "-p", *(put(home, name, content(name)) for name in names))
    places = stop_once_listed(peer, *names)
    assert not tree(tmp_path).get(names[1])
    put(source.root, names[1], content(names[1]))
    tap = pump.tap(onward)

    run("sr", "once", "sarra/radar", environment=places)
    assert tree(tmp_path) == {name: content(name) for name in names}
    assert sorted(set(first := announced(tap))) == names  # sr3 may list one twice
    run("sr", "once", "sarra/radar", environment=places)
    assert announced(tap) == first


def test_a_poll_announces_what_sr3_could_not_although_the_baseline_covers_it(pump, home):
    source, exchange = pump.sources["ftp"], f"{pump.exchange}_new"
    put(source.root, "unannounced.txt", age=7200)
    polling = f"pollUrl {source.url}/", f"path {source.path}", "fileAgeMax 0", "scheduled_interval 1"
    places = stop_once_listed(posting_in_vain(pump, home, "poll", exchange, *polling), "unannounced")
    tap = pump.tap(exchange)
    run("sr", "baseline", "poll/radar", environment=places)
    run("sr", "once", "poll/radar", environment=places)
    assert set(announced(tap)) == {"unannounced.txt"}


@pytest.mark.parametrize("name", ["diskqueue_work_retry_01", "diskqueue_work_retry_02.new"])
def test_a_torn_line_and_an_expired_retry_are_told_and_the_rest_are_taken(pump, home, tmp_path, name):
    source, places = pump.sources["http"], {"XDG_CACHE_HOME": str(home / "cache")}
    lines = []
    for file, age in {"expired": 3 * 86400, "torn": 0, "fresh": 60}.items():
        put(source.root, file, content(file))
        where = {"baseUrl": source.url, "relPath": f"{source.path}/{file}", "identity": {"py/id": 1}}
        lines.append(json.dumps({"pubTime": time_to_text(time.time() - age, "T"), **where}))
    lines[1] = lines[1][:40]
    put(home, f"cache/sr3/subscribe/radar/{name}", "\n".join(lines).encode())
    config = f"broker {pump.reader.url}\nexchange {pump.exchange}\ndirectory {tmp_path}"
    put(home, ".config/sr3/subscribe/radar.conf", config.encode())
    said = run("sr", "once", "subscribe/radar", environment=places).stderr
    assert tree(tmp_path) == {"fresh": content("fresh")}
    assert f"{name}:2: this retry of sr3's cannot be read" in said and "left 1 in" in said
