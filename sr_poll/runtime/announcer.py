"""Empties the outbox into the broker. A row leaves only when the broker has confirmed and routed it."""

import json
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby, takewhile
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from sr_poll import backoff
from sr_poll.broker.base import Broker, Outcome
from sr_poll.config.credentials import Credentials, without_password
from sr_poll.config.model import Config
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, BrokerError, PluginError, StateError, Vetoed
from sr_poll.hooks import HookFile, Hooks
from sr_poll.model import Announcement, Message, printable
from sr_poll.runtime import arrival
from sr_poll.runtime.health import Health
from sr_poll.runtime.quota import Quota
from sr_poll.runtime.relay import announced, as_removal, ready_made, screened
from sr_poll.runtime.routines import Steps
from sr_poll.runtime.shared import Shared
from sr_poll.runtime.stalls import Check, Stall, Stillness
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import History
from sr_poll.store.outbox import AFTER_ERROR, Outbox, Pending
from sr_poll.store.record import TURNS
from sr_poll.wire import Encoder, decode, dump_announcement, load_announcement

log = logging.getLogger(__name__)

IDLE_WAIT = 2.0
PACED_WAIT = 0.5
PROBE_EVERY = 2.0
PROBES_A_SECOND = 200
ERROR_BACKOFF = backoff.Backoff(1, 60)
WINDOW = 2000  # the most that a crash can repeat
BATCH = 500
LONGEST_BATCH = 0.25  # seconds that slow plugins may keep announcements waiting for the rest of their batch
LOGGED_BY_NAME = 20
FORBIDDEN_TOPIC = "access to topic"  # RabbitMQ's words, which every feed on the connection gets


def print_messages(outlet: str, messages: Sequence[Message]) -> Future[list[Outcome]]:
    try:
        sys.stdout.write("".join((_as_url if outlet == "url" else _as_json)(message) + "\n" for message in messages))
        sys.stdout.flush()
    except OSError as error:
        raise BrokerError(f"cannot print announcements: {error}") from error
    return all_routed(len(messages))


def all_routed(count: int) -> Future[list[Outcome]]:
    done: Future[list[Outcome]] = Future()
    done.set_result([Outcome.ROUTED] * count)
    return done


def _as_json(message: Message) -> str:
    body = message.body.decode()
    return body if body.startswith("{") else json.dumps([message.topic, dict(message.headers), body], default=str)


def _as_url(message: Message) -> str:
    announcement = decode(message)
    return printable(announcement.url) if announcement else ""


class Holds:
    """One announcement of each hold goes as a probe. When that is routed, the rest follow."""

    def __init__(self, outbox: Outbox, health: Health, topic: str) -> None:
        self._outbox, self._health, self.topic = outbox, health, topic
        self.probes: dict[int, str] = {}  # the hold that each came from, by turn
        self.lifted: set[str] = set()
        self.refused = False  # the broker has nacked some of those that failed
        self._probe_at, self._retry_at, self._retries = 0.0, 0.0, 0

    def need_review(self) -> bool:
        if time.monotonic() < self._probe_at:
            return False
        if self.any:
            return True
        self._probe_at, self._retries, self.refused = time.monotonic() + PROBE_EVERY, 0, False
        self._health.fine(self.topic)
        return False

    @property
    def any(self) -> bool:
        return self._outbox.holds_any()

    def note_routed(self, turns: Iterable[int]) -> None:
        if self.probes:
            self.lifted.update(self.probes[turn] for turn in turns if turn in self.probes)

    def release_lifted(self) -> None:
        for hold in self.lifted:
            self._outbox.release(hold)
        self.lifted.clear()

    def review(self) -> None:
        now = time.monotonic()
        self.probes = self._outbox.release_probes()
        self._probe_at = now + max(PROBE_EVERY, len(self.probes) / PROBES_A_SECOND)
        if not self._outbox.failed():
            self._retries, self.refused = 0, False
            self._health.fine(self.topic)
        elif now >= self._retry_at:
            self._retries += 1
            self._retry_at = now + ERROR_BACKOFF.delay(self._retries)
            self._outbox.release(AFTER_ERROR)
        elif self.refused:  # one is enough to learn that a full queue has room again
            self.probes[self._outbox.release_any(AFTER_ERROR)] = AFTER_ERROR


