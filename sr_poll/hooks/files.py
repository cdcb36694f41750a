"""What every dialect does with a file: its working directory, and a change of its address or name."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from sr_poll.config import patterns
from sr_poll.config.model import Rule
from sr_poll.config.rules import Matcher, as_served
from sr_poll.config.urls import without_password
from sr_poll.model import Announcement, Listed

_CLONE_FS = 0x200


class _WorkingDirectory(threading.local):
    lock = threading.RLock()  # the process's, unless the thread has a directory of its own


_here = _WorkingDirectory()


def own_working_directory() -> None:
    """For a thread whose hooks run beside others. Where the system refuses, those that change directory take turns."""
    import ctypes  # which few processes ever need

    if sys.platform == "linux" and ctypes.CDLL(None).unshare(_CLONE_FS) == 0:
        _here.lock = threading.RLock()


@contextlib.contextmanager
def beside(target: str) -> Iterator[None]:
    """Sarracenia's plugins open `new_file` as it stands.

    The working directory is the whole process's. So every path of ours is absolute from the moment that it is read,
    and two configs in one process do not change directory at once.
    """
    with _here.lock, contextlib.chdir(os.path.dirname(target) or "."):
        yield


def absolute(path: str) -> str:
    """While the hook's turn lasts, for later another may have changed directory."""
    if os.path.isabs(path):
        return path
    with _here.lock:
        return os.path.abspath(path)


def moved(file: Announcement, base_url: str, path: str) -> Announcement:
    if not isinstance(path, str) or not path:
        raise ValueError("it names no path")
    if path != file.path:
        file = file._replace(path=path, fetch_path=None, fetch_query=None, listed=None)
    elif file.listed and base_url != file.base_url:  # another server has times and tags of its own
        file = file._replace(listed=Listed(file.listed.size, file.listed.size_exact, is_a_copy=True))
    return file._replace(base_url=without_password(base_url))


def changes(before: Announcement, after: Announcement) -> dict[str, object]:
    """A plugin is shown less than an announcement holds, so only the fields that it altered are taken over."""
    altered: dict[str, object] = {
        field: new for field, old, new in zip(before._fields, before, after, strict=True) if old != new
    }
    return altered | {"listed": None} if "size" in altered else altered


def renamed(file: Announcement, rename: str | None) -> Announcement:
    """One that ends in a slash is a directory for the file."""
    return file._replace(rename=rename + file.path.rpartition("/")[2] if rename and rename.endswith("/") else rename)


class PostRules:
    """A poll's rules, for the files that a plugin finds in one pass."""

    def __init__(self, rules: tuple[Rule, ...], now: float) -> None:
        self._matcher, self._now, self._rules = Matcher(rules, now) if rules else None, now, rules

    def chosen(self, file: Announcement) -> Announcement | None:
        if not self._matcher:
            return file
        url = file.url + (f"?{file.fetch_query}" if file.fetch_query and not file.fetch_path else "")
        found = self._matcher.match(url, file.path.rpartition("/")[2])
        if not found or not found[0].accept:
            return None
        rename = found[0].rename
        file = renamed(file, patterns.expand(rename, self._now)) if rename and not file.rename else file
        return as_served(file, found[0], self._rules[-1], file.path)
