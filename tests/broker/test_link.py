import sys
from contextlib import closing

import pytest

from sr_poll.backoff import RECONNECT
from sr_poll.broker import BrokerLink, connect
from sr_poll.broker.base import Queue
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import BrokerError, ConfigError
from tests.rig.processes import free_port, wait_until
from tests.rig.proxy import Proxy


def link_to(*urls):
    return closing(BrokerLink(urls, Settings(), Credentials(), "test"))


def reopened(link):
    wait_until(lambda: not link.wait)
    return link.get()


def test_the_first_broker_that_answers_is_used(mqtt, caplog):
    dead = [mqtt.url_at(free_port()) for _ in range(2)]
    with closing(connect([*dead, mqtt.url], Settings(), Credentials())) as broker:
        broker.check()
    assert "using the next broker" in caplog.text
    with pytest.raises(BrokerError) as failure:
        connect(dead, Settings(), Credentials())
    assert all(url.rstrip("/") in str(failure.value) for url in dead)


def test_a_lost_connection_is_opened_again_after_a_wait(mqtt):
    with Proxy(mqtt.port) as proxy, link_to(mqtt.url_through(proxy)) as link:
        first = link.get()
        assert link.get() is first
        proxy.cut()
        with pytest.raises(BrokerError):
            wait_until(lambda: not link.get())
        with pytest.raises(BrokerError):
            reopened(link)
        proxy.restore()
        assert reopened(link) is not first


def test_the_wait_grows_until_a_connection_lasts_and_the_urls_take_turns(tmp_path, monkeypatch):
    now = 1000.0
    monkeypatch.setattr("sr_poll.broker.link.time", type("Clock", (), {"monotonic": lambda: now}))
    with link_to(f"local:{tmp_path}/a.db", f"local:{tmp_path}/b.db") as link:
        waits, new = [], []
        for lifetime in (0, 0, 0, 60):
            new.append(link.get().declare_queue(Queue("q")))
            now += lifetime
            link.drop(BrokerError("the reason"))
            link.drop(BrokerError("told twice"))
            with pytest.raises(BrokerError, match="the reason"):
                link.get()
            waits.append(link.wait)
            now += RECONNECT.longest
    assert new == [True, True, False, False]
    assert 0 < waits[0] < waits[1] < waits[2] and waits[3] <= RECONNECT.first


def test_a_url_that_is_no_broker():
    with pytest.raises(ConfigError, match="is not a broker"):
        connect(["ftp://127.0.0.1/"], Settings(), Credentials())


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "paho", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[mqtt\]'"):
        connect([f"mqtt://127.0.0.1:{free_port()}/"], Settings(), Credentials())
