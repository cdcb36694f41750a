import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sr_poll.broker.base import Queue
from sr_poll.broker.local import matches
from sr_poll.errors import BrokerError
from sr_poll.system.places import state_root


@pytest.fixture
def broker(local):
    return local


def by_definition(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(by_definition(pattern[1:], words[skipped:]) for skipped in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and by_definition(pattern[1:], words[1:])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from("ab*#"), max_size=5), st.lists(st.sampled_from("ab"), max_size=5))
def test_topic_matching(pattern, words):
    assert matches(".".join(pattern), ".".join(words)) == by_definition(pattern, words)


def test_many_wildcards_do_not_blow_up():
    assert not matches("#." * 60 + "b", ".".join("a" * 120))


def test_each_file_is_a_broker_of_its_own_and_private(local, tmp_path):
    local.connect(f"local:{tmp_path}/other.db").declare_queue(Queue("q"))
    assert local.connect(f"local:{tmp_path}/other.db").backlog("q") == 0
    assert local.connect().backlog("q") is None
    assert {path.stat().st_mode & 0o077 for path in [*tmp_path.iterdir(), *state_root().iterdir()]} == {0}


def test_a_damaged_file_is_refused(local, tmp_path):
    (tmp_path / "broker.db").write_text("not a database" * 100)
    with pytest.raises(BrokerError, match=r"broker.db is damaged"):
        local.connect(f"local:{tmp_path}/broker.db")


def test_nothing_is_confirmed_into_a_deleted_file(chain):
    chain.declare()
    (state_root() / "local-broker.db").unlink()
    with pytest.raises(BrokerError, match="No such file"):
        chain.send([1])


PUBLISHER = """
import sys
from sr_poll.broker import connect
from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.model import Message
exchange, first = sys.argv[1], int(sys.argv[2])
broker = connect(["local:"], Settings(), Credentials())
for start in range(first, first + 1000, 50):
    broker.publish([Message(exchange, "v02.post", b"%d" % n) for n in range(start, start + 50)]).result()
assert "pika" not in sys.modules and "paho" not in sys.modules
"""


def test_processes_publish_while_consumers_compete(chain, local):
    inboxes = [chain.inbox(prefetch=30), chain.inbox(prefetch=30)]
    publishers = [subprocess.Popen([sys.executable, "-c", PUBLISHER, local.exchange, first]) for first in ("0", "1000")]
    while any(publisher.poll() is None for publisher in publishers):
        for inbox in inboxes:
            inbox.ack_all()
    inboxes[0].drain()
    inboxes[1].drain()
    assert [publisher.returncode for publisher in publishers] == [0, 0]
    assert sorted(inboxes[0].numbers + inboxes[1].numbers) == list(range(2000))
