"""More feeds than there are threads, connections or open state files for."""

import json
import socket
from types import SimpleNamespace

import psutil
import pytest

from sr_poll.runtime.shared import FEW, MOST_OPEN
from sr_poll.system.pidfile import Pidfile
from sr_poll.wire import decode
from tests.rig.commands import Program, put
from tests.rig.proxy import Proxy


def configure(broker, feeds):
    top = {"broker": broker.url, "exchange": broker.exchange, "sleep": "1h", "settle": 0, "timeout": "1h"}
    return Program("poll", "many", json.dumps(top | {"feeds": feeds}), suffix=".yaml")


def with_a_file(root, name, **more):
    put(root, f"{name}/{name}.dat")
    return {"name": name, "destination": f"file:{root / name}", "directory": str(root / name), **more}


def names(messages):
    return sorted(decode(message).path.rpartition("/")[2] for message in messages)


@pytest.fixture
def silent():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_feeds_of_a_hung_server_take_no_threads_and_commands_reach_the_others(local, silent, tmp_path):
    hung = [{"name": f"hung{n}", "destination": silent, "directory": f"/{n}"} for n in range(MOST_OPEN + 10)]
    poller, tap = configure(local, [with_a_file(tmp_path, "first"), *hung, with_a_file(tmp_path, "last")]), local.tap()
    poller.run("start")
    assert names(tap.wait(2)) == ["first.dat", "last.dat"]
    (worker,) = psutil.Process(Pidfile(poller.state).pid()).children()
    assert worker.num_threads() < 100
    put(tmp_path, "first/new.dat")
    poller.run("now", "--feed", "first")
    assert "new.dat" in names(tap.wait(3))
    poller.run("stop")
    assert "Traceback" not in poller.log()


@pytest.mark.parametrize("delay", [0, 0.8])  # the second makes feeds wait for another's new connection
def test_a_forbidden_topic_or_exchange_fails_its_feed_alone(amqp, tmp_path, delay):
    sound = [with_a_file(tmp_path, f"f{n}") for n in range(FEW)]
    no_exchange = with_a_file(tmp_path, "lost", exchange=f"{amqp.exchange}_absent", declare_exchange=False)
    amqp.server.ctl("set_topic_permissions", amqp.user, amqp.exchange, "^(?!.*barred)", ".*")
    with Proxy(amqp.port, delay=delay) as link:
        far, tap = SimpleNamespace(url=amqp.url_through(link), exchange=amqp.exchange), amqp.tap()
        poller = configure(far, [no_exchange, *sound[:4], with_a_file(tmp_path, "barred"), *sound[4:]])
        said = poller.run("once", expect=1).stderr
    assert set(names(tap.drain())) == {f"f{n}.dat" for n in range(FEW)}, said
    assert {each["feed"] for each in poller.json("status", expect=None) if each["troubles"]} == {"lost", "barred"}


def test_feeds_tell_of_a_silent_broker_without_waiting_for_it_in_turn(silent, tmp_path):
    away = SimpleNamespace(url=silent.replace("http://", "amqp://guest@"), exchange="xs_guest")
    poller = configure(away, [with_a_file(tmp_path, f"f{n}") for n in range(2 * FEW)])
    with poller.foreground() as running:
        poller.wait(lambda: poller.log().count("alert: failing") >= 2 * FEW - 1)  # one is trying again
        running.kill()
        assert all(each["backlog"] == 1 for each in poller.json("status", expect=None))
