"""Which local files this user's senders and other consumers may still come for, for whoever would remove them."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from socket import gethostname
from typing import NamedTuple
from urllib.parse import urlsplit

from sr_poll.config import owner, queues
from sr_poll.config.load import as_last_run
from sr_poll.config.model import Config
from sr_poll.config.programs import CONSUMERS, PROGRAMS, SENDERS
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import StateError
from sr_poll.model import CATCHING_UP, MINUTE
from sr_poll.runtime.post_link import post_exchanges
from sr_poll.store import queue_depth
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact, in_hand
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.outbox import unannounced_since
from sr_poll.store.waiting import Waiting
from sr_poll.subscribe.unread_queues import count
from sr_poll.system import places
from sr_poll.system.files import is_inside
from sr_poll.system.pidfile import Pidfile


class _Owed(NamedTuple):
    """To one consumer, or one customer of a sender."""

    label: str
    base_dir: str | None  # with no link in it. Only a sender says where its files are
    since: float  # any file that was stored or announced later may be among the messages that it has not read
    urls: dict[str, list[str]]  # of those that wait in its state, by their last part


class Unsent:
    """As things stand when it is made. Where that cannot be told, a file is needed."""

    def __init__(self, announcers: Sequence[Config]) -> None:
        """Every sender counts, and the other consumers that hear from the `announcers` of the files."""
        # In the order in which a message moves, so that none slips between two looks.
        names = [*_followers(announcers), *_names(SENDERS)]
        self._owed = [_owed(*name, feed) for name in names for feed in _feeds(*name)]

    def needs(self, path: str, stored_at: float) -> str | None:
        """The label of one that may."""
        directory, name = os.path.split(path)
        real = os.path.join(os.path.realpath(directory), name) if self._owed else path
        for owed in (owed for owed in self._owed if is_inside(real, owed.base_dir or "/")):
            end = real.removeprefix(owed.base_dir.rstrip("/")) if owed.base_dir else name
            urls = owed.urls.get(name, ())
            # With a link on the way, its announcement may spell the directories otherwise.
            if stored_at >= owed.since or any(url.endswith(end) or real != path for url in urls):
                return owed.label
        return None


def _names(programs: Sequence[str]) -> list[tuple[str, str]]:
    states = (state for program in programs for state in (places.state_root() / program).glob("*"))
    return [(state.parent.name, state.name) for state in states if not owner.is_abandoned(state)]


def _followers(announcers: Sequence[Config]) -> Iterator[tuple[str, str]]:
    """Also those behind a shovel or the like. Those behind a sarra come for its copy."""
    heard, known = list(announcers), {(each.program, each.name) for each in announcers}
    others = [name for name in _names(CONSUMERS) if name[0] not in SENDERS and name not in known]
    while heard:
        routes = _routes_of(heard.pop(0))
        for name in [name for name in others if routes and not routes.isdisjoint(_routes_to(*name))]:
            others.remove(name)
            yield name
            if (config := as_last_run(*name)) and (config.traits.passes_on or config.settings.notify_only):
                heard.append(config)


def _routes_of(config: Config) -> set[tuple[str, str]]:
    return {
        (_host(url), exchange)
        for each in config.publishers
        for url in each.settings.post_broker
        for exchange in post_exchanges(each.settings)
    }


def _routes_to(program: str, name: str) -> set[tuple[str, str]]:
    known = (queue for queue in queues.recall(places.state_dir(program, name)).queues if queue.seen)
    return {(_host(url), each.exchange) for queue in known for url in queue.brokers for each in queue.bindings}


def _host(broker: str) -> str:
    """Configs reach one broker as several users, and by several names. To take two for one only keeps files longer."""
    host = urlsplit(without_password(broker)).hostname or "localhost"
    is_here = host in ("127.0.0.1", "::1") or host.partition(".")[0] == gethostname().lower().partition(".")[0]
    return "localhost" if is_here else host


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
    state_file, is_running = places.state_file(program, name, feed), bool(Pidfile(state_dir).pid())
    # In the order in which a message moves, as above.
    depth = count(state_dir, Settings(), lambda queue: queue.scheme == "local" or not is_running, feed)
    depth = depth or queue_depth.load(state_dir, feed)
    try:
        # Only the embedded broker shows how old a waiting message is.
        is_hidden = any(queue.scheme != "local" for queue in queues.recall(state_dir).queues if queue.seen)
        may_be_any = is_hidden and not is_running and bool(depth and depth.messages)
        with Database(state_file, read_only=True) as database:
            facts, instances = Facts(database), range(1, Pidfile(state_dir).notes().get("instances", 1) + 1)
            oldest = [facts.get(in_hand(each), (0, None))[1] for each in instances if is_running]
            oldest += [depth.oldest] if depth else []
            looked_at = min(depth.at if depth else facts.get(Fact.GOOD_PASS_AT, 0), time.time())
            for url in (*Waiting(database).urls(), *Jobs(database).unfinished_files()):
                urls[url.rpartition("/")[2]].append(url)
            base_dir = os.path.realpath(facts.get(Fact.BASE_DIR) or "/") if program in SENDERS else None
        if PROGRAMS[program].passes_on:
            may_be_any |= unannounced_since(state_file) < time.time() - MINUTE * is_running
    except StateError:
        return _Owed(label, None, 0, {})
    if may_be_any:
        return _Owed(label, base_dir, 0, {})
    # A file is announced a little after it is stored.
    return _Owed(label, base_dir, min([looked_at, *(each - CATCHING_UP for each in oldest if each)]), urls)
