"""Delivers alerts and mail from one durable queue.

Each is queued in the transaction that causes it, and removed once it is taken, so a crash can only repeat it. The
senders read through the caller's own connection, which makes them wait for the end of that transaction.
"""

import functools
import json
import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Error, LoginRefused, RemoteError, StateError, Unreachable
from sr_poll.model import HOUR
from sr_poll.runtime.routines import Routine, Steps
from sr_poll.runtime.shared import Shared
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.notifications import Notification, Notifications, channels
from sr_poll.system.files import locked

log = logging.getLogger(__name__)

Alert = dict[str, Any]
SendMail = Callable[[str, str, str], None]
Tell = Callable[[str, str | None], None]  # a topic, and its problem or None

RETRY = backoff.Backoff(1, 300)
ALERT_LIFE = HOUR  # an older one gets one more try, unless it is the latest
UNDELIVERED_ALERT = "undelivered alert "  # and its channel: the topic of a trouble
BY_MAIL = "alert_email "  # and an address: each has a channel, so that none is held up or repeated for another
UNDELIVERED_MAIL = "undelivered mail"
GATHER = 5.0  # seconds that mail waits for the rest of a burst
QUIET = 60.0  # and that it waits after a digest
MAIL_PATIENCE = 10.0
MOST_IN_DIGEST = 100


class Notifier:
    """Safe from any thread. Only `close` waits for the network."""

    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        on_alert: Callable[[Alert], None] | None,
        tell: Tell,
        shared: Shared,
    ) -> None:
        settings = self._settings = config.settings
        self._database, self._credentials, self._tell = database, credentials, tell
        wanted = {
            "on_alert": on_alert,
            **{BY_MAIL + to: functools.partial(self._mail_alert, to) for to in settings.alert_email},
            "alert_url": self._post_alert if settings.alert_url else None,
        }
        parts = config, database, tell, shared
        self._alerts = [_Alerts(*parts, name, deliver) for name, deliver in wanted.items() if deliver]
        self._mail = _Digests(*parts, self._send_mail)
        self._queues = [channel.queue for channel in self._alerts]
        if not on_alert and Facts(database).get(Fact.HAS_ON_ALERT):  # only a worker has the plugins
            self._queues.append(Notifications(database, "on_alert"))
            del wanted["on_alert"]
        self._unused = [UNDELIVERED_ALERT + name for name, deliver in wanted.items() if not deliver]
        self._unused += [] if settings.smtp else [UNDELIVERED_MAIL]

    def resume(self) -> None:
        """Send what an earlier run, or another process, left."""
        for topic in self._unused:
            self._tell(topic, None)
        for name in (waiting := channels(self._database)):
            if name.startswith(BY_MAIL) and name.removeprefix(BY_MAIL) not in self._settings.alert_email:
                with suppress(StateError):  # the address is no longer written
                    self._tell(UNDELIVERED_ALERT + name, None)
                    Notifications(self._database, name).clear()
        for channel in [*self._alerts, self._mail] if self._settings.smtp else self._alerts:
            if channel.name in waiting:
                channel.wake()
            elif not channel.is_sending:
                self._tell(channel.topic, None)

    def alert(self, alert: Alert) -> None:
        """Joins the caller's transaction."""
        for queue in self._queues:
            queue.add([""], alert["state"], json.dumps(alert), time.time())
        for channel in self._alerts:
            channel.wake()

    def alert_from_memory(self, alert: Alert) -> None:
        """For the one that says that the state cannot be written."""
        for channel in self._alerts:
            channel.unsaved.append(Notification(0, alert["state"], json.dumps(alert), time.time()))
            channel.wake()

    def mail(self, to: Iterable[str], subject: str, body: str) -> None:
        """Joins the caller's transaction. A burst goes as one digest, and none is ever given up."""
        self._mail.queue.add(to, subject, body, time.time())
        if self._settings.smtp:
            self._mail.wake()

    def close(self) -> None:
        """What waits gets one more try. What is left goes out after the next start."""
        for channel in (*self._alerts, self._mail):
            channel.close()
        for channel in self._alerts:
            channel.join(None)
        self._mail.join(MAIL_PATIENCE)

    def _send_mail(self, to: str, subject: str, body: str) -> None:
        from sr_poll.runtime.mail import send

        send(self._settings, self._credentials, to, subject, body)

    def _mail_alert(self, to: str, alert: Alert) -> None:
        self._send_mail(to, alert["text"].partition("\n")[0], alert["text"])

    def _post_alert(self, alert: Alert) -> None:
        from sr_poll.remote.http.webhook import post

        post(self._settings.alert_url or "", alert, self._settings, self._credentials)


