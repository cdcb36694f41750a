"""Which local paths are announced, and under which address."""

import os
import stat
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sr_poll.config import patterns
from sr_poll.config.model import Config, Origin, Rule
from sr_poll.config.rules import Matcher
from sr_poll.hooks.files import renamed
from sr_poll.model import MINUTE, Announcement, Operation
from sr_poll.poll.detect import Verdict
from sr_poll.subscribe.relayed import served_path
from sr_poll.subscribe.select import EVENTS
from sr_poll.system import places
from sr_poll.system.files import is_inside
from sr_poll.watch.tree import WatchedTree

ORIGIN = "file:"  # of the record, which holds local paths whatever the announced address


class Refusal(NamedTuple):
    verdict: Verdict
    reason: str = ""

    def __str__(self) -> str:
        return self.verdict.because(self.reason)


class Selection(WatchedTree):
    def __init__(self, config: Config, roots: Iterable[str] | None = None) -> None:
        self._config, self._written = config, sorted(set(config.settings.watch if roots is None else roots))
        super().__init__(config.settings, (places.state_root(), config.settings.log))
        self._prune = Matcher([Rule(False, pattern, Origin("prune")) for pattern in self.settings.prune], time.time())
        self._is_dated = any(patterns.is_dated(rule.pattern) for rule in config.rules)
        self._matcher = lru_cache(64)(lambda minute: Matcher(config.rules, minute * MINUTE))
        self._base_url = self.settings.post_base_url or ORIGIN

    def resolve(self) -> None:
        """A directory is announced by the name that it was given, though that may be a link."""
        self.roots = self._written
        self._not_watched = {name for path in self._left_out for name in (os.fspath(path), os.path.realpath(path))}

    def ignores(self, path: str) -> bool:
        if super().ignores(path):
            return True
        inflight = self.settings.inflight
        if inflight == "none":
            return False
        if inflight == ".":
            return os.path.basename(path).startswith(".")
        return path.endswith("/" + inflight.strip("/") if inflight.endswith("/") else inflight)

    def enters(self, directory: str) -> bool:
        settings, name = self.settings, os.path.basename(directory)
        if not settings.recursive:
            return False
        if settings.max_depth is not None and self.locate(directory)[1].count("/") >= settings.max_depth:
            return False
        url = self._address(directory).url
        return not (self._prune.match(url, name) or self._prune.match(url + "/", name))

    def reaches(self, directory: str) -> bool:
        """Whether a scan comes to it."""
        while directory not in self.roots:
            if not any(is_inside(directory, root) for root in self.roots):
                return False
            if self.ignores(directory) or not self.enters(directory):
                return False
            directory = os.path.dirname(directory)
        return True

    def choose(self, path: str, status: os.stat_result) -> Announcement | Refusal:
        """Its address, or why it has none. A date in a rule is that of today, or that on which it was written."""
        file, name, now = self._address(path), os.path.basename(path), time.time()
        for instant in (now, status.st_mtime) if self._is_dated else (now,):
            found = self._matcher(instant // MINUTE if self._is_dated else 0).match(file.url, name)
            if found and found[0].accept:
                return self._refusal_by_age(status, now) or self._shaped(file, path, found[0], instant)
        return Refusal(Verdict.REJECTED, str(found[0])) if found else Refusal(Verdict.UNMATCHED)

    def rule_for(self, path: str) -> str:
        found = self._matcher(time.time() // MINUTE).match(self._address(path).url, os.path.basename(path))
        return str(found[0]) if found else ""

    def tells_of(self, *operations: Operation) -> bool:
        return any(not self.settings.events.isdisjoint(EVENTS[operation]) for operation in operations)

    def _refusal_by_age(self, status: os.stat_result, now: float) -> Refusal | None:
        settings, age = self.settings, now - status.st_mtime
        if not stat.S_ISREG(status.st_mode):
            return None
        if settings.file_age_max and age > settings.file_age_max:
            return Refusal(Verdict.TOO_OLD)
        return Refusal(Verdict.TOO_YOUNG) if 0 <= age < settings.file_age_min else None

    def _address(self, path: str) -> Announcement:
        return Announcement(self._base_url, served_path(path, self._base_url, self.settings))

    def _shaped(self, file: Announcement, path: str, rule: Rule, instant: float) -> Announcement:
        if rule.priority is not None:
            file = file._replace(priority=rule.priority)
        if not rule.strip:
            return renamed(file, patterns.expand(rule.rename, instant)) if rule.rename else file
        whole = path if self._config.dialect.posts_as_written else file.path
        if isinstance(rule.strip, int):
            pieces = whole.lstrip("/").split("/")
            return file._replace(rename="/" + "/".join(pieces[rule.strip :] or pieces[-1:]))
        return file._replace(rename=rule.strip.without_first_match(whole))
