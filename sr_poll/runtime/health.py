"""The one way for a program to say how it is doing, and to alert when that changes."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from socket import gethostname
from typing import Any

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import Error, StateError
from sr_poll.model import printable
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.journal import Arrival, Journal, Trouble, overall, unwritable_mark

log = logging.getLogger(__name__)

Alert = dict[str, Any]
ALERT_TRIES = 13  # about an hour
LONGEST_TEXT = 2000
REMIND_AFTER = 300


class Health:
    """Safe from any thread. It never raises: a program must be able to go on while its disk is full."""

    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        on_alert: Callable[[Alert], None] = lambda _: None,
    ) -> None:
        self._config, self._database, self._credentials, self._on_alert = config, database, credentials, on_alert
        self._journal, self._facts = Journal(database), Facts(database)
        self._said: dict[str, tuple[str, float]] = {}
        self._unwritable = unwritable_mark(database.path).exists()
        self._closing = threading.Event()
        # A thread for each way out, so that alerts keep their order and a dead mail server delays no webhook.
        self._senders = {way: ThreadPoolExecutor(1) for way in ("on_alert", "alert_email", "alert_url")}

    def failing(self, topic: str, text: str) -> None:
        """Log it, and show it in `status` until `fine(topic)`."""
        self._trouble(topic, "failing", text)

    def late(self, topic: str, text: str) -> None:
        self._trouble(topic, "late", text)

    def fine(self, topic: str) -> None:
        self._said.pop(topic, None)
        if topic in self.topics() or (topic == "state" and self._unwritable):
            with self._writing():
                self._journal.end_trouble(topic)
                self._alert_on_change()

    def topics(self) -> list[str]:
        """Those in trouble, including any that another instance or an earlier run noted."""
        with suppress(StateError):
            return [trouble.topic for trouble in self._journal.troubles()]
        return []

    def passed(self) -> None:
        """A pass, or a round of work, went well."""
        with self._writing():
            self._facts.set("good_pass_at", time.time())

    def arrived(self, files: Sequence[Arrival]) -> None:
        if files:
            with self._writing():
                self._journal.note_arrivals(files, time.time())

    def close(self) -> None:
        """Alerts that still wait get one more try."""
        self._closing.set()
        for sender in self._senders.values():
            sender.shutdown()

    def _trouble(self, topic: str, kind: str, text: str) -> None:
        text = printable(text)[:LONGEST_TEXT]
        said, said_at = self._said.get(topic, ("", 0))
        if text != said or time.monotonic() - said_at > REMIND_AFTER:
            self._said[topic] = text, time.monotonic()
            log.log(logging.ERROR if kind == "failing" else logging.WARNING, "%s: %s", self._config.label, text)
        with self._writing():
            self._journal.note_trouble(topic, kind, text, time.time())
            self._alert_on_change()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        mark = unwritable_mark(self._database.path)
        try:
            yield
            if self._unwritable:
                self._facts.add("write_failures", 1)  # what came before may have had nothing to write
                self._facts.set("alerted", "failing")
                self._unwritable = False
                with suppress(OSError):
                    mark.unlink()
                self._alert_on_change()
        except StateError as error:
            if not self._unwritable:
                self._unwritable = True
                log.error("%s: %s", self._config.label, error)
                with suppress(OSError):
                    mark.touch()
                self._alert("failing", [Trouble("state", "failing", str(error), time.time())])

    def _alert_on_change(self) -> None:
        # In one transaction, so that of several instances only one sees the change.
        with self._database.transaction():
            troubles = self._journal.troubles()
            state, before = overall(troubles), self._facts.get("alerted", "ok")
            self._facts.set("alerted", state)
        if state != before:
            self._alert("recovered" if state == "ok" else state, troubles)

    def _alert(self, state: str, troubles: Sequence[Trouble]) -> None:
        config = self._config
        title = f"sr_{config.program} {config.label} on {gethostname()}: {state}"
        text = "\n".join([title, *(trouble.text for trouble in troubles)])
        alert = {
            "state": state,
            "program": f"sr_{config.program}",
            "config": config.label,
            "host": gethostname(),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "reasons": [trouble.text for trouble in troubles],
            "text": text,
        }
        log.warning("%s: alert: %s", config.label, state)
        self._send("on_alert", partial(self._on_alert, alert))
        if config.settings.alert_email:
            from sr_poll.remote.mail import send

            to = config.settings.alert_email
            self._send("alert_email", partial(send, config.settings, self._credentials, to, title, text))
        if config.settings.alert_url:
            from sr_poll.remote.http.webhook import post

            self._send("alert_url", partial(post, config.settings.alert_url, alert, config.settings, self._credentials))

    def _send(self, way: str, attempt: Callable[[], object]) -> None:
        def keep_trying() -> None:
            for failures in range(1, ALERT_TRIES + 1):
                try:
                    attempt()
                    return
                except Error as error:
                    log.error("%s: %s: %s", self._config.label, way, error)
                if self._closing.wait(backoff.FILE.delay(failures)):
                    return

        if not self._closing.is_set():
            self._senders[way].submit(keep_trying)
