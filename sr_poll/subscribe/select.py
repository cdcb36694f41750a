"""From a message to the decision whether, and where, to store its file."""

import logging
import os
import re
import time

from sr_poll.config import patterns
from sr_poll.config.model import Config, Rule
from sr_poll.config.rules import Matcher
from sr_poll.hooks import Hooks
from sr_poll.identity import identity_of, query_mark
from sr_poll.model import DAY, MINUTE, Announcement
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.placement import Placement, place
from sr_poll.subscribe.task import Task
from sr_poll.system.files import is_inside
from sr_poll.wire import decode

log = logging.getLogger(__name__)

EVENTS = {
    "file": ("create", "modify"),
    "rename": ("create", "modify"),
    "directory": ("mkdir",),
    "link": ("link",),
    "hardlink": ("link",),
    "remove": ("delete",),
    "remove_directory": ("rmdir",),
}


class Selector:
    def __init__(self, config: Config, hooks: Hooks, receipts: Receipts, names: LocalNames) -> None:
        self._names = names
        self._config, self._settings, self._hooks, self._receipts = config, config.settings, hooks, receipts
        self._dated = any(patterns.is_dated(rule.pattern) for rule in config.rules)
        self._matcher, self._minute = Matcher(config.rules, time.time()), 0.0

    def wants(self, task: Task) -> bool:
        """Gives the task its announcement and its place."""
        announcement = decode(task.message)
        if announcement is None:
            return False
        if self._settings.source_from_exchange and task.message.exchange.startswith("xs_"):
            source = task.message.exchange.split("_")[1]
            announcement = announcement._replace(headers={**announcement.headers, "source": source})
        task.announcement = announcement
        found = self.rule_for(announcement)
        if not found or not found[0].accept or self._settings.events.isdisjoint(EVENTS[announcement.operation]):
            if self._settings.log_reject:
                why = "matched by no rule" if not found else "not in `events`" if found[0].accept else found[0]
                log.info("%s: not taken: %s: %s", self._config.label, announcement.url, why)
            return False
        placement = self._place(announcement, *found, task.received)
        if announcement.operation in ("rename", "hardlink") and announcement.other_path:
            other = announcement._replace(path=announcement.other_path, rename=None)
            task.other = self._place(other, *found, task.received)
        task.announcement, target = self._hooks.on_message(
            announcement, placement.target, task.job is not None, found[0].directory
        )
        if target != placement.target:
            target = os.path.abspath(target)
            if not is_inside(target, placement.root):
                root = os.path.dirname(target)
                placement = placement._replace(root=root, keep_under=None if placement.keep_under is None else root)
            placement = placement._replace(target=target, mirror=bool(placement.mirror))
        task.placement, task.source = placement, identity_of(task.announcement)
        return True

    def rule_for(self, announcement: Announcement) -> tuple[Rule, re.Match[str]] | None:
        """Dates in rules are those of the announcement's own time, so a backlog is judged as it would have been."""
        if self._dated:
            instant = announcement.published or time.time()
            if instant // MINUTE != self._minute:
                self._matcher, self._minute = Matcher(self._config.rules, instant), instant // MINUTE
        url = announcement.url
        return self._matcher.match(url, url.rpartition("/")[2])

    def version(self, task: Task, now: float) -> tuple[str, str, float] | None:
        """The thing, its version, and until when a second copy of that is dropped."""
        announcement, lifetime = task.announcement, self._settings.suppress_duplicates
        if announcement.identifier:
            return announcement.identifier, "", now + max(lifetime, DAY)
        if not lifetime:
            return None
        # Without a real checksum, nothing but being the same announcement shows that it is the same content.
        checksum = announcement.checksum
        proof = checksum if task.has_digest else (checksum, announcement.published)
        facts = (announcement.operation, announcement.other_path, announcement.rename, announcement.size, proof)
        return (
            task.remote_path + query_mark(announcement) if task.has_digest else task.source,
            ascii(facts),
            now + lifetime,
        )

    def needless(self, task: Task, now: float) -> str | None:
        """Why there is nothing to do. Asked when all earlier messages about the same target are finished."""
        if (version := self.version(task, now)) and self._receipts.is_duplicate(*version[:2], now):
            return "dropped as a duplicate"
        announcement = task.announcement
        if (announcement.content is not None or announcement.operation != "file") and self._names.later_version(task):
            return "outdated by a later announcement"
        if task.has_digest and self._is_here(task):
            return "already here with that checksum"
        return None

    def was_fetched(self, task: Task) -> bool:
        """Whether an earlier go at this very announcement stored the file."""
        for receipt in self._names.receipts_of(task):
            if receipt.published == task.announcement.published and os.path.isfile(receipt.target):
                task.stored, task.size, task.displaced = receipt.target, receipt.size, receipt.displaced
                return True
        return False

    def _is_here(self, task: Task) -> bool:
        if task.again or self._settings.overwrite or task.announcement.operation != "file":
            return False
        receipt = self._receipts.at(task.placement.target)
        if not receipt or (receipt.path, receipt.checksum) != (
            task.remote_path,
            ",".join(task.announcement.checksum or ()),
        ):
            return False
        try:
            found = os.stat(receipt.target)
        except OSError:
            return False
        return found.st_size == receipt.size and found.st_ctime <= receipt.at + 1

    def _place(self, announcement: Announcement, rule: Rule, match: re.Match[str], now: float) -> Placement:
        return place(announcement, rule, match, self._settings, now, self._hooks.file_name)
