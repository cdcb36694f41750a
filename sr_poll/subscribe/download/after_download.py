"""What follows a download: the on_file plugins, sr_work, announcing it again, and `discard`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sr_poll.config.model import Config
from sr_poll.errors import Error, Vetoed
from sr_poll.hooks import HookFile, Hooks
from sr_poll.identity import hashed
from sr_poll.model import Announcement, Checksum, Listed, to_bytes
from sr_poll.runtime.control import Offer
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.relayed import relayed, served_path
from sr_poll.subscribe.task import State, Task


class AfterDownload:
    def __init__(self, config: Config, hooks: Hooks, receipts: Receipts, offer: Offer | None) -> None:
        self._settings, self._hooks = config.settings, hooks
        self._receipts, self._offer = receipts, offer
        self._relays = config.relays
        self.needs_the_file = config.relays or any(map(hooks.has, ("on_file", "on_part", "after_work")))

    def screen(self, transfer: Transfer) -> HookFile | None:
        """Calls the on_file plugins. Returns the file for `after_work`, if it needs that."""
        task = transfer.task
        assert transfer.stored
        transfer.for_work = self._tell_of_displaced(task, transfer.displaced) if transfer.displaced else []
        if transfer.was_here and not os.path.lexists(transfer.stored):
            return None  # all was done before a crash, and it has been taken since
        if not self.needs_the_file:
            self.after_work(transfer, transfer.stored, None)
            return None
        checksum = transfer.checksum or task.announcement.checksum
        announcement = returned = task.announcement._replace(size=transfer.size, checksum=checksum)
        if announcement.operation == "file":
            try:
                returned, stored = self._hooks.on_file(announcement, transfer.stored)
            except Vetoed as plugin:
                self.after_work(transfer, transfer.stored, plugin)
                return None
            transfer.was_moved, transfer.stored = stored != transfer.stored, stored
        return HookFile(self._repost(transfer, announcement, returned), transfer.stored)

    def after_work(self, transfer: Transfer, stored: str | None, refusal: Error | None) -> None:
        """The plugins have left it at `stored`. Says what goes on to sr_work."""
        task = transfer.task
        if refusal:
            task.outcome, transfer.on_record = f"{DOWNLOADED}, and refused by the plugin {refusal}", False
        elif stored:
            transfer.was_moved, transfer.stored = transfer.was_moved or stored != transfer.stored, stored
            if task.state is State.DELIVERED:
                transfer.for_work = [*(transfer.for_work or ()), stored]

    def hand_over(self, for_work: Mapping[Task, Sequence[str]]) -> None:
        """A failure here fails the task, so that all of it is tried again."""
        if self._offer and (files := [file for files in for_work.values() for file in files]):
            try:
                self._offer(files)
            except Error as error:
                for task in filter(for_work.get, for_work):
                    task.fail(error)
        for task in for_work if self._settings.discard else ():
            if task.state is State.DELIVERED:
                with suppress(OSError):
                    os.unlink(task.result.path or "")

    def _tell_of_displaced(self, task: Task, path: str) -> list[str]:
        """Those who have yet to take it would find another file under its old name."""
        kept = self._receipts.at(path)
        if not kept or kept.outcome != DOWNLOADED or not os.path.isfile(kept.target):
            return []
        if self._relays and self._settings.post_base_url:
            checksum = Checksum(*kept.checksum.split(",", 1)) if kept.checksum else None
            facts: Any = {"mtime": kept.mtime, "checksum": checksum, "published": kept.published}
            facts["version"] = kept.version or hashed(to_bytes(kept.url))
            here = relayed(task.announcement, kept.target, self._settings)
            task.reposts = [Announcement(here.base_url, here.path, kept.size, **facts)]
        return [kept.target]

    def _repost(self, transfer: Transfer, announcement: Announcement, returned: Announcement) -> Announcement:
        """`returned` is the announcement as the on_file plugins left it."""
        is_a_file, other = transfer.task.state is State.DELIVERED, transfer.task.other
        settings, here = self._settings, relayed(returned, transfer.stored or "", self._settings)
        is_served = bool(settings.post_base_url)
        other_path = served_path(other.target, here.base_url, settings) if other and is_served else returned.other_path
        return here._replace(
            base_url=returned.base_url if returned.base_url != announcement.base_url else here.base_url,
            path=returned.path if returned.path != announcement.path else here.path,
            operation="file" if is_a_file else returned.operation,
            other_path=None if is_a_file else other_path,
            mtime=returned.mtime or (transfer.fetched and transfer.fetched.mtime),
            changed=returned.changed or transfer.replaced,
            content=None,
            listed=Listed(transfer.size, size_exact=True) if is_a_file else None,
        )
