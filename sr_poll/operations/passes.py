"""A pass, made from outside: one that changes nothing, and one that records without announcing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sr_poll.config.model import Config
from sr_poll.operations.control import while_stopped
from sr_poll.poll import inspection as of_servers
from sr_poll.poll.detect import Verdict
from sr_poll.poll.result import PassResult
from sr_poll.store.database import Database

if TYPE_CHECKING:
    from sr_poll.post.inspection import LocalInspection

ANNOUNCED = (Verdict.NEW, Verdict.CHANGED, Verdict.SETTLING)


@contextmanager
def inspecting(config: Config, writing: bool = False) -> Iterator["of_servers.Inspection | LocalInspection"]:
    if config.traits.posts:
        from sr_poll.post.inspection import LocalInspection  # which a poller need not wait for

        with Database(config.state_file, read_only=not writing) as database:
            yield LocalInspection(config, database)
    else:
        with of_servers.inspecting(config, writing) as inspection:
            yield inspection


class DryRun:
    """What a pass would announce. It may be read while `run` fills it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.files: list[tuple[str, Verdict]] = []
        self.counts: Counter[tuple[Verdict, str]] = Counter()  # by verdict and cause; NEW is all that is announced
        for rule in config.rules:
            self.counts[Verdict.NEW if rule.accept else Verdict.REJECTED, str(rule)] = 0

    def run(self) -> PassResult:
        with inspecting(self._config) as inspection:
            return inspection.look(self._observe)

    def _observe(self, path: str, verdict: Verdict, reason: str) -> None:
        if verdict in ANNOUNCED:
            self.files.append((path, verdict))
            verdict = Verdict.NEW
        self.counts[verdict, "" if verdict in (Verdict.NOT_DONE, Verdict.TOO_OLD) else reason] += 1


def baseline(feeds: Sequence[Config], before: float | None) -> Iterator[tuple[Config, PassResult]]:
    """Of the feeds of one config, each as it is done."""
    with while_stopped(feeds[0].state_dir):
        for config in feeds:
            with inspecting(config, writing=True) as inspection:
                result = inspection.baseline(before)
            yield config, result
