"""Moving a file or directory into a stage: whole, and over a name that is there only with proof that it may go."""

import ctypes
import errno
import filecmp
import os
import shutil
import stat
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import NamedTuple

from sr_poll.errors import Error, LockError
from sr_poll.lease import Lease
from sr_poll.store.items import real_path
from sr_poll.system.files import TEMPORARY, Stamp, sync_path
from sr_poll.watch.settle import is_local, is_written_to
from sr_poll.watch.stamps import contents, look
from sr_poll.watch.tree import LEASES
from sr_poll.work.claims import Claims, remove, scratch_path

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, RENAME_EXCHANGE = -100, 2
RENAME_NOREPLACE = 4 if sys.platform == "darwin" else 1
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)


class NotMoved(Error):
    """The source is where it was."""


class NameInUse(NotMoved):
    """The next stage has yet to free the name."""


class Older(Enum):
    STAYS = auto()
    GOES = auto()


class KeptAs(NamedTuple):
    path: str


Fate = Older | KeptAs  # of a file whose name a newer one wants


def is_being_displaced(path: str) -> bool:
    """A subscriber links a file to the path where it is kept, and only then renames a download over its name."""
    directory, name = os.path.split(path)
    with suppress(OSError):
        return os.lstat(path).st_nlink > 1 and any(name + TEMPORARY in other for other in os.listdir(directory))
    return False


def hand_over(
    source: str,
    directory: str,
    name: str,
    claims: Claims,
    may_go: Callable[[], bool] = lambda: True,
    patience: float = 0,
    judge: Callable[[str], Fate] = lambda _: Older.STAYS,
    is_idle: Callable[[str], bool] = lambda _: False,
) -> str:
    """Returns its new path. `may_go` is asked at the last moment.

    `judge` is asked about a file that has the name. If a worker holds that file, it is replaced only while `is_idle`.
    """
    target = os.path.join(directory, name)
    try:
        if real_path(target) == source:
            return target
        hold, shared = claims.take(directory, name, patience), False
        if hold is None and os.path.lexists(target) and is_idle(target):
            hold, shared = claims.take(directory, name + TEMPORARY), True
        if hold is None:
            raise NameInUse(f"another worker holds the name {target}")
        try:
            if "/" in name:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            _move(source, target, hold, claims.seconds, lambda: may_go() and (not shared or is_idle(target)), judge)
        finally:
            with suppress(LockError):
                hold.release()
    except FileExistsError:
        raise NameInUse(
            f"{target} is already there, and is not overwritten: nothing shows it to be an older version of {source}. "
            "Remove or rename one of them"
        ) from None
    except (OSError, LockError) as error:
        raise NotMoved(f"cannot move {source} to {directory}: {error}") from error
    return target


def _move(
    source: str, target: str, hold: Lease, seconds: float, may_go: Callable[[], bool], judge: Callable[[str], Fate]
) -> None:
    """Writers and subscribers take no lease, so what was moved is checked afterwards too."""
    before, identity = look(source), _identity(source)
    changed = NotMoved(f"{source} changed, or its lease was lost, while it was being moved")

    def confirm() -> None:
        if is_being_displaced(source) or not may_go() or look(source) != before:
            raise changed

    try:
        confirm()
        _rename_unless_there(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EEXIST):
            raise
    else:
        if _identity(target) != identity:
            _rename_unless_there(target, source)
            raise changed
        return
    with _renewed(hold, seconds):
        there = look(target)
        if not (there and _is_copy(source, target)):  # if it is, a crash came between the copy and the removal
            older = judge(target) if os.path.lexists(target) else None
            if older is Older.STAYS:
                raise FileExistsError
            try:
                _copy_to_disk(source, scratch_path(hold))
                confirm()
                if not hold.alive() or look(target) != there:
                    raise NotMoved(f"{target} changed, or the hold on its name was lost")
                _put_in_place(scratch_path(hold), target, older)
            finally:
                remove(scratch_path(hold))
        # A crash between these lines repeats the file. The other order could lose it.
        sync_path(os.path.dirname(target))
        if not (before and _discard(source, before, identity, hold.token)):
            if not there and os.path.lexists(source):
                remove(target)  # no stage has begun on it, as we hold its name
            raise changed


