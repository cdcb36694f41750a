"""Looking at the directories as a scan would, without being the watch: for `plan`, `baseline` and `why`."""

import os
import stat
import time
from collections.abc import Callable

from sr_poll.config.model import Config
from sr_poll.model import Announcement
from sr_poll.poll.detect import CHUNK, Observer, Verdict
from sr_poll.poll.result import PassResult
from sr_poll.post.selection import ORIGIN, Refusal, Selection
from sr_poll.post.versions import LocalRecord, Version, file_version, other_version, tag_at
from sr_poll.store.database import Database
from sr_poll.store.record import Record
from sr_poll.watch.fs_events import FsEvent
from sr_poll.watch.settle import SettlingFiles, is_written_to
from sr_poll.watch.stamps import stamp_of
from sr_poll.watch.watcher import FoundFile, Watcher

Take = Callable[[str, os.stat_result, Announcement], None]


class LocalInspection:
    origin = ORIGIN

    def __init__(self, config: Config, database: Database, stopping: Callable[[], bool] = lambda: False) -> None:
        self._settings, self._database, self._stopping = config.settings, database, stopping
        self._repeats = config.traits.is_a_command
        self._named = [path for path in config.settings.watch if self._repeats and os.path.isfile(path)]
        self._selection, self._files = (
            Selection(config, {*config.settings.watch} - {*self._named}),
            LocalRecord(database),
        )

    def look(self, observer: Observer | None, take: Take | None = None) -> PassResult:
        result = PassResult(directories=len(self._selection.roots))

        def examine(found: FoundFile | FsEvent) -> bool:
            try:
                is_directory = isinstance(found, FsEvent) and found.is_directory
                result.directories += is_directory
                result.files += not is_directory
                if not is_directory or self._selection.tells_of("directory"):
                    self._examine(found.path, observer, take)
            except FileNotFoundError:
                pass
            except OSError as error:
                result.problems.append(f"cannot read {found.path}: {error.strerror}")
            return False

        def scanned(problem: str) -> None:
            result.problems += filter(None, [problem])

        for path in self._named:
            examine(FoundFile(path, True, None))
        watcher = Watcher(self._selection, None, SettlingFiles(self._settings, False), scanned, examine, examine)
        watcher.rescan_if_due(time.time())
        while watcher.scanning and not self._stopping():
            watcher.scan_some(CHUNK)
        result.complete = not watcher.scanning
        return result

    def look_at(self, path: str, observer: Observer) -> str | None:
        """Returns why there is nothing to tell the observer, if that is known."""
        if not (self._repeats or self._selection.reaches(directory := os.path.dirname(path))):
            roots = ", ".join(self._selection.roots)
            return f"{directory}/ is not looked at: a scan starts at {roots}, and obeys prune, recursive and max_depth"
        if self._selection.ignores(path):
            return "it has a temporary name: see `inflight`"
        if os.path.lexists(path):
            self._examine(path, observer, None)
        return None

    def baseline(self, before: float | None) -> PassResult:
        return self.pass_over(lambda status: before is None or status.st_mtime < before, "recorded by `baseline`")

    def pass_over(self, is_old: Callable[[os.stat_result], bool], why: str) -> PassResult:
        """Record those files without reading or announcing them."""
        unsaved: list[Version] = []
        recorded = 0

        def save() -> None:
            self._files.pass_over(unsaved, f"{why}, and not announced", time.time())
            unsaved.clear()

        def take(path: str, status: os.stat_result, address: Announcement) -> None:
            nonlocal recorded
            if not is_old(status):
                return
            seen_at, recorded = min(time.time(), status.st_mtime), recorded + (not stat.S_ISDIR(status.st_mode))
            if stat.S_ISREG(status.st_mode):
                unsaved.append(file_version(path, address, stamp_of(status), None, self._settings, seen_at))
            else:
                unsaved.append(other_version(path, address, status, seen_at))
            if len(unsaved) >= CHUNK:
                save()

        Record(self._database).set_origin(ORIGIN, is_shared=False)
        result = self.look(None, take)
        save()
        result.new = recorded
        return result

    def _examine(self, path: str, observer: Observer | None, take: Take | None) -> None:
        status, tag = os.lstat(path), None if self._repeats else self._files.scanned_tag(path)
        if tag == tag_at(path, status):
            verdict, reason = Verdict.UNCHANGED, ""
        elif isinstance(chosen := self._selection.choose(path, status), Refusal):
            verdict, reason = chosen
        elif stat.S_ISREG(status.st_mode) and is_written_to(path, stamp_of(status)):
            verdict, reason = Verdict.SETTLING, "a process has it open for writing"
        else:
            verdict, reason = (
                Verdict.CHANGED if tag else Verdict.NEW,
                self._selection.rule_for(path) if observer else "",
            )
            if take:
                take(path, status, chosen)
        if observer:
            observer(path, verdict, reason)
