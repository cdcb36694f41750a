"""One poll config on several nodes: one is active, and the others learn what it has announced.

The broker chooses: the active node is the one that holds a lock there (or that has the `vip`).
Nodes talk on an exchange of their own. On the post exchange their queues would make every announcement
look routed, and none would be held for a subscriber that is not bound yet.

With several `post_broker`s they meet on the first that lets them in. Nodes that reach different ones are both active
meanwhile, which repeats announcements and loses none.
"""

import json
import logging
import math
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

from sr_poll.broker import BrokerLink, connect
from sr_poll.broker.base import Broker, Delivery, Queue
from sr_poll.broker.link import TIME_TO_BIND
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Binding, Config
from sr_poll.errors import BrokerError, Error
from sr_poll.model import DAY, Message
from sr_poll.poll.targets import memory
from sr_poll.runtime.context import Context
from sr_poll.store.fact_names import ACTIVE, CUT_OFF, STANDBY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import ANNOUNCED_ELSEWHERE, FileHistory, Known, Record
from sr_poll.system.vip import has_address
from sr_poll.wire import dump_announcement, load_announcement

log = logging.getLogger(__name__)

TICK = 0.5
PAGE = 1000
TOPIC = "sr_poll.failover"
NEWCOMER_WAIT = 3.0  # a node with no record lets one that has a record go first
RETURN_EVERY = 5.0  # between tries of the brokers before the one in use
FIRST_FIELDS = 15  # of `Known`, as 0.1.0 has it
LATER_FIELDS = Known._fields[FIRST_FIELDS:]


def node_queue(config: Config, credentials: Credentials, node: str) -> Queue:
    """Named so that a Sarracenia `source` user may make it."""
    user = credentials.endpoint(config.settings.post_broker[0]).user or "local"
    name = config.label.replace("/", ".")
    exchange = f"xs_{user}_sr_poll.{name}"
    expire, quorum = max(DAY, config.settings.history), config.settings.queue_type == "quorum"
    return Queue(f"q_{user}.sr_poll.{name}.{node}", (Binding(exchange, "#"),), expire=expire, quorum=quorum)


