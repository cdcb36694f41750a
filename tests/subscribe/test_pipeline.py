"""The pipeline by itself, with a deliverer that it has never heard of."""

import socket
import threading

import pytest

from sr_poll.config.load import load
from sr_poll.errors import RemoteError
from sr_poll.runtime.control import Control
from sr_poll.subscribe.deliver import Deliverer, TargetLocked
from sr_poll.subscribe.run import consume
from sr_poll.subscribe.task import FollowUp, Result, State
from tests.rig.commands import put, subscriber, tree

pytestmark = pytest.mark.parametrize("source", ["http"], indirect=True)


class Uploader(Deliverer):
    """Notes each task, and ends it on another thread. `troubles` are raised once each, by name."""

    event = "sent"

    def __init__(self, step, done, seen, troubles):
        self.step, self._done, self._seen, self._troubles = step, done, seen, troubles

    def start(self, task):
        name = task.announcement.path.rpartition("/")[2]
        if trouble := self._troubles.pop(name, None):
            raise trouble
        self._seen.append((self.step, name, task.announcement.size))
        threading.Thread(target=self._done, args=[[task]]).start()

    def finish(self, tasks):
        for task in tasks:
            if task.state is State.DELIVERING and self.step == "confirm":
                task.end(State.APPLIED, f"confirmed {task.job.params['size']}")
            elif task.state is State.DELIVERING and not task.announcement.path.endswith("forgotten"):
                task.end(State.DELIVERED, "Uploaded", Result(task.placement.target, task.announcement.size))
                task.follow_up = FollowUp("confirm", {"size": task.announcement.size})


@pytest.fixture
def sender(source, local, tmp_path):
    return subscriber(source, local, tmp_path / "far")


def upload(program, **troubles):
    """One `once`: whether all went well, and what its deliverers saw."""
    seen = []
    fine = consume(
        load("subscribe", program.name),
        Control(once=True),
        lambda _, done: [Uploader(step, done, seen, troubles) for step in ("upload", "confirm")],
    )
    return fine, seen


def test_a_new_deliverer_gets_order_and_follow_ups(sender, announce, tmp_path):
    for size in (1, 2, 3):
        announce("f", size=size)
    fine, seen = upload(sender, f=TargetLocked())
    assert fine
    assert [size for step, _, size in seen if step == "upload"] == [1, 2, 3]
    assert sorted(size for step, _, size in seen if step == "confirm") == [1, 2, 3]
    assert upload(sender) == (True, [])
    assert not (tmp_path / "far").exists()


def test_a_new_deliverer_gets_a_history(sender, announce, tmp_path):
    announce("f", size=1, version="0123456789abcdef")
    upload(sender)
    announce("f", size=1, version="0123456789abcdef")
    assert upload(sender) == (True, [])
    (answer,) = sender.json("why", "f")
    assert (answer["state"], answer["version"]) == ("sent", "0123456789abcdef")
    assert answer["text"].startswith(f"sent to {tmp_path}/far/f")


def test_a_new_deliverer_gets_retries(sender, announce):
    announce("bad", size=1)
    announce("good", size=2)
    assert upload(sender, bad=RemoteError("no room")) == (False, [("upload", "good", 2), ("confirm", "good", 2)])
    assert upload(sender) == (True, [("upload", "bad", 1), ("confirm", "bad", 1)])


def test_a_task_that_its_deliverer_leaves_unfinished_is_not_lost(sender, announce):
    announce("forgotten", size=1)
    for _ in range(2):
        assert upload(sender) == (False, [("upload", "forgotten", 1)])


def test_a_broker_that_never_answers_holds_up_no_retry(source, announce, local, tmp_path):
    fetch = subscriber(source, local, tmp_path / "in")
    announce("late")
    fetch.run("once", expect=1)
    put(source.root, "late")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        # Each would be waited for in turn, for longer in all than the test waits.
        fetch.add("broker " + " ".join(f"amqp://u{n}:p@127.0.0.1:{silent.getsockname()[1]}" for n in range(20)))
        with fetch.foreground():
            fetch.wait(lambda: tree(tmp_path / "in") == tree(source.root))
