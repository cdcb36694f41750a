"""From a real server, through a real broker, to a subscriber's directory."""

import os
import random
import time

import pytest

from sr_poll.system import places
from tests.rig.commands import Program, poller, put, run, subscriber, tree
from tests.rig.processes import free_port

AWKWARD = [
    " leading",
    "trailing ",
    "double  space",
    "hash#tag",
    "100%",
    "a%20b",
    "a+b",
    "what?",
    "a:b",
    "a -> b",
    "prévision",
    "天気図",
    os.fsdecode(b"latin1-\xe9"),
    "-rf",
    "x.tmp",
    "x",
    "a dir #1/in it",
    "/".join(["long" * 20] * 5) + "/f",
]


def test_every_name_arrives_byte_for_byte(source, amqp, tmp_path):
    dice = random.Random(1)
    for name in AWKWARD:
        put(source.root, name, dice.randbytes(dice.randrange(5000)))
    put(source.root, "big", dice.randbytes(3_000_000))
    put(source.root, "empty", b"")
    strip = source.path.count("/") + 1
    fetch = subscriber(source, amqp, tmp_path / "in", "mirror True", f"strip {strip}")
    feed = poller(source, amqp)
    feed.run("once")
    fetch.run("once")
    assert tree(tmp_path / "in") == tree(source.root)


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_running_services_deliver_new_and_changed_files(source, broker, tmp_path):
    fetch = subscriber(source, broker, tmp_path / "in", "instances 2")
    feed = poller(source, broker, "sleep 0.2", "settle 0.2")
    for service in (fetch, feed):
        service.run("start")
    for content in (b"first", b"second, and longer"):
        for number in range(20):
            put(source.root, f"f{number}", content, age=None)
        fetch.wait(lambda: tree(tmp_path / "in") == tree(source.root))
    assert feed.status()["health"] == fetch.status()["health"] == "ok"


@pytest.mark.parametrize("source", ["ftp", "sftp", "http"], indirect=True)
def test_names_in_another_encoding_arrive_decoded(source, local, tmp_path):
    put(source.root, os.fsdecode("été/prévision".encode("latin-1")))
    fetch = subscriber(source, local, tmp_path / "in")
    poller(source, local, "encoding latin-1", "accept prévision").run("once")
    fetch.run("once")
    assert tree(tmp_path / "in") == {"prévision": b"data"}


@pytest.mark.parametrize("source", ["ftp"], indirect=True)
def test_the_manual_pages_config(source, amqp):
    """Both URLs are completed from credentials.conf, the port included."""
    today, yesterday = (time.strftime("%Y%m%d", time.gmtime(time.time() - back)) for back in (0, 86400))
    for name in (
        "radars/a_RADAR.gif",
        "radars/closed_RADAR.gif",
        "radars/other",
        f"gribs/{today}/Glb_GRIB",
        f"gribs/{today}/Reg_GRIB",
        f"daily/{yesterday}/my observations",
    ):
        put(source.root, name)
    (source.root / "radars/closed_RADAR.gif").chmod(0o604)
    tap = amqp.tap(exchange=f"xs_{amqp.user}")
    Program(
        "poll",
        "classic",
        f"broker amqp://{amqp.user}@127.0.0.1/",
        f"destination {source.url.rstrip('/').rpartition(':')[0]}",
        "sleep 60",
        "chmod 040",
        "filename rename=/model/grib2/",
        f"directory {source.path}/radars",
        "accept .*RADAR.*",
        f"directory {source.path}/gribs/${{YYYYMMDD}}",
        "reject .*Reg.*",
        "accept .*GRIB.*",
        f"directory {source.path}/daily/$<YYYYMMDD-1D>",
        "accept .*observations.* rename=/obs/",
    ).run("once")
    messages = {message.body.decode().split(" ")[2]: message for message in tap.drain()}
    assert {path: message.headers["rename"] for path, message in messages.items()} == {
        f"{source.path}/radars/a_RADAR.gif": "/model/grib2/a_RADAR.gif",
        f"{source.path}/gribs/{today}/Glb_GRIB": "/model/grib2/Glb_GRIB",
        f"{source.path}/daily/{yesterday}/my%20observations": "/obs/my observations",
    }
    radar = messages[f"{source.path}/radars/a_RADAR.gif"]
    assert radar.topic == "v02.post" + source.path.replace("/", ".") + ".radars"
    assert radar.body.decode().split(" ")[1] == source.url.rstrip("/") + "/"
    assert (radar.headers["sum"], radar.headers["parts"]) == ("0,0", "1,4,1,0,0")


@pytest.mark.parametrize("source", ["file"], indirect=True)
@pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)
def test_what_nobody_is_bound_to_is_held_while_it_is_listed(source, broker, tmp_path):
    for name in ("a", "b", "sub/c", "withdrawn"):
        put(source.root, name)
    feed = poller(source, broker, "sleep 0.2")
    feed.run("start")
    feed.wait(lambda: feed.status()["held"] == 4)
    assert feed.json("why", "c")[0]["state"] == "held"
    (source.root / "withdrawn").unlink()
    feed.wait(lambda: feed.status()["held"] == 3 and not feed.status()["backlog"])
    tap = broker.tap()
    tap.wait(3)
    feed.run("stop")
    assert sorted(message.body.rpartition(b"/")[2] for message in tap.drain()) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("source", ["file"], indirect=True)
def test_a_file_that_goes_before_its_announcement_is_returned_is_not_held(source, local):
    put(source.root, "brief")
    feed = poller(source, local)
    away = ["-broker", f"amqp://me:pw@127.0.0.1:{free_port()}/"]
    feed.run("once", *away, expect=1)
    (source.root / "brief").unlink()
    feed.run("once", *away, expect=1)
    feed.run("once")
    assert (feed.status()["held"], feed.status()["backlog"]) == (0, 0)


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_a_download_goes_on_to_sr_work(source, local, tmp_path):
    put(source.root, "f")
    steps = f"steps: [{{name: copy, files: ['.*'], run: 'cp -t {tmp_path}'}}]"
    work = Program("work", "stage", steps, suffix=".yaml")
    fetch = subscriber(source, local, tmp_path / "in", "work stage")
    for program in (poller(source, local), fetch, work):
        program.run("once")
    assert (tmp_path / "f").read_bytes() == b"data"
    assert work.json("why", "f")[0]["text"] == "copy done"


@pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)
def test_the_demo(broker):
    output = run("sr_poll", "demo", *(["--broker", broker.url] if broker.server else [])).stdout
    assert output.count("downloaded inbox/") == 4
    assert output.count("uploaded file:customer/") == 4
    assert "customer/radar/CASBV_0010.gif.done" in output
    assert "CASBV_0010.gif: 51000 bytes" in output
    assert not places.state_root().exists()
