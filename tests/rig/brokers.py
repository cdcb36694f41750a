"""Fixtures that give a test its own exchange and queue on a real broker.

Each pytest process has its own servers, so a test may restart one or raise an alarm, if it puts things back.
"""

import secrets
from contextlib import ExitStack

import pytest

from sr_poll.broker import connect
from sr_poll.broker.base import Queue
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Binding
from sr_poll.config.settings import Settings
from sr_poll.system.places import config_root
from tests.rig.broker_servers import PASSWORD, ROLES, USER, Cluster, Mosquitto, RabbitMQ
from tests.rig.processes import wait_until

__all__ = ["Access", "Cluster", "Mosquitto", "RabbitMQ", "Tap"]


class Tap:
    """Sees what is published on an exchange from now on."""

    def __init__(self, broker, queue):
        self.messages = []
        self._broker = broker
        broker.declare_exchange(queue.bindings[0].exchange)
        broker.declare_queue(queue)
        broker.consume(queue, 1000, self._take)

    def _take(self, delivery):
        self.messages.append(delivery.message)
        self._broker.ack([delivery.tag])

    def wait(self, count, seconds=30):
        """All the messages so far, once there are at least `count`."""
        wait_until(lambda: len(self.messages) >= count or self._broker.check(), seconds, lambda: self.messages[-5:])
        return list(self.messages)

    def drain(self):
        """All the messages that have been confirmed to their publishers so far."""
        wait_until(self._broker.drained)
        return list(self.messages)


class Access:
    """One user's view of a broker. `server` is None for the embedded one."""

    def __init__(self, kind, server, cleanup, user=USER, owner=None):
        self.kind, self.server, self.user = kind, server, user
        self.port = server and server.port
        self.password = PASSWORD
        self.url = self.url_at(self.port) if server else "local:"
        self._unique = secrets.token_hex(4)
        self.exchange = f"xs_{user}_{self._unique}"
        self.queue = f"q_{user}.{self._unique}"
        self._cleanup = cleanup
        self._owner = owner or self

    def url_at(self, port, path="/", secure=False, options=""):
        """A URL with no password, whose entry is added to credentials.conf."""
        url = f"{self.server.scheme}{'s' * secure}://{self.user}@127.0.0.1:{port}{path}"
        with (config_root() / "credentials.conf").open("a") as file:
            print(url.replace("@", f":{PASSWORD}@"), options, file=file)
        (config_root() / "credentials.conf").chmod(0o600)
        return url

    def url_through(self, proxy):
        return self.url_at(proxy.port)

    def connect(self, url=None, name="", **settings):
        """The connection is closed when the test ends."""
        broker = connect([url or self.url], Settings(**settings), Credentials(), name=name)
        self._cleanup.callback(broker.close)
        return broker

    def tap(self, topic="#", exchange=None):
        queue = Queue(f"q_{USER}.tap.{secrets.token_hex(4)}", (Binding(exchange or self.exchange, topic),), expire=60)
        return Tap(self._owner.connect(), queue)

    def as_role(self, role):
        """A user with the rights of a Sarracenia `source` or `subscriber`.

        A subscriber may neither declare an exchange nor read a source's, so its `exchange` is a public one that exists.
        """
        access = Access(self.kind, self.server, self._cleanup, ROLES[role], owner=self)
        if role != "source":
            access.exchange = f"x{access._unique}_public"
            self.connect().declare_exchange(access.exchange)
        return access


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as server:
        yield server


@pytest.fixture(scope="session")
def mosquitto(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as server:
        yield server


@pytest.fixture
def amqp(rabbitmq, home):
    with ExitStack() as cleanup:
        yield Access("rabbitmq", rabbitmq.start(), cleanup)


@pytest.fixture
def mqtt(mosquitto, home):
    with ExitStack() as cleanup:
        yield Access("mqtt", mosquitto.start(), cleanup)


@pytest.fixture
def local(home):
    with ExitStack() as cleanup:
        yield Access("local", None, cleanup)


@pytest.fixture(params=["rabbitmq", "local", "mqtt"])
def broker(request):
    """Each kind in turn, or those named by `@pytest.mark.parametrize("broker", [...], indirect=True)`."""
    return request.getfixturevalue("amqp" if request.param == "rabbitmq" else request.param)
