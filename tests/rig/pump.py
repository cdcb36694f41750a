"""A data pump as Sarracenia runs one: restricted users, three source servers, and their programs beside ours."""

import random
import secrets
from contextlib import ExitStack

import pytest

from tests.rig.commands import Program, put, tree
from tests.rig.peers import Peer
from tests.rig.sources import Source

PROTOCOLS = ("sftp", "ftp", "http")
PREFIXES = {"v02": "v02.post", "v03": "v03.post"}
POLL_WORDS = {"v2": ("destination", "directory", "sleep"), "sr3": ("pollUrl", "path", "scheduled_interval")}


def content(name, size=3000):
    return random.Random(name).randbytes(size)


class Pump:
    """A `source` user announces on `exchange`, which is named so that a `subscriber` user may read it."""

    def __init__(self, broker, sources, cleanup):
        self.sources, self._broker, self._cleanup = sources, broker, cleanup
        has_roles = broker.kind == "rabbitmq"
        self.poster, self.reader = (broker.as_role(role) if has_roles else broker for role in ("source", "subscriber"))
        self.exchange = self.new_exchange()
        broker.connect().declare_exchange(f"xs_{self.reader.user}")  # for reports

    def new_exchange(self):
        name = f"{self.poster.exchange}{secrets.token_hex(2)}_public"
        self.poster.connect().declare_exchange(name)
        return name

    def put_everywhere(self, names):
        for kind, source in self.sources.items():
            for name in names:
                put(source.root, name, content(kind + name))

    def mirrored(self, under=""):
        """What a subscriber with `mirror` must end up with."""
        return {
            f"{under}{source.path}/{name}".lstrip("/"): data
            for source in self.sources.values()
            for name, data in tree(source.root).items()
        }

    def our_pollers(self, *lines, rules=("accept .*",)):
        return [
            Program("poll", kind, *self._polling("v2", source, lines, rules)) for kind, source in self.sources.items()
        ]

    def their_pollers(self, version, *lines, rules=("accept .*",)):
        return [
            self.peer(version, "poll", kind, *self._polling(version, source, lines, rules))
            for kind, source in self.sources.items()
        ]

    def ours(self, kind, name, *lines, exchange=None):
        """A subscriber or a sarra. Its queue is bound when this returns."""
        made = Program(kind, name, *self._reading(name, exchange), *lines)
        made.run("setup")
        return made

    def theirs(self, version, kind, form, *lines, exchange=None):
        """The same. The topic prefix is written only where the format is not that program's default."""
        prefix = {("v2", "v03"): "topic_prefix v03.post", ("sr3", "v02"): "topicPrefix v02.post"}.get((version, form))
        reading = self._reading(f"{version}{kind}", exchange)
        peer = self.peer(version, kind, form, *reading, prefix or "", "subtopic #", *lines)
        peer.wait(lambda: ("reading from" if version == "v2" else "getSetup binding") in peer.output())
        return peer

    def peer(self, *words):
        return self._cleanup.enter_context(Peer(*words))

    def tap(self, exchange):
        return self._broker.tap(exchange=exchange)

    def _reading(self, name, exchange):
        queue = f"queue_name {self.reader.queue}.{name}"
        return f"broker {self.reader.url}", f"exchange {exchange or self.exchange}", queue

    def _polling(self, version, source, lines, rules):
        url, directory, pause = POLL_WORDS[version]
        posting = [f"post_broker {self.poster.url}", f"post_exchange {self.exchange}", f"{pause} 1"]
        return [*posting, f"{url} {source.url}/", *lines, f"{directory} {source.path}", *rules]


def difference(found, wanted):
    return sorted(name for name in found.keys() | wanted.keys() if found.get(name) != wanted.get(name))


@pytest.fixture
def pump(request, source_server):
    """On RabbitMQ, or on the broker whose fixture is named by an indirect parameter."""
    broker = request.getfixturevalue(getattr(request, "param", "amqp"))
    with ExitStack() as cleanup:
        yield Pump(broker, {kind: Source(kind, source_server(kind)) for kind in PROTOCOLS}, cleanup)
