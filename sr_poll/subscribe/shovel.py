"""sr_shovel and sr_winnow, which differ only in the default of `suppress_duplicates`."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence

from sr_poll.config.model import Config
from sr_poll.hooks import HookFile
from sr_poll.model import Announcement
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.deliver import Deliverer, Done
from sr_poll.subscribe.relayed import relayed
from sr_poll.subscribe.run import consume
from sr_poll.subscribe.select import ONE_SOURCE, duplicate_path
from sr_poll.subscribe.task import State, Task
from sr_poll.subscribe.winnow import Winnow
from sr_poll.wire import wis2
from sr_poll.wire.checksums import UNKNOWN_CHECKSUM

log = logging.getLogger(__name__)


def run(config: Config, control: Control, _offer: Offer | None = None) -> bool:
    return consume(config, control, lambda context, done: [Shovel(context, done)])


class Shovel(Deliverer):
    """Waits for nothing, so tasks end in the order in which they came."""

    step = "relay"

    def __init__(self, context: Context, done: Done) -> None:
        self._config, self._settings, self._hooks = context.config, context.config.settings, context.hooks
        self._winnow, self._done = Winnow(self._settings, Receipts(context.database)), done
        self._uncommitted = defaultdict[str, list[Task]](list)  # what the plugins have let through, by its path

    def start(self, task: Task) -> None:
        self._done([task])

    def product_of(self, task: Task) -> str:
        file = task.announcement
        return file.identifier or duplicate_path(file, self._settings.suppress_duplicates_basis)

    def screen(self, task: Task) -> HookFile | None:
        if self._hooks.has("after_work"):  # which is not for duplicates
            self._winnow.skip_duplicates([*self._uncommitted[self.product_of(task)], task], time.time(), remember=False)
        return HookFile(self._onward(task), task.placement.target) if task.state is State.DELIVERING else None

    def after_work(self, task: Task, file: HookFile) -> None:
        if file.refusal and not task.reposts:
            return task.end(State.REFUSED, f"refused by the plugin {file.refusal}")
        if self._hooks.has("after_work"):
            self._uncommitted[self.product_of(task)].append(task)
        return task.end(State.PASSED_ON, "passed on" if task.reposts else "not passed on, as there is no `post_broker`")

    def commit(self, tasks: Sequence[Task], now: float) -> None:
        self._uncommitted.clear()
        wanted = [task for task in tasks if task.state in (State.PASSED_ON, State.SKIPPED)]
        self._winnow.skip_duplicates(wanted, now, remember=True)
        for task in wanted if self._settings.log_reject else ():
            if task.state is State.SKIPPED:
                log.info("%s: not taken: %s: %s", self._config.label, task.announcement.url, task.outcome)

    def _onward(self, task: Task) -> Announcement:
        came = task.announcement
        file = relayed(came, task.placement.target, self._settings)
        if file.operation == "remove" and self._settings.suppress_duplicates and not came.identifier:
            file = file._replace(headers={**file.headers, ONE_SOURCE: "true"})
        return file._replace(
            checksum=file.checksum or UNKNOWN_CHECKSUM,
            topic=file.topic or self._topic(came.topic or ""),
            envelope=wis2.envelope(task.message) if came.identifier else file.envelope,
        )

    def _topic(self, came: str) -> str | None:
        """As it came, under our own prefix. None has it made from the settings and the path, as sr3 does."""
        if not (self._settings.post_topic or self._config.dialect.posts_as_written):
            ours = self._settings.post_topic_prefix
            for prefix in self._config.topic_prefixes:
                if "/" not in ours and f"{came}.".startswith(f"{prefix}."):
                    return ours + came.removeprefix(prefix)
        return None
