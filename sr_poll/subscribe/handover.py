"""What follows a download: the on_file plugins, sr_work, announcing it again, and removing either copy."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from sr_poll.config.model import Config
from sr_poll.errors import BadMessage, Error, Missing, Vetoed
from sr_poll.hooks import Hooks
from sr_poll.model import Announcement
from sr_poll.subscribe.disk import is_inside
from sr_poll.subscribe.fetcher import Fetcher
from sr_poll.subscribe.task import Task

log = logging.getLogger(__name__)

Offer = Callable[[Sequence[str]], None]  # queues files for sr_work, durably


class Handover:
    def __init__(self, config: Config, hooks: Hooks, fetcher: Fetcher, offer: Offer | None) -> None:
        self._config, self._settings, self._hooks, self._fetcher, self._offer = (
            config,
            config.settings,
            hooks,
            fetcher,
            offer,
        )

    def pass_on(self, task: Task) -> bool:
        """Whether the file goes on to sr_work."""
        assert task.stored
        announcement = task.announcement._replace(size=task.size, checksum=task.checksum or task.announcement.checksum)
        returned = announcement
        if announcement.operation == "file":
            try:
                returned, task.stored = self._hooks.on_file(announcement, task.stored)
            except Vetoed:
                return False
        if self._config.relays:
            task.repost = self._repost(task, announcement, returned)
        return task.size is not None

    def finish(self, tasks: Sequence[Task], for_work: Sequence[Task]) -> None:
        """A failure here leaves the task with an error, so that all of it is tried again."""
        if self._offer and for_work:
            try:
                self._offer([task.stored for task in for_work if task.stored])
            except Error as error:
                for task in for_work:
                    task.error = error
        downloads = [task for task in tasks if task.error is None and task.stored and task.size is not None]
        if self._settings.delete:
            self._delete_originals([task for task in downloads if task.announcement.content is None])
        for task in downloads if self._settings.discard else ():
            with suppress(OSError):
                os.unlink(task.stored or "")

    def _delete_originals(self, tasks: Sequence[Task]) -> None:
        """Only if it is still the version that we have: a newer one would be lost."""
        sources = []
        for task in tasks:
            with suppress(BadMessage):  # a plugin fetched it, in a way that we do not know
                site, path = self._fetcher.source_of(task.announcement)
                sources.append((task, site, path, site.stat(path)))
        removals = []
        for task, site, path, answer in sources:
            try:
                now, then = answer.result(), task.fetched
                if then and now.size == then.size and (then.mtime is None or now.mtime == then.mtime):
                    removals.append((task, site.remove(path)))
            except Error as error:
                self._not_deleted(task, error)
        for task, removal in removals:
            if isinstance(problem := removal.exception(), Error):
                self._not_deleted(task, problem)

    def _not_deleted(self, task: Task, error: Error) -> None:
        if not isinstance(error, Missing):
            log.warning("%s: cannot delete %s: %s", self._config.label, task.announcement.url, error)

    def _repost(self, task: Task, announcement: Announcement, returned: Announcement) -> Announcement:
        """`returned` is the announcement as the on_file plugins left it."""
        base_dir, stored = (self._settings.post_base_dir or "").rstrip("/"), task.stored or ""

        def announced(path: str) -> str:
            return path[len(base_dir) :] if is_inside(path, base_dir or "/") else path

        return returned._replace(
            base_url=returned.base_url
            if returned.base_url != announcement.base_url
            else self._settings.post_base_url or "",
            path=returned.path if returned.path != announcement.path else announced(stored),
            operation="file" if task.size is not None else returned.operation,
            other_path=None
            if task.size is not None
            else announced(task.other.target)
            if task.other
            else returned.other_path,
            mtime=returned.mtime or (task.fetched and task.fetched.mtime),
            changed=returned.changed or task.replaced,
            rename=None,
            fetch_path=None,
            fetch_query=None,
            content=None,
            topic=None,
        )