class Gate(Protocol):
    """What another node needs of the announcer, so that it can take over."""

    def may_announce(self) -> bool: ...

    def share(self, first: int, last: int) -> None:
        """These turns are confirmed, and about to leave the outbox."""

    def unshared(self) -> int:
        """How many are confirmed that a node which took over would send again."""


class Sent(NamedTuple):
    file: Pending
    announcement: Announcement
    message: Message


class _SentBatch(NamedTuple):
    sent: list[Sent]
    outcomes: Future[list[Outcome]]


class Announcer:
    """Has its own routine, so that neither a slow server nor an absent broker holds up the other."""

    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        hooks: Hooks,
        health: Health,
        shared: Shared,
        describe: Callable[[Pending], Announcement] | None = None,
        gate: Gate | None = None,
        quota: Quota | None = None,
        on_spent: Callable[[], None] = lambda: None,
        name: str = "",
    ) -> None:
        """`describe` makes the announcement of a row that does not carry its own. `name` ends its troubles' topics."""
        settings = self._settings = config.settings
        self._label, self._database, self._hooks, self._health = config.label, database, hooks, health
        self._describe, self._gate = describe, gate
        self._counts_files = not config.traits.consumes  # a relay has counted them as they came
        self._relays = config.relays
        self._quota, self._on_spent = quota or Quota(Settings()), on_spent
        self._outbox = Outbox(database)
        host = urlsplit(without_password(settings.post_broker[0])).hostname if settings.post_broker else None
        self._encoder = Encoder(settings, host or "localhost")
        self._link = shared.link(config, credentials) if settings.outlet == "post" else None
        self._own_link = partial(shared.link, config, credentials, alone=True)
        self._leisure = shared.leisure
        self._holds = Holds(self._outbox, health, f"announce {name}".strip())
        self._topic, self._screens = f"post_broker {name}".strip(), hooks.has("on_post")
        self._in_flight: list[_SentBatch] = []
        self._cursors: dict[int, int] = {}  # the last turn that was taken, of each rank
        self._route, self._unheard = settings.post_exchange, Stillness()
        self._give_up_at: float | None = None
        self._patience = 0.0
        self.routine = shared.routine(f"announce {config.label}")
        self.routine.server, self.routine.is_in_plugin = settings.post_broker, hooks.is_in_a_call
        self._halted = self._is_crowded_out = False
        self.announced = 0
        self.on_drained: Callable[[], None] = lambda: None

    def start(self) -> None:
        self._outbox.release_all()
        self.routine.start(self._run())

    def checks(self) -> list[Check]:
        return [self._check_bindings]

    def wake(self) -> None:
        self.routine.wake()

    def finish(self, patience: float, stopping: threading.Event, wake: Callable[[], None]) -> Steps[bool]:
        """Send all that is ready, for as long as it moves within `patience`; on a stop, only what is in flight.

        Returns whether nothing is left but what nobody is bound to. `wake` ends the caller's wait.
        """
        self.begin_to_finish(patience)
        return (yield from self.await_the_end(stopping, wake))

    def begin_to_finish(self, patience: float) -> None:
        self._patience, self._give_up_at = patience, time.monotonic() + patience
        self.wake()

    def await_the_end(self, stopping: threading.Event, wake: Callable[[], None]) -> Steps[bool]:
        self.routine.on_end = wake
        while self.routine.is_alive:
            if stopping.is_set() and not self._halted:
                self._halt()
            yield PACED_WAIT
        if held := self._outbox.held():
            log.warning(
                "%s: %d held, as no queue on %s is bound to them", self._label, held, self._settings.post_exchange
            )
        return not (self._outbox.backlog() or self._outbox.failed())

    def close(self) -> None:
        """For an end that did not come to `finish`. What is in flight goes again at the next start."""
        self._patience = self._give_up_at = 0
        self._halt()
        self.routine.join(IDLE_WAIT)

    def _check_bindings(self) -> Stall | None:
        """Some may be held for good, as a subscriber need not want every topic. But not all."""
        facts = Facts(self._database)
        was_heard = facts.get(Fact.EXCHANGES) or (self._counts_files and facts.get(Fact.FILES_TOTAL))
        is_unheard = not was_heard and (self._outbox.held() or (self._holds.probes and self._in_flight))
        text = f"all announcements are held until a queue is bound to {self._route}"
        return self._unheard.stall(True if is_unheard else object(), self._settings.stall_after, text)

    def _halt(self) -> None:
        self._halted = True
        self.wake()

    def _may_send(self) -> bool:
        return not (self._halted or self._quota.is_spent) and (self._gate is None or self._gate.may_announce())

    def _run(self) -> Steps[None]:
        failures, retry_at = 0, 0.0
        while True:
            finishing, before = self._give_up_at is not None, self.announced
            try:
                self._step(finishing)
                wait = self._time_to_wait()
                if self.announced > before or not self._in_flight:
                    failures = 0
                if finishing and not self._in_flight and not (self._may_send() and self._outbox.ready(0, 1)):
                    break
            except Exception as error:
                is_anothers = FORBIDDEN_TOPIC in str(error) and not self._is_to_blame(error)
                failures += time.monotonic() >= retry_at and not is_anothers  # a wake during the wait is no new try
                wait = self._recover(error, max(failures, 1))
                retry_at = time.monotonic() + wait
                if finishing and (failures > 2 or not self._may_send()):
                    break
            if self._give_up_at is not None and time.monotonic() > self._give_up_at:
                break
            quiet = self._quiet_for()
            yield min(wait, quiet) if quiet > 0 else wait
        if self._link:
            self._link.leave(self)

    def _time_to_wait(self) -> float:
        if self._quota.is_limited or self._is_crowded_out:
            return PACED_WAIT
        return IDLE_WAIT if self._holds.any else IDLE_WAIT * self._leisure

    def _quiet_for(self) -> float:
        return self._link.quiet_until - time.monotonic() if self._link else 0

    def _is_to_blame(self, error: Exception) -> bool:
        return any(f"'{sent.message.topic}'" in str(error) for each in self._in_flight for sent in each.sent)

    def _recover(self, error: Exception, failures: int) -> float:
        """What was in flight is still in the outbox, and goes again, unless all that failed was noting its confirm."""
        is_to_blame = self._is_to_blame(error)
        if not isinstance(error, StateError):
            self._in_flight.clear()
        self._cursors = {(turn := batch.sent[-1].file.turn) // TURNS: turn for batch in self._in_flight}
        if not isinstance(error, BrokerError | StateError):
            log.exception("%s: announcing failed", self._label)
        self._health.failing(self._topic, str(error))
        if self._link and isinstance(error, BrokerError):
            self._link.drop_if_lost()
            wait = max(0.05 * self._leisure, self._link.wait)
            if is_to_blame and self._link.is_shared:  # a forbidden topic would end the others' connection again
                self._link.leave(self)
                self._link = self._own_link()
            return wait
        return backoff.RECONNECT.delay(failures)

    def _step(self, finishing: bool) -> None:
        self._is_crowded_out = False
        self._record_confirms()
        broker = self._connect()
        if self._quiet_for() > 0 and not finishing:
            return
        review_due = not finishing and self._holds.need_review()
        if not self._in_flight:
            # Rows go back to their old turns, so only while no range of turns awaits its confirm.
            self._cursors = {}
            self._holds.release_lifted()
            if review_due:
                self._holds.review()
        elif review_due:
            return
        while self._may_send() and self._room() >= BATCH:
            if not (files := self._outbox.next_batch(self._cursors, self._quota.room(BATCH))):
                break
            if self._link and self._link.is_full:
                self._is_crowded_out = True
                break
            self._send(broker, files)
            self._record_confirms()
        if self._quota.is_spent and not self._in_flight:
            self._on_spent()
        elif not self._in_flight and self._holds.lifted:
            self._step(finishing)

    def _room(self) -> int:
        return WINDOW - sum(len(batch.sent) for batch in self._in_flight) - (self._gate.unshared() if self._gate else 0)

    def _connect(self) -> Broker | None:
        if self._link is None:
            return None
        broker = self._link.get(self, self._label)
        if broker.blocked:
            self._health.failing(self._topic, f"the broker holds publishers back: {broker.blocked}")
        elif not (self._in_flight or (self._may_send() and self._outbox.ready(0, 1))):  # or the next confirm says so
            self._health.fine(self._topic)
        return broker

    def _send(self, broker: Broker | None, files: Sequence[Pending]) -> None:
        sent: list[Sent] = []
        unsent: list[tuple[Pending, Exception]] = []
        started, step = time.monotonic(), self._hooks.batch("on_post") if self._screens else len(files)
        for start in range(0, len(files), step):
            made = []
            for file in files[start : start + step]:
                self._cursors[file.turn // TURNS] = file.turn
                try:
                    made.append((file, self._announcement(file)))
                except BadMessage as error:
                    unsent.append((file, error))
            if self._screens:
                made, refused = screened(made, self._hooks, self._encoder, self._database)
                unsent += refused
            for file, announcement in made:
                try:
                    sent.append(Sent(file, announcement, self._encoder.encode(announcement)))
                except BadMessage as error:
                    unsent.append((file, error))
            if time.monotonic() - started > LONGEST_BATCH:
                break
        if unsent:
            self._set_aside(unsent)
        if sent:
            self._quota.spend(len(sent))
            outcomes = self._publish(broker, sent)
            self._in_flight.append(_SentBatch(sent, outcomes))
            outcomes.add_done_callback(lambda _: self.wake())

    def _publish(self, broker: Broker | None, sent: Sequence[Sent]) -> Future[list[Outcome]]:
        messages = [each.message for each in sent]
        return (
            self._link.publish(broker, messages)
            if self._link and broker
            else print_messages(self._settings.outlet, messages)
        )

    def _announcement(self, file: Pending) -> Announcement:
        if file.prepared:
            return load_announcement(file.prepared)
        if file.details:
            announcement = ready_made(file)
        elif self._describe:
            announcement = self._describe(file)
        else:
            raise BadMessage("it was recorded by a poller")
        if file.removal:
            announcement = as_removal(file, announcement)
        # One that is relayed with its topic would pass for complete.
        return self._encoder.complete(announcement) if self._relays and announcement.topic else announcement

    def _set_aside(self, unsent: Sequence[tuple[Pending, Exception]]) -> None:
        with self._database.transaction():
            for file, error in unsent:
                if isinstance(error, Vetoed):
                    self._outbox.drop(file, f"refused by the plugin {error}", time.time())
                else:
                    self._outbox.hold(file.turn, AFTER_ERROR, str(error))
        for file, error in unsent:
            if isinstance(error, PluginError | BadMessage):
                self._health.failing(self._holds.topic, f"cannot announce {file.path}: {error}")
                break

    def _record_confirms(self) -> None:
        """A crash before this commits repeats announcements. The other order would lose them."""
        answered: list[tuple[Sent, Outcome]] = []
        for batch in takewhile(lambda batch: batch.outcomes.done(), self._in_flight):
            if answered and batch.outcomes.exception():
                break  # first record those that did arrive
            answered += zip(batch.sent, batch.outcomes.result(), strict=True)
        if not answered:
            return
        now, turns = time.time(), [sent.file.turn for sent, _ in answered]
        routed = [sent for sent, outcome in answered if outcome is Outcome.ROUTED]
        if failed := self._after_post(routed):
            self._set_aside(failed)
        with self._database.transaction():
            for sent, outcome in answered if len(routed) < len(answered) else ():
                if outcome is not Outcome.ROUTED:
                    self._hold(sent, outcome)
            for run in (list(run) for _, run in groupby(turns, lambda turn: turn // TURNS)):
                if self._gate:
                    self._gate.share(run[0], run[-1])
                self._outbox.confirm(run[0], run[-1], now)
            self._note_announced(routed, now)
        confirmed = set(turns)
        self._in_flight = [batch for batch in self._in_flight if batch.sent[0].file.turn not in confirmed]
        self._holds.note_routed(sent.file.turn for sent in routed)
        if self._give_up_at is not None:
            self._give_up_at = time.monotonic() + self._patience
        self.announced += len(routed)
        if routed and self._link:
            self._link.has_routed = True
        self._report(answered, routed)
        if not self._in_flight:
            self.on_drained()

    def _note_announced(self, routed: Sequence[Sent], now: float) -> None:
        History(self._database).add([announced(sent.file, sent.announcement, now) for sent in routed])
        self._note_exchanges(routed)
        self._count(routed, now)

    def _note_exchanges(self, routed: Sequence[Sent]) -> None:
        known = set(Facts(self._database).get(Fact.EXCHANGES) or ())
        if new := {sent.message.exchange for sent in routed} - known:
            Facts(self._database).set(Fact.EXCHANGES, sorted(known | new))

    def _count(self, routed: Sequence[Sent], now: float) -> None:
        if self._counts_files:
            self._health.arrived([arrival.announced(sent.file, now) for sent in routed if not sent.file.removal])

    def _after_post(self, routed: Sequence[Sent]) -> list[tuple[Pending, Exception]]:
        """Before they leave the outbox, so that those on which a plugin fails go again."""
        if not self._hooks.has("after_post"):
            return []
        files = [HookFile(sent.announcement) for sent in routed]
        self._hooks.filter("after_post", files)
        refusals = ((sent.file, file.refusal) for sent, file in zip(routed, files, strict=True))
        return [(file, refusal) for file, refusal in refusals if refusal and not isinstance(refusal, Vetoed)]

    def _hold(self, sent: Sent, outcome: Outcome) -> None:
        message = sent.message
        prepared = dump_announcement(sent.announcement) if self._screens else None
        if outcome is Outcome.RETURNED:
            self._outbox.hold(sent.file.turn, f"{message.topic} on {message.exchange}", None, prepared)
        else:
            self._holds.refused = True
            self._outbox.hold(sent.file.turn, AFTER_ERROR, "the broker refused it (nack)", prepared)

    def _report(self, answered: Sequence[tuple[Sent, Outcome]], routed: Sequence[Sent]) -> None:
        self._health.fine(self._topic)
        if len(routed) > LOGGED_BY_NAME and not log.isEnabledFor(logging.DEBUG):
            log.info("%s: announced %d files, up to %s", self._label, len(routed), routed[-1].announcement.url)
        else:
            for sent in routed:
                log.info(
                    "%s: announced %s%s", self._label, sent.announcement.url, " as deleted" * bool(sent.file.removal)
                )
        if len(routed) == len(answered):
            return
        if any(outcome is Outcome.REFUSED for _, outcome in answered):
            self._health.failing(self._holds.topic, "the broker refused announcements (nack): is a queue full?")
        probes = self._holds.probes
        if held := [sent for sent, outcome in answered if outcome is Outcome.RETURNED and sent.file.turn not in probes]:
            route = held[0].message
            log.warning(
                "%s: holding %d until a queue is bound to %s on %s", self._label, len(held), route.topic, route.exchange
            )
