"""Which local files this user's senders may still have to send, for whoever would remove them."""

import os
import time
from collections import defaultdict
from typing import NamedTuple

from sr_poll.config import owner, queues
from sr_poll.config.programs import SENDERS
from sr_poll.config.settings import Settings
from sr_poll.errors import StateError
from sr_poll.model import CATCHING_UP
from sr_poll.store import queue_depth
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact, in_hand
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.waiting import Waiting
from sr_poll.subscribe.unread_queues import count
from sr_poll.system import places
from sr_poll.system.files import is_inside
from sr_poll.system.pidfile import Pidfile


class _Owed(NamedTuple):
    """To one customer."""

    label: str
    base_dir: str  # with no link in it
    since: float  # any file that was stored later may be among the messages that it has not read
    urls: dict[str, list[str]]  # of those that wait in its state, by their last part


class Unsent:
    """As things stand when it is made. Where that cannot be told, a file is needed."""

    def __init__(self) -> None:
        states = (state for program in SENDERS for state in (places.state_root() / program).glob("*"))
        names = [(state.parent.name, state.name) for state in states if not owner.is_abandoned(state)]
        self._owed = [_owed(*name, feed) for name in names for feed in _feeds(*name)]

    def needs(self, path: str, stored_at: float) -> str | None:
        """The label of a sender that may."""
        directory, name = os.path.split(path)
        real = os.path.join(os.path.realpath(directory), name) if self._owed else path
        for owed in (owed for owed in self._owed if is_inside(real, owed.base_dir)):
            end = real.removeprefix(owed.base_dir.rstrip("/"))
            urls = owed.urls.get(name, ())
            # With a link on the way, its announcement may spell the directories otherwise.
            if stored_at >= owed.since or any(url.endswith(end) or real != path for url in urls):
                return owed.label
        return None


def _feeds(program: str, name: str) -> set[str]:
    """Those that have a queue. `cleanup` gives up a customer, and so does a start without it."""
    state_dir = places.state_dir(program, name)
    try:
        feeds = {queue.feed for queue in queues.recall(state_dir).queues if queue.seen}
    except StateError:
        return {""}
    at_last_run = Pidfile(state_dir).notes().get("feeds")
    has_run = {feed for feed in feeds if places.state_file(program, name, feed).exists()}
    return feeds if at_last_run is None else feeds - (has_run - set(at_last_run or [""]))


def _owed(program: str, name: str, feed: str) -> _Owed:
    state_dir, label = places.state_dir(program, name), "/".join(filter(None, (program, name, feed)))
    urls = defaultdict[str, list[str]](list)
    # In the order in which a message moves, so that none slips between two looks.
    depth = count(state_dir, Settings(), lambda queue: queue.scheme == "local", feed)
    depth = depth or queue_depth.load(state_dir, feed)
    try:
        with Database(places.state_file(program, name, feed), read_only=True) as database:
            facts, instances = Facts(database), range(1, Pidfile(state_dir).notes().get("instances", 1) + 1)
            oldest = [facts.get(in_hand(each), (0, None))[1] for each in instances if Pidfile(state_dir).pid()]
            oldest += [depth.oldest] if depth else []
            looked_at = min(depth.at if depth else facts.get(Fact.GOOD_PASS_AT, 0), time.time())
            for url in (*Waiting(database).urls(), *Jobs(database).unfinished_files()):
                urls[url.rpartition("/")[2]].append(url)
            base_dir = os.path.realpath(facts.get(Fact.BASE_DIR) or "/")
    except StateError:
        return _Owed(label, "/", 0, {})
    # A file is announced a little after it is stored.
    return _Owed(label, base_dir, min([looked_at, *(each - CATCHING_UP for each in oldest if each)]), urls)