def _identity(path: str) -> tuple[int, ...]:
    """What a rename leaves as it is. On some network mounts that is neither the inode nor the count of links."""
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode):
        return ()
    return status.st_size, status.st_mtime_ns, *((status.st_ino, status.st_nlink) if is_local(status.st_dev) else ())


def _put_in_place(copy: str, target: str, older: Fate | None) -> None:
    if older is None:
        _rename_unless_there(copy, target)
    elif os.path.isdir(target):
        if not _rename(copy, target, RENAME_EXCHANGE):
            raise NotMoved(f"{target} is an older version, and this file system cannot replace a directory at once")
    elif older is Older.GOES:
        os.replace(copy, target)
    else:
        assert isinstance(older, KeptAs)
        os.makedirs(os.path.dirname(older.path), exist_ok=True)
        os.link(target, older.path)
        sync_path(os.path.dirname(older.path))
        os.replace(copy, target)


def _rename_unless_there(source: str, target: str) -> None:
    if not _rename(source, target, RENAME_NOREPLACE):
        _link_unless_there(source, target)


def _rename(source: str, target: str, flag: int) -> bool:
    """False if this system has no such rename."""
    old, new = os.fsencode(source), os.fsencode(target)
    with suppress(AttributeError):  # a C library that lacks the call
        if sys.platform == "darwin":
            failed = LIBC.renamex_np(old, new, flag)
        else:
            failed = LIBC.renameat2(AT_FDCWD, old, AT_FDCWD, new, flag)
        if not failed:
            return True
        if (number := ctypes.get_errno()) not in UNSUPPORTED:
            raise OSError(number, os.strerror(number))
    return False


def _link_unless_there(source: str, target: str) -> None:
    """For NFS. Where there are no hard links either, the hold on the name keeps other workers off it."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, target) from None
        os.rename(source, target)
    else:
        if _identity(source) == _identity(target):  # or else the next file has just taken its name
            os.unlink(source)


def _copy_to_disk(source: str, copy: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, copy, symlinks=True)
    else:
        shutil.copy2(source, copy)
    for path, facts in contents(copy):
        if not stat.S_ISLNK(facts.st_mode):
            sync_path(path)
    sync_path(copy)


def _is_copy(source: str, target: str) -> bool:
    ours, theirs = _outline(source), _outline(target)
    filecmp.clear_cache()
    files = (name for name, (kind, *_) in ours.items() if kind == stat.S_IFREG)
    return ours == theirs and all(filecmp.cmp(source + name, target + name, shallow=False) for name in files)


def _outline(top: str) -> dict[str, tuple[object, ...]]:
    outline: dict[str, tuple[object, ...]] = {}
    for path, facts in ((top, os.lstat(top)), *contents(top)):
        kind = stat.S_IFMT(facts.st_mode)
        detail = os.readlink(path) if kind == stat.S_IFLNK else kind == stat.S_IFREG and int(facts.st_mtime)
        outline[path[len(top) :]] = kind, detail
    return outline


def _discard(source: str, copied: Stamp, identity: tuple[int, ...], token: str) -> bool:
    """Unless it has changed since it was copied. A directory leaves in one step, so that no stage sees part of it."""
    if is_written_to(source, copied) or look(source) != copied:
        return False
    parent = os.path.dirname(source)
    swept = os.path.join(parent, LEASES)  # where a crash leaves nothing for long
    hidden = os.path.join(swept if os.path.isdir(swept) else parent, f"moved{TEMPORARY}{token}")
    os.rename(source, hidden)
    with suppress(FileNotFoundError):  # it has been swept away
        if _identity(hidden) != identity:
            _rename_unless_there(hidden, source)
            return False
    remove(hidden)
    return True


@contextmanager
def _renewed(lease: Lease, seconds: float) -> Iterator[None]:
    def renew() -> None:
        with suppress(LockError):
            while not over.wait(seconds / 3) and lease.renew(seconds):
                pass

    over = threading.Event()
    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        over.set()