class Failover:
    """The announcer's `Gate`."""

    def __init__(self, context: Context) -> None:
        config, database, credentials = context.config, context.database, context.credentials
        self._config, self._database, self._health, self._on_change = config, database, context.health, context.wake
        self._record, self._facts = Record(database), Facts(database)
        self._node: str = self._facts.get(Fact.NODE) or f"{socket.gethostname().split('.')[0]}_{secrets.token_hex(4)}"
        self._facts.set(Fact.NODE, self._node)
        if self._facts.get(Fact.ROLE) in (ACTIVE, CUT_OFF):  # we ended with news that may not have been shared
            self._facts.set(Fact.SHARED_AT, 0)
        self._facts.set(Fact.ROLE, CUT_OFF)
        self._credentials = credentials
        self._places = list({each.settings.post_broker: each for each in config.publishers}.values())
        self._links = [
            BrokerLink(each.settings.post_broker, each.settings, credentials, f"failover.{config.label}")
            for each in self._places
        ]
        self._meet_at(0)
        self._broker: Broker | None = None
        self._role, self._was_active = CUT_OFF, False
        self._inbox: deque[Delivery] = deque()
        self._to_share: deque[list[FileHistory]] = deque()
        self._whole_record: Iterator[list[FileHistory]] | None = None
        self._learned_in_pass: list[dict[str, Any]] | None = None
        self._covered: float | None = None
        self._may_lead_at, self._locked, self._retell_at = 0.0, False, math.inf
        self._woken, self._closing, self._decided = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"failover {config.label}", daemon=True)

    def start(self) -> None:
        self._thread.start()
        if self._places[1:]:  # on a thread of its own, since a broker that is away may take long to fail
            threading.Thread(target=self._await_earlier_brokers, name="failover return", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._woken.set()
        if self._thread.is_alive():
            self._thread.join()

    def wait_for_role(self) -> bool:
        self._decided.wait()
        return self._role != CUT_OFF

    def may_announce(self) -> bool:
        return self._role == ACTIVE

    def may_poll(self) -> bool:
        """A node that was active goes on polling into its outbox while the broker is away."""
        return self._was_active

    @contextmanager
    def polling(self) -> Iterator[None]:
        """Around a look at the server. What the active node announces meanwhile has the last word.

        A look saves what was news when it read the record, and nothing else would take that out of a standby's outbox.
        """
        learned = self._learned_in_pass = []
        try:
            yield
        finally:
            if learned and self._role != ACTIVE:
                with self._database.transaction():  # so that nothing newer comes in between
                    for content in learned:
                        self._take_files(content)
            self._learned_in_pass = None

    def share(self, first: int, last: int) -> None:
        self._to_share.append(self._record.in_turns(first, last))
        self._woken.set()

    def unshared(self) -> int:
        return sum(map(len, list(self._to_share)))

    def _run(self) -> None:
        while True:
            self._woken.clear()
            closing = self._closing.is_set()
            try:
                self._step(closing)
                self._health.fine("failover")
            except Exception as error:
                if not isinstance(error, Error):
                    log.exception("%s: failover failed", self._config.label)
                self._broker, self._role = None, CUT_OFF
                self._link.drop(error if isinstance(error, BrokerError) else None)
                if isinstance(error, BrokerError) and not closing:
                    self._meet_at((self._place + 1) % len(self._places))
                    if self._place:
                        log.warning("%s: failover moves to the next post_broker: %s", self._config.label, error)
                        continue
                self._health.failing("failover", f"cannot take part in failover: {error}")
                with suppress(Error):
                    self._take_role(CUT_OFF)
            if closing:
                return self._link.close()
            if self._whole_record is None or self._role != ACTIVE:
                self._woken.wait(TICK)

    def _meet_at(self, place: int) -> None:
        self._place = self._earliest = place
        self._link, self._queue = self._links[place], node_queue(self._places[place], self._credentials, self._node)

    def _await_earlier_brokers(self) -> None:
        while not self._closing.wait(RETURN_EVERY):
            for place, config in enumerate(self._places[: self._place]):
                with suppress(Error):
                    connect(config.settings.post_broker, config.settings, self._credentials).close()
                    self._earliest = place
                    break

    def _step(self, closing: bool) -> None:
        if (earliest := self._earliest) < self._place and not closing:
            self._role = CUT_OFF  # before the lock is given up
            self._link.close()
            self._meet_at(earliest)
            log.info("%s: failover is back on post_broker number %d", self._config.label, earliest + 1)
        broker = self._join()
        self._learn(broker)
        if closing:
            pass
        elif not self._may_lead(broker):
            if time.monotonic() >= self._may_lead_at:
                self._take_role(STANDBY)
        elif self._role != ACTIVE:
            # All that the last active node shared is in our queue by now. Acting before reading it would repeat it.
            while not broker.drained() or self._inbox:
                broker.check()
                self._learn(broker)
                time.sleep(0.01)
            self._take_role(ACTIVE)
        while batches := list(self._to_share):  # all at once, to keep up with the announcer
            self._send(broker, *(_files(batch) for batch in batches if batch))
            for _ in batches:
                self._to_share.popleft()
            self._on_change()
        if time.monotonic() >= self._retell_at:  # the exchange was gone, so any node may have missed something
            self._send(broker, {"hello": True})
            self._share_whole_record()
            self._retell_at = math.inf
        if self._role == ACTIVE:
            self._lead(broker)
        if closing:
            self._facts.set(Fact.ROLE, None)

    def _join(self) -> Broker:
        broker = self._link.get()
        if not broker.blocked:
            self._link.keep_declared(lambda: self._declare(broker))
        if broker is not self._broker:
            self._inbox = inbox = deque[Delivery]()
            self._locked = False

            def deliver(delivery: Delivery) -> None:
                inbox.append(delivery)
                self._woken.set()

            broker.consume(self._queue, 50, deliver)
            self._broker = broker
            if not self._facts.get("taught"):
                self._send(broker, {"hello": True})
            self._may_lead_at = time.monotonic() + (0 if self._facts.get(Fact.WATCHING) else NEWCOMER_WAIT)
        return broker

    def _declare(self, broker: Broker) -> None:
        if broker.declare_exchange(self._queue.bindings[0].exchange):
            self._retell_at = time.monotonic() + TIME_TO_BIND
        if broker.declare_queue(self._queue):
            self._facts.set("taught", False)

    def _may_lead(self, broker: Broker) -> bool:
        if time.monotonic() < self._may_lead_at:
            return False
        if vip := self._config.settings.vip:
            return has_address(vip)
        self._locked = self._locked or broker.take_lock(self._queue.name.removesuffix(self._node) + "active")
        return self._locked

    def _take_role(self, role: str) -> None:
        self._role, self._was_active = role, role == ACTIVE or (role == CUT_OFF and self._was_active)
        self._decided.set()
        if self._facts.set(Fact.ROLE, role):
            log.info("%s: this node is %s", self._config.label, role)
            self._on_change()

    def _lead(self, broker: Broker) -> None:
        """The whole record goes to a newcomer, and daily to all, so that they can forget what we have forgotten."""
        if self._whole_record is None and abs(time.time() - self._facts.get(Fact.SHARED_AT, 0)) > DAY:
            self._whole_record = self._record.pages(PAGE)
        if self._whole_record is not None:
            if page := next(self._whole_record, None):
                self._send(broker, _files([file for file in page if not file.waiting]))
            else:
                self._send(broker, {"whole": True})
                self._whole_record = None
                self._facts.set(Fact.SHARED_AT, time.time())
                self._facts.set("taught", True)
        covered = self._facts.get(Fact.COVERED)
        if covered and abs(covered - (self._covered or 0)) > 60:
            self._send(broker, {"covered": covered})
            self._covered = covered

    def _send(self, broker: Broker, *contents: dict[str, object]) -> None:
        exchange = self._queue.bindings[0].exchange
        bodies = (json.dumps({"node": self._node, **content}).encode() for content in contents)
        sent = broker.publish([Message(exchange, TOPIC, body, content_type="application/json") for body in bodies])
        while not wait([sent], TICK).done:
            if self._closing.is_set() and broker.blocked:
                raise BrokerError(f"the broker holds publishers back: {broker.blocked}")
        sent.result()

    def _learn(self, broker: Broker) -> None:
        while self._inbox:
            delivery = self._inbox.popleft()
            try:
                content = json.loads(delivery.message.body)
                if content["node"] != self._node:
                    self._take_in(content)
            except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
                log.warning("%s: ignored a message on the failover exchange: %r", self._config.label, error)
            broker.ack([delivery.tag])

    def _take_in(self, content: dict[str, Any]) -> None:
        now = time.time()
        with self._database.transaction():
            self._take_files(content)
            if (learned := self._learned_in_pass) is not None:
                learned.append(content)
            if "covered" in content:
                self._facts.set(Fact.COVERED, float(content["covered"]))
            if "whole" in content:
                self._facts.set("taught", True)
                self._facts.set(Fact.WATCHING, True)
                self._record.forget(now - memory(self._config) - DAY)
            if "hello" in content:
                self._share_whole_record()

    def _take_files(self, content: dict[str, Any]) -> None:
        note = f"{ANNOUNCED_ELSEWHERE}{content['node']}"
        for directory, rows in groupby(content.get("files", ()), lambda row: row[0]):
            versions = [_on_our_clock(_checked(_from_row(row))) for row in rows]
            self._record.take_as_done([(directory, versions)], note, time.time(), listed=False)

    def _share_whole_record(self) -> None:
        """From its start, and as soon as we are active."""
        self._whole_record = None
        self._facts.set(Fact.SHARED_AT, 0)


def _files(files: Sequence[FileHistory]) -> dict[str, object]:
    return {"files": [_as_row(file) for file in files]}


def _as_row(file: FileHistory) -> tuple[object, ...]:
    """A 0.1.0 node reads the first two parts, and refuses a field that it does not know, even within `details`."""
    known = file.known
    later = {
        name: value
        for name, value in zip(LATER_FIELDS, known[FIRST_FIELDS:], strict=True)
        if value != Known._field_defaults[name]
    }
    if known.details and '"listed":' in known.details:
        later["details"] = known.details
        known = known._replace(details=dump_announcement(load_announcement(known.details)._replace(listed=None)))
    return file.directory, known[:FIRST_FIELDS], later


def _from_row(row: list[Any]) -> Known:
    later = row[2] if len(row) > 2 else {}
    return Known(*row[1])._replace(**{name: value for name, value in later.items() if name in Known._fields})


def _checked(known: Known) -> Known:
    """A row that the record refused would be offered again for ever."""
    required: tuple[object, ...] = (known.size_exact, known.precision, known.arrived_at, known.changed, known.shift)
    required += (known.post_precision, known.zone_known, known.restless, known.whole)
    if None in required or any(isinstance(value, list | dict) for value in known):
        raise TypeError("not the record of a file")
    return known


def _on_our_clock(known: Known) -> Known:
    clock = time.monotonic()
    return known if known.watch_from is None else known._replace(watch_from=clock, recheck_at=clock)
