"""What sr_watch makes of a file: nothing new, a new version, or one that it knows under another name."""

import os
import time
from collections.abc import Callable, Sequence

from sr_poll.config.model import Config
from sr_poll.model import Announcement
from sr_poll.post.checksums import Content
from sr_poll.post.intake import Intake, Read, Settled
from sr_poll.post.renames import Renames
from sr_poll.post.selection import Selection
from sr_poll.post.vanishing import Vanishing
from sr_poll.post.versions import DIRECTORY, Version, across_a_rename, by_directory, file_tag, file_version, split
from sr_poll.store.database import Database
from sr_poll.store.record import Known, Record
from sr_poll.store.removals import Removals
from sr_poll.subscribe.select import RENAMED_TO
from sr_poll.system.files import Stamp
from sr_poll.wire import dump_announcement, load_announcement

NOT_IN_EVENTS = "not announced, as it is not in `events`"


class Changes(Intake):
    def __init__(
        self, config: Config, database: Database, selection: Selection, patient: bool, wake: Callable[[], None]
    ) -> None:
        super().__init__(config, database, selection, patient, wake)
        self._record, self._removals = Record(database), Removals(database)
        self.vanishing = Vanishing(database, selection, self._files)
        self._renames = Renames(database, self._files)
        self.is_first_scan = False

    def end_scan(self) -> None:
        self._files.forget_tags()
        self.unreadable = {path: text for path, text in self.unreadable.items() if os.path.lexists(path)}
        self.is_first_scan = False
        self.vanishing.sweep_all()

    def review_removals(self) -> None:
        for path in filter(os.path.lexists, self.vanishing.review()):  # a directory in a file's place, or the reverse
            self._record.keep_waiting(split(path)[0], [split(path)[1]], time.time())
            self.note(path)

    def _is_on_record(self, path: str, tag: str) -> bool:
        return self._files.scanned_tag(path) == tag

    def _without_reading(self, files: Sequence[Settled]) -> tuple[int, Sequence[Settled]]:
        known, unread, renames = self._files.look_up(path for path, _, _ in files), [], 0
        with self._renames.together():
            for file in files:
                self._renames.save_if_about(file.path)
                old = known.get(file.path)
                if old and old.tag == file_tag(file.stamp):
                    self._refresh(Version(file.path, old))  # it may have been missed meanwhile
                elif old and old.tag == DIRECTORY and not self._files.is_gone(file.path):
                    self.vanishing.note([file.path])
                elif (source := self.vanishing.source_of(file.stamp)) and self._moved(source, file, old):
                    renames += 1
                else:
                    unread.append(file)
        return renames, unread

    def _save(self, others: Sequence[Version], files: Sequence[Read]) -> int:
        now, news, untold = time.time(), list[Version](), list[Version]()
        known = self._files.look_up([*(each.path for each in others), *(each.path for each in files)])
        with self._database.transaction():
            for path, new in dict(others).items():
                old, is_directory = known.get(path), new.tag == DIRECTORY
                if old and old.tag == new.tag:
                    self._refresh(Version(path, old))
                elif old and (old.tag == DIRECTORY) != is_directory and not self._files.is_gone(path):
                    self.vanishing.note([path])
                elif self._selection.tells_of("directory" if is_directory else "link"):
                    news.append(Version(path, new._replace(changed=old is not None)))
                elif self._selection.tells_of("remove_directory" if is_directory else "remove"):
                    untold.append(Version(path, new))
            for path, stamp, address, content in files:
                if (old := known.get(path)) and self._is_unchanged(path, old, stamp, content):
                    self._refresh(Version(path, old._replace(tag=file_tag(stamp))))
                else:
                    version = self._version(Settled(path, stamp, address), content, old, now)
                    (news if self._selection.tells_of("file") else untold).append(version)
            for directory, versions in by_directory(news).items():
                self._record.queue(directory, versions)
            self._files.pass_over(untold, NOT_IN_EVENTS, now)
        self.vanishing.replaced.difference_update(path for path, _ in (*news, *untold))
        return len(news)

    def _refresh(self, version: Version) -> None:
        self._record.refresh(split(version.path)[0], [version.known])
        self.vanishing.replaced.discard(version.path)

    def _is_unchanged(self, path: str, old: Known, stamp: Stamp, content: Content) -> bool:
        """As after a chmod, or a move to another disk. A file that went, and was sent again, is news."""
        if (old.size, old.mtime, old.stamp) != (stamp.size, stamp.mtime / 1e9, str(content.sample)):
            return False
        is_back = path in self.vanishing.replaced or self._files.is_gone(path)
        return not is_back and _announcement(old).checksum == content.checksum

    def _version(self, file: Settled, content: Content, old: Known | None, now: float) -> Version:
        path, stamp, address = file
        if old and (not content.checksum or stamp.mtime / 1e9 <= (old.mtime or 0)):
            address = address._replace(changed=True)  # or Sarracenia might take it for the version that it has
        seen_at = min(now, stamp.mtime / 1e9) if self.is_first_scan and address.is_backlog and not old else now
        version = file_version(path, address, stamp, content, self._settings, seen_at)
        return Version(path, version.known._replace(changed=True)) if old else version

    def _moved(self, source: str, file: Settled, replaced: Known | None) -> bool:
        """Whether it is announced as a rename. If not, it is a new file, and its old name is removed."""
        self._renames.save_if_about(source)
        directory, name = split(source)
        story = next(iter(self._record.stories(directory, name)), None)
        if not story or across_a_rename(story.known.tag or "") != across_a_rename(file_tag(file.stamp)):
            return False
        if not self._selection.tells_of("remove") or source == file.path or _is_at(source, file.stamp):
            return False
        old, before = story.known, _announcement(story.known)
        # Subscribers move what they have under the old address, so that must be this very content.
        is_there = not (story.waiting or story.note or before.rename or file.address.rename)
        if is_there and before.base_url == file.address.base_url:
            content = self.checksums.read(file.path, file.stamp, with_checksum=False).outcome
            if isinstance(content, Content) and str(content.sample) == old.stamp:
                self._rename(source, old, file, content, replaced)
                return True
        if not os.path.lexists(source):
            self._removals.queue(directory, [name], time.time())
            self._files.forget_tags_of(source)
        return False

    def _rename(self, source: str, old: Known, file: Settled, content: Content, replaced: Known | None) -> None:
        before = _announcement(old)
        new = self._version(file, content._replace(checksum=before.checksum), replaced, time.time()).known
        # Sarracenia's subscribers would keep the old name: v2 links to it, and sr3 takes it for a path of its own host.
        removal = dump_announcement(before._replace(headers={RENAMED_TO: file.address.path}))
        rename = dump_announcement(_announcement(new)._replace(operation="rename", other_path=before.path))
        self._renames.add(Version(source, old._replace(details=removal)), Version(file.path, new), rename)
        self.vanishing.replaced -= {source, file.path}


def _announcement(known: Known) -> Announcement:
    return load_announcement(known.details or "")


def _is_at(path: str, stamp: Stamp) -> bool:
    try:
        return os.lstat(path).st_ino == stamp.inode
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
