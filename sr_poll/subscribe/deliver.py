"""What the pipeline asks of whatever carries a task out, and the simplest that does: passing it on."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar

from sr_poll.config.model import Config
from sr_poll.hooks import HookFile
from sr_poll.model import Announcement, printable
from sr_poll.remote.request import LARGE
from sr_poll.subscribe.relayed import relayed
from sr_poll.subscribe.task import State, Task, server_of

log = logging.getLogger(__name__)

DOWNLOAD = "download"  # the step of a subscriber's retries
OUTDATED = "outdated by a later announcement"

Done = Callable[[list[Task]], None]  # hands tasks back to the pipeline. Safe from any thread, and does not wait
current_task: ContextVar[Task | None] = ContextVar("current_task", default=None)  # what a plugin's report is about


class TargetLocked(Exception):
    """Another process is at the same target. The task is started again shortly."""


class Deliverer(ABC):
    """Is given a `Done` when it is made. The pipeline's thread calls it, so it may call plugins and must not wait.

    No two tasks about the same target are with it at once. If it gives a task a result with a path, it keeps the
    receipt for that path too.
    """

    step: str  # names its jobs, as in "cannot download", and with -ed what it has done
    event = "stored"  # in the history of a file that it has delivered, as in "stored" or "sent"
    # It can deliver nothing for now, so messages wait in their lines. One that it fails with a CancelledError goes
    # back to its place there, and so do those that wait behind it.
    is_closed = False

    @abstractmethod
    def start(self, task: Task) -> None:
        """Set about it, and hand it back when there is no more to wait for. Raising fails it and hands it back."""

    def product_of(self, task: Task) -> object:
        """No two tasks of one product are screened together, so the second can depend on how the first ends."""
        return task

    def screen(self, task: Task) -> HookFile | None:
        """Call the plugins for one that was handed back. If they take long, another thread goes on with the rest.

        Returns the file as a relay would announce it, if it is fit for that and for `after_work`.
        """
        return None

    def after_work(self, task: Task, file: HookFile) -> None:  # noqa: B027
        """That file has been through those hooks, which may have vetoed it. The task has its reposts."""

    def finish(self, tasks: Sequence[Task]) -> None:  # noqa: B027
        """Leave each of these, which were handed back, in an end state. They are committed and acknowledged next."""

    def commit(self, tasks: Sequence[Task], now: float) -> None:  # noqa: B027
        """First in the transaction that commits these messages, so it may still end one otherwise."""

    def tick(self, stopping: bool) -> None:  # noqa: B027
        """Called before each wait, and five times a second unless idle. When `stopping`, fail what has not begun."""

    def line_of(self, file: Announcement) -> str:
        """Names whatever it will wait for. No line waits for another, and so large files have one of their own."""
        size = file.size or (file.listed and file.listed.size) or 0
        return printable(server_of(file)[:300]) + " (large files)" * (size >= LARGE)

    def not_begun(self) -> Collection[Task]:
        """Those that wait for their turn at a server."""
        return ()

    def recall(self, tasks: Sequence[Task]) -> None:  # noqa: B027
        """Fail with a CancelledError, and hand back, those of these that have still not begun."""

    def progress(self, tasks: Sequence[Task]) -> object:
        """Something that changes while any of these is getting on, here or in another process. Any thread may ask."""
        return None

    def close(self) -> None:  # noqa: B027
        """Break off what is under way. Those tasks are still handed back and finished. May be called twice."""


class attempt:
    """A block of work on some tasks, which fail if the block raises. A generator would cost several times as much."""

    def __init__(self, *tasks: Task) -> None:
        self._tasks = tasks

    def __enter__(self) -> None:
        current_task.set(self._tasks[0])

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        if not isinstance(error, Exception):
            return False
        for task in self._tasks:
            task.fail(error)
        return True


class PassOn(Deliverer):
    """`notify_only`: the file stays where it is, and a relay announces it there."""

    step = DOWNLOAD  # so that jobs outlast a change of that setting

    def __init__(self, config: Config, done: Done) -> None:
        self._label, self._settings, self._done = config.label, config.settings, done

    def start(self, task: Task) -> None:
        log.info("%s: announced: %s", self._label, task.announcement.url)
        task.end(State.PASSED_ON, "not downloaded, because of notify_only")
        self._done([task])

    def screen(self, task: Task) -> HookFile:
        target = task.placement.target
        return HookFile(relayed(task.announcement, target, self._settings), target)
