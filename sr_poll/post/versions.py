"""Local paths as rows of the poller's record."""

import os
import stat
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, to_text
from sr_poll.post.checksums import Content
from sr_poll.runtime.relay import as_known
from sr_poll.store.database import Database
from sr_poll.store.record import Known, Record
from sr_poll.system.files import Stamp, is_inside
from sr_poll.watch.stamps import stamp_of

T = TypeVar("T")

DIRECTORY = "directory"  # the tag of each


class Version(NamedTuple):
    path: str
    known: Known


def split(path: str) -> tuple[str, str]:
    """As the record has them: the top is the empty string."""
    directory, _, name = path.rpartition("/")
    return directory, name


def by_directory(items: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    found: dict[str, list[T]] = {}
    for path, item in items:
        found.setdefault(split(path)[0], []).append(item)
    return found


def file_tag(stamp: Stamp) -> str:
    """It changes with any write, even one that puts the size and time back. The device may change at a reboot."""
    return f"{stamp.inode} {stamp.size} {stamp.mtime} {stamp.ctime}"


def across_a_rename(tag: str) -> str:
    return tag.rpartition(" ")[0]


def tag_at(path: str, status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode):
        return DIRECTORY
    if stat.S_ISLNK(status.st_mode):
        return f"link {os.readlink(path)!a}"
    return file_tag(stamp_of(status))


def file_version(
    path: str, address: Announcement, stamp: Stamp, content: Content | None, settings: Settings, seen_at: float
) -> Version:
    """`content` is None for one that is recorded unread."""
    mtime, keeps_time = stamp.mtime / 1e9, settings.preserve_time
    file = address._replace(
        size=stamp.size,
        checksum=content and content.checksum,
        mtime=mtime if keeps_time else None,
        atime=content.atime if content and keeps_time else None,
        mode=content.mode if content and settings.preserve_mode else None,
    )
    sample = content and str(content.sample)
    known = as_known(file, seen_at)._replace(name=split(path)[1], mtime=mtime, tag=file_tag(stamp), stamp=sample)
    return Version(path, known)


def other_version(path: str, address: Announcement, status: os.stat_result, now: float) -> Version:
    """Of a link or a directory."""
    if stat.S_ISDIR(status.st_mode):
        file = address._replace(operation="directory", mode=status.st_mode & 0o7777)
    else:
        target, base_dir = os.readlink(path), path.removesuffix(address.path)
        if os.path.isabs(target) and is_inside(target, base_dir):  # so that it leads to the subscriber's own copy
            target = os.path.relpath(target, os.path.dirname(path))
        file = address._replace(operation="link", other_path=target)
    return Version(path, as_known(file, now)._replace(name=split(path)[1], tag=tag_at(path, status)))


class LocalRecord:
    def __init__(self, database: Database) -> None:
        self._record = Record(database)
        self._scanned: dict[str, dict[str, str]] = {}  # tags, of the directory that a scan is in and those above it

    def look_up(self, paths: Iterable[str]) -> dict[str, Known]:
        """Gone or not, unless they have been removed."""
        names = by_directory((path, split(path)[1]) for path in paths)
        return {
            f"{directory}/{name}": known
            for directory in names
            for name, known in self._record.look_up(directory, names[directory]).items()
        }

    def tags(self, directory: str) -> dict[str, str]:
        """Of the names that are not gone."""
        rows = chain.from_iterable(self._record.summary_rows(directory, 0))
        return {to_text(name): tag for name, _, _, tag, _ in rows}

    def scanned_tag(self, path: str) -> str | None:
        """As it was when a scan came to its directory."""
        directory, name = split(path)
        if directory not in self._scanned:
            above = {each: tags for each, tags in self._scanned.items() if is_inside(directory, each)}
            self._scanned = above | {directory: self.tags(directory)}
        return self._scanned[directory].get(name)

    def forget_tags(self) -> None:
        self._scanned = {}

    def forget_tags_of(self, *paths: str) -> None:
        """The others are kept, or a scan would read a large directory's again after each rename."""
        for directory, name in map(split, paths):
            self._scanned.get(directory, {}).pop(name, None)

    def is_gone(self, path: str) -> bool:
        return any(file.gone_at for file in self._record.stories(*split(path))[:1])

    def pass_over(self, versions: Sequence[Version], note: str, now: float) -> None:
        if versions:
            self._record.take_as_done(list(by_directory(versions).items()), note, now)
