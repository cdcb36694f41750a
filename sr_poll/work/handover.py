"""Moving a file or directory into a stage: whole, and never over a name that is there."""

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

from sr_poll.disk import sync_path
from sr_poll.errors import Error, LockError
from sr_poll.lease import Lease
from sr_poll.store.items import real_path
from sr_poll.work.claims import Claims, remove, scratch_path
from sr_poll.work.stage import LEASES, TEMPORARY
from sr_poll.work.stamps import contents, look

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD, RENAME_NOREPLACE, RENAME_EXCL = -100, 1, 4
UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)


class NotMoved(Error):
    """The source is where it was."""


class NameInUse(NotMoved):
    """The next stage has yet to free the name."""


def hand_over(
    source: str,
    directory: str,
    name: str,
    claims: Claims,
    may_go: Callable[[], bool] = lambda: True,
    patience: float = 0,
) -> str:
    """Returns its new path. `may_go` is asked at the last moment."""
    target = os.path.join(directory, name)
    try:
        if real_path(target) == source:
            return target
        hold = claims.take(directory, name, patience)
        if hold is None:
            raise NameInUse(f"another worker holds the name {target}")
        try:
            if "/" in name:
                os.makedirs(os.path.dirname(target), exist_ok=True)
            _move(source, target, hold, claims.seconds, may_go)
        finally:
            with suppress(LockError):
                hold.release()
    except FileExistsError:
        raise NameInUse(f"{target} is already there, and is not overwritten") from None
    except (OSError, LockError) as error:
        raise NotMoved(f"cannot move {source} to {directory}: {error}") from error
    return target


def _move(source: str, target: str, hold: Lease, seconds: float, may_go: Callable[[], bool]) -> None:
    before = look(source)

    def confirm() -> None:
        if not may_go() or look(source) != before:
            raise NotMoved(f"{source} changed, or its lease was lost, while it was being moved")

    try:
        confirm()
        _rename_unless_there(source, target)
        return
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EEXIST):
            raise
    with _renewed(hold, seconds):
        if not os.path.lexists(target):
            try:
                _copy_to_disk(source, scratch_path(hold))
                confirm()
                if not hold.alive():
                    raise NotMoved(f"the hold on the name {target} was lost")
                _rename_unless_there(scratch_path(hold), target)
            finally:
                remove(scratch_path(hold))
        elif not _is_copy(source, target):  # if it is, a crash came between the copy and the removal
            raise FileExistsError
        # A crash between these lines repeats the file. The other order could lose it.
        sync_path(os.path.dirname(target))
        confirm()
        _discard(source, hold.token)


def _rename_unless_there(source: str, target: str) -> None:
    old, new = os.fsencode(source), os.fsencode(target)
    with suppress(AttributeError):  # a C library that lacks the call
        if sys.platform == "darwin":
            failed = LIBC.renamex_np(old, new, RENAME_EXCL)
        else:
            failed = LIBC.renameat2(AT_FDCWD, old, AT_FDCWD, new, RENAME_NOREPLACE)
        if not failed:
            return
        if (number := ctypes.get_errno()) not in UNSUPPORTED:
            raise OSError(number, os.strerror(number))
    _link_unless_there(source, target)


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


def _discard(source: str, token: str) -> None:
    """A directory leaves in one step, so that no stage sees part of it."""
    if os.path.isdir(source):
        parent = os.path.dirname(source)
        swept = os.path.join(parent, LEASES)  # where a crash leaves nothing for long
        hidden = os.path.join(swept if os.path.isdir(swept) else parent, f"moved{TEMPORARY}{token}")
        os.rename(source, hidden)
        source = hidden
    remove(source)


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
