"""Where a customer has a copy in place of a link, sends it again when what the link leads to is announced."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.hooks import HookFile
from sr_poll.identity import hashed
from sr_poll.model import Announcement
from sr_poll.send.local_files import path_of
from sr_poll.store.database import Database
from sr_poll.store.link_copies import LinkCopies, LinkCopy
from sr_poll.subscribe.additions import made_task
from sr_poll.subscribe.task import State, Task
from sr_poll.wire import dump_announcement, load_announcement

RENEWAL = "renewal"  # the moment of its message: all the plugins see it
MOST_LINKS = 40  # on one way, as for the kernel


class Links:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._copies = settings, LinkCopies(database)

    def note_copy(self, task: Task, sent: os.stat_result | None) -> None:
        """In the transaction that commits the task."""
        file = (task.decoded or task.announcement)._replace(operation="link", replay=None)
        for link in self._paths(task.announcement):
            self._copies.add(LinkCopy(link, _stamp(sent), dump_announcement(file)), _way(link))

    def renewals(self, tasks: Sequence[Task], now: float) -> list[Task]:
        """Even a file that the rules reject may be wanted under a link's name."""
        if not self._copies.any():
            return []
        files = [task.announcement for task in tasks if task.state is not State.FAILED]
        files += [
            file._replace(path=file.other_path) for file in files if file.operation == "rename" and file.other_path
        ]
        paths = {path for file in files for path in self._paths(file)}
        self._copies.remove(path for path in paths if not os.path.islink(path))
        made = []
        for link, stamp, announcement in self._copies.leading_through(paths):
            with suppress(OSError):
                if os.path.islink(link) and os.path.isfile(link) and stamp != (latest := _stamp(os.stat(link))):
                    version = hashed(ascii((link, latest, now)).encode())
                    file = load_announcement(announcement)._replace(published=now, version=version)
                    made.append(made_task(HookFile(file), RENEWAL))
                    self._copies.add(LinkCopy(link, latest, announcement), _way(link))
        return made

    def _paths(self, file: Announcement) -> Iterator[str]:
        """None if it is no file of ours."""
        with suppress(BadMessage):
            yield _in_real_directory(path_of(file, self._settings))


def _stamp(facts: os.stat_result | None) -> str:
    return f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns}" if facts else ""


def _in_real_directory(path: str) -> str:
    directory, name = os.path.split(path)
    return os.path.join(os.path.realpath(directory), name)


def _way(link: str) -> set[str]:
    """What it leads to, and each link on the way there, to a directory too."""
    way, links = set[str](), [link]
    while links and len(way) < MOST_LINKS:
        with suppress(OSError):
            path = os.path.join(os.path.dirname(link := links.pop()), os.readlink(link))
            above = [path.rsplit("/", levels)[0] for levels in range(1, path.count("/"))]
            found = set(map(_in_real_directory, (path, *filter(os.path.islink, above)))) - way
            way |= found
            links += filter(os.path.islink, found)
    return way