class _Channel(ABC):
    """Has a routine while anything waits, so that a dead mail server delays no webhook, and an idle feed costs none."""

    topic: str  # of the trouble while something cannot be delivered

    def __init__(
        self,
        config: Config,
        database: Database,
        tell: Tell,
        shared: Shared,
        name: str,
        gather: float = 0,
        quiet: float = 0,
    ) -> None:
        self._tell, self._shared = tell, shared
        self.queue, self._is_closing = Notifications(database, name), False
        settings = config.settings
        self._server = {"on_alert": None, "alert_url": settings.alert_url}.get(name, settings.smtp)
        self._label, self.name, self._gather, self._quiet = config.label, name, gather, quiet
        # Of several instances, one sends at a time.
        self._lock_file = Path(f"{database.path}-{name.replace('/', '_')[:80]}")
        self._lock, self._has_news = threading.Lock(), False
        self._routine: Routine | None = None

    @property
    def is_sending(self) -> bool:
        return self._routine is not None

    def wake(self) -> None:
        with self._lock:
            self._has_news = True
            if self._routine is None and not self._is_closing:
                self._routine = self._shared.routine(self.name)
                self._routine.server = self._server
                self._routine.start(self._serve())

    def close(self) -> None:
        with self._lock:
            self._is_closing = True
            if self._routine:
                self._routine.wake()

    def join(self, patience: float | None) -> None:
        if routine := self._routine:
            routine.join(patience)

    @abstractmethod
    def _send_waiting(self) -> None:
        """All of it, or raise."""

    def _serve(self) -> Steps[None]:
        failures = 0
        while self._goes_on(failures > 0):
            yield 0 if failures or self._is_closing else self._gather
            is_last = self._is_closing
            try:
                self._send_waiting()
                if failures:
                    log.info("%s: %s: nothing waits any more", self._label, self.name)
                self._tell(self.topic, None)
                failures, pause = 0, self._quiet
            except Exception as error:
                failures += 1
                pause = (backoff.LOGIN if isinstance(error, LoginRefused) else RETRY).delay(failures)
                if not isinstance(error, Error | OSError):
                    log.exception("%s: %s failed", self._label, self.name)
                self._tell(self.topic, f"{self.name} is kept for another try: {error}")
                if is_last:
                    return
            yield 0 if self._is_closing else pause

    def _goes_on(self, has_failed: bool) -> bool:
        with self._lock:
            goes_on, self._has_news = self._has_news or has_failed, False
            if not goes_on:
                self._routine = None
            return goes_on


class _Alerts(_Channel):
    """One by one, in their order."""

    def __init__(
        self,
        config: Config,
        database: Database,
        tell: Tell,
        shared: Shared,
        name: str,
        deliver: Callable[[Alert], None],
    ) -> None:
        super().__init__(config, database, tell, shared, name)
        self.topic = UNDELIVERED_ALERT + name
        self.unsaved: deque[Notification] = deque()
        self._deliver = deliver
        self._sent_up_to = 0  # on a full disk they stay in the queue, and must not go again and again

    def _send_waiting(self) -> None:
        while self.unsaved:
            # It needs no lock, which a full disk may refuse. Those that are older go first if they can.
            with suppress(StateError, OSError):
                self._send_queued(before=self.unsaved[0].added)
            self._send(self.unsaved[0])
            self.unsaved.popleft()
        self._send_queued(before=None)
        self.queue.remove("", self._sent_up_to)

    def _send_queued(self, before: float | None) -> None:
        with locked(self._lock_file):
            while (found := self.queue.oldest("", 1, self._sent_up_to)) and (not before or found[0].added <= before):
                if not before and self.unsaved:
                    return  # one has just come, and its wake brings us back
                self._send(found[0])
                self._sent_up_to = found[0].id
                with suppress(StateError):
                    self.queue.remove("", self._sent_up_to)

    def _send(self, alert: Notification) -> None:
        try:
            self._deliver(json.loads(alert.body))
        except Error as error:
            if time.time() - alert.added < ALERT_LIFE or not self._is_outdated(alert):
                raise
            log.error("%s: %s: the alert `%s` is given up: %s", self._label, self.name, alert.subject, error)

    def _is_outdated(self, alert: Notification) -> bool:
        if alert.id:
            return bool(self.unsaved or self.queue.oldest("", 1, alert.id))
        return True  # it is only in memory, and must not hold up those in the state


class _Digests(_Channel):
    """All that waits for a recipient goes as one mail."""

    topic = UNDELIVERED_MAIL

    def __init__(self, config: Config, database: Database, tell: Tell, shared: Shared, send: SendMail) -> None:
        super().__init__(config, database, tell, shared, "email", GATHER, QUIET)
        self._sender, self._send = f"sr_{config.program} {config.name}", send
        self._sent_up_to: dict[str, int] = {}

    def _send_waiting(self) -> None:
        refusal = None
        with locked(self._lock_file):
            for recipient, newest in self._sent_up_to.items():  # before any more, in case the disk was full
                self.queue.remove(recipient, newest)
            for recipient, count, newest in self.queue.waiting():
                first = self.queue.oldest(recipient, min(count, MOST_IN_DIGEST))
                try:
                    self._send(recipient, *_digest(self._sender, first, count))
                except Unreachable:
                    raise
                except RemoteError as error:
                    refusal = error  # one bad address must not hold up the others
                else:
                    self._sent_up_to[recipient] = newest
                    self.queue.remove(recipient, newest)
        if refusal:
            raise refusal


def _digest(sender: str, first: Sequence[Notification], count: int) -> tuple[str, str]:
    """One subject and body for `count` mails."""
    if count == 1:
        return f"{sender}: {first[0].subject}", first[0].body
    parts = [f"== {mail.subject}\n\n{mail.body}" for mail in first]
    if count > len(first):
        parts.append(f"And {count - len(first)} more, which are in the log.")
    return f"{sender}: {first[0].subject} (and {count - 1} more)", "\n\n".join(parts)
