"""What follows a download: the on_file plugins, sr_work, announcing it again, and `discard`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sr_poll.config.model import Config
from sr_poll.errors import Error, Vetoed
from sr_poll.hooks import Hooks
from sr_poll.model import Announcement, Checksum, Listed
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.subscribe.task import Task
from sr_poll.system.files import is_inside

Offer = Callable[[Sequence[str]], None]  # queues files for sr_work, durably


class AfterDownload:
    def __init__(self, config: Config, hooks: Hooks, receipts: Receipts, offer: Offer | None) -> None:
        self._config, self._settings, self._hooks = config, config.settings, hooks
        self._receipts, self._offer = receipts, offer

    def pass_on(self, task: Task) -> list[str]:
        """Returns the files that go on to sr_work."""
        assert task.stored
        for_work = self._pass_on_displaced(task) if task.displaced else []
        announcement = task.announcement._replace(size=task.size, checksum=task.checksum or task.announcement.checksum)
        returned = announcement
        if announcement.operation == "file":
            try:
                returned, task.stored = self._hooks.on_file(announcement, task.stored)
            except Vetoed as plugin:
                task.outcome = f"{DOWNLOADED}, and refused by the on_file plugin {plugin}"
                return for_work
        if self._config.relays:
            task.reposts.append(self._repost(task, announcement, returned))
        return for_work if task.size is None else [*for_work, task.stored]

    def finish(self, for_work: Mapping[Task, Sequence[str]]) -> None:
        """A failure here leaves the task with an error, so that all of it is tried again."""
        if self._offer and (files := [file for files in for_work.values() for file in files]):
            try:
                self._offer(files)
            except Error as error:
                for task in filter(for_work.get, for_work):
                    task.error = error
        for task in for_work if self._settings.discard else ():
            if task.error is None and task.is_downloaded:
                with suppress(OSError):
                    os.unlink(task.stored or "")

    def _pass_on_displaced(self, task: Task) -> list[str]:
        """Those who have yet to take it would find another file under its old name."""
        kept = self._receipts.at(task.displaced or "")
        if not kept or kept.outcome != DOWNLOADED or not os.path.isfile(kept.target):
            return []
        if self._config.relays:
            checksum = Checksum(*kept.checksum.split(",", 1)) if kept.checksum else None
            facts: Any = {"mtime": kept.mtime, "checksum": checksum, "published": kept.published}
            base_url = self._settings.post_base_url or ""
            task.reposts.append(Announcement(base_url, self._announced(kept.target), kept.size, **facts))
        return [kept.target]

    def _announced(self, path: str) -> str:
        base_dir = (self._settings.post_base_dir or "").rstrip("/")
        return path[len(base_dir) :] if is_inside(path, base_dir or "/") else path

    def _repost(self, task: Task, announcement: Announcement, returned: Announcement) -> Announcement:
        """`returned` is the announcement as the on_file plugins left it."""
        return returned._replace(
            base_url=returned.base_url
            if returned.base_url != announcement.base_url
            else self._settings.post_base_url or "",
            path=returned.path if returned.path != announcement.path else self._announced(task.stored or ""),
            operation="file" if task.size is not None else returned.operation,
            other_path=None
            if task.size is not None
            else self._announced(task.other.target)
            if task.other
            else returned.other_path,
            mtime=returned.mtime or (task.fetched and task.fetched.mtime),
            changed=returned.changed or task.replaced,
            rename=None,
            fetch_path=None,
            fetch_query=None,
            content=None,
            topic=None,
            headers={name: value for name, value in returned.headers.items() if name != "linked_from"},
            listed=None if task.size is None else Listed(task.size, size_exact=True),
        )
