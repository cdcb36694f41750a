"""The one way for a program to say how it is doing, and to alert when that changes."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from socket import gethostname

from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import StateError
from sr_poll.model import printable
from sr_poll.runtime.notifier import UNDELIVERED_ALERT, Alert, Notifier
from sr_poll.runtime.shared import Shared
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.journal import Arrival, Journal, Trouble, of_service, overall, unwritable_mark
from sr_poll.system.wakeup import wake

log = logging.getLogger(__name__)

LONGEST_TEXT = 2000
REMIND_AFTER = 300
STATE = "state"  # the topic of a state that cannot be written


class Health:
    """Safe from any thread. It never raises: a program must be able to go on while its disk is full."""

    def __init__(
        self,
        config: Config,
        database: Database,
        credentials: Credentials,
        on_alert: Callable[[Alert], None] | None = None,
        shared: Shared | None = None,
    ) -> None:
        self._config, self._database = config, database
        self.notifier = Notifier(config, database, credentials, on_alert, self.tell, shared or Shared())
        self._journal, self._facts = Journal(database), Facts(database)
        self._said: dict[str, tuple[str, float]] = {}
        self._mark, self._marking = unwritable_mark(database.path), threading.Lock()
        self._unwritable, self._closed = self._mark.exists(), False

    def failing(self, topic: str, text: str, since: float | None = None) -> None:
        """Log it, and show it in `status` until `fine(topic)`."""
        self._trouble(topic, "failing", text, since)

    def late(self, topic: str, text: str, since: float | None = None) -> None:
        self._trouble(topic, "late", text, since)

    def tell(self, topic: str, problem: str | None, since: float | None = None) -> None:
        """Failing if there is a problem, and else fine."""
        self.failing(topic, problem, since) if problem else self.fine(topic)

    def was_failing(self, topic: str, text: str) -> None:
        """For what was over before anyone could alert."""
        with self._writing(), self._database.transaction():
            self.failing(topic, text)
            self.fine(topic)

    def review(self) -> None:
        """Alert if the troubles of the service as a whole have changed how it is doing."""
        with self._writing():
            if overall(self._troubles()) != self._facts.get("alerted", "ok"):
                with self._database.transaction():
                    self._alert_on_change()

    def fine(self, topic: str) -> None:
        self._said.pop(topic, None)
        if topic in self.topics():
            with self._writing(), self._database.transaction():
                self._journal.end_trouble(topic)
                self._alert_on_change()
        if topic == STATE and self._unwritable:
            self._try_to_write()

    @property
    def is_unwritable(self) -> bool:
        """Until `fine(STATE)` finds otherwise. Call that in no transaction, where a write proves nothing."""
        return self._unwritable

    def topics(self) -> list[str]:
        """Those in trouble, including any that another instance or an earlier run noted."""
        with suppress(StateError):
            return [trouble.topic for trouble in self._journal.troubles()]
        return []

    def passed(self) -> None:
        """A pass, or a round of work, went well."""
        with self._writing():
            self._facts.set(Fact.GOOD_PASS_AT, time.time())

    def arrived(self, files: Sequence[Arrival]) -> None:
        if files:
            with self._writing():
                self._journal.note_arrivals(files, time.time())

    def close(self) -> None:
        self.notifier.close()
        self._closed = True

    def _trouble(self, topic: str, kind: str, text: str, since: float | None) -> None:
        text = printable(text)[:LONGEST_TEXT]
        said, said_at = self._said.get(topic, ("", 0))
        if text != said or time.monotonic() - said_at > REMIND_AFTER:
            self._said[topic] = text, time.monotonic()
            log.log(logging.ERROR if kind == "failing" else logging.WARNING, "%s: %s", self._config.label, text)
        with self._writing():
            if self._database.is_untouched() and any(
                (each.topic, each.text) == (topic, text) for each in self._journal.troubles()
            ):
                return  # no cause to open it
            with self._database.transaction():
                self._journal.note_trouble(topic, kind, text, time.time(), since)
                self._alert_on_change()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            if self._closed:  # a thread has outlasted the state's connection, which says nothing of the disk
                return
            with self._marking:
                is_news, self._unwritable = not self._unwritable, True
            if is_news:
                log.error("%s: %s", self._config.label, error)
                with suppress(OSError):
                    self._mark.touch()
                self.notifier.alert_from_memory(self._alert("failing", [str(error)]))

    def _try_to_write(self) -> None:
        with suppress(StateError):
            self._facts.add("write_failures", 1)  # a count, so that there is something to write
            with self._database.transaction():
                self._facts.set("alerted", "failing")
                self._queue_alert_if_changed()
            self._unwritable = False
            with suppress(OSError):
                self._mark.unlink()

    def _alert_on_change(self) -> None:
        if not self._unwritable:  # or else it is failing, whatever the journal says
            self._queue_alert_if_changed()

    def _queue_alert_if_changed(self) -> None:
        """In the transaction that made the change, so that of several instances only one sees it."""
        state = overall(troubles := self._troubles())
        if state != self._facts.get("alerted", "ok"):
            self._facts.set("alerted", state)
            reasons = [trouble.text for trouble in troubles]
            self.notifier.alert(self._alert("recovered" if state == "ok" else state, reasons))

    def _troubles(self) -> list[Trouble]:
        troubles = of_service(self._config.state_dir, self._config.feed) + self._journal.troubles()
        # An alert that waits would otherwise cause the next, and hold back the one that ends it.
        return [trouble for trouble in troubles if not trouble.topic.startswith(UNDELIVERED_ALERT)]

    def _alert(self, state: str, reasons: list[str]) -> Alert:
        config = self._config
        log.warning("%s: alert: %s", config.label, state)
        title = f"sr_{config.program} {config.label} on {gethostname()}: {state}"
        return {
            "state": state,
            "program": f"sr_{config.program}",
            "config": config.label,
            "host": gethostname(),
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "reasons": reasons,
            "text": "\n".join([title, *reasons]),
        }


@contextmanager
def from_outside(config: Config) -> Iterator[Health]:
    """For a process that is no worker. A worker, if one runs, takes up the alerts that this leaves."""
    with Database(config.state_file) as database, closing(Health(config, database, Credentials())) as health:
        yield health
        health.notifier.resume()
    wake(config.state_dir, feed=config.feed)
