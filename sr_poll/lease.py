"""Advisory locks that expire, kept as plain directories and safe on a shared mount.

A lock is a directory `MARKER.LABEL` with one empty file in it, `TOKEN@EXPIRY`. An empty lock is free.

- It is taken by renaming a finished draft onto that name, which fails unless the name is absent or empty.
- It is renewed by renaming the file, and released or broken by removing it.

The file's name changes with each holder and each renewal, so whoever acts on an old look changes nothing.
Each step is one atomic call, and a crash between any two leaves a lock that is free or that expires.
"""

import errno
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sr_poll.errors import ConfigError, LockError, LockTaken

MARKER = "tlock"
PATIENCE = 2.5
SYSTEM_CONF = "/etc/tlock.conf"
LONGEST_NAME = 255
HOLDER = re.compile(r"([\w-]+)@(\d+\.\d+)")
GONE = (errno.ENOENT, errno.ESTALE)
OCCUPIED = (errno.ENOTEMPTY, errno.EEXIST)


class Holder(NamedTuple):
    token: str
    expiry: float
    path: str


class Locks:
    """The locks of one directory. With `make`, it is made when missing, as open to others as its parent is."""

    def __init__(self, directory: str, marker: str = MARKER, patience: float = PATIENCE, make: bool = False) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", marker, re.ASCII):
            raise ConfigError(f"the marker {marker!r} must be 1 to 64 letters, digits, - and _")
        self.directory, self.marker, self.patience, self._make = directory, marker, patience, make
        self._mode: int | None = None

    def take(self, label: str, seconds: float, patience: float | None = None, token_prefix: str = "") -> str | None:
        """A token, or None if others held the lock for all of `patience`."""
        path, token = self._path(label), token_prefix + os.urandom(12).hex()
        give_up = time.monotonic() + (self.patience if patience is None else patience)
        with self._explained():
            while not (self._clear_expired(path) and self._place(path, token, seconds)):
                if (left := give_up - time.monotonic()) <= 0:
                    return None
                time.sleep(min(left, 0.005 + os.urandom(1)[0] / 8000))
        return token

    def renew(self, label: str, token: str, seconds: float) -> bool:
        """Make it expire `seconds` from now. False if it is no longer this token's."""
        with self._explained():
            # Another user of the same token may rename it first; then look again.
            while (holder := self.holder(label)) and holder.token == token:
                if _done(os.rename, holder.path, f"{self._path(label)}/{_holder_name(token, seconds)}"):
                    return True
        return False

    def release(self, label: str, token: str) -> bool:
        """False if it is no longer this token's."""
        if was_ours := self.vacate(label, token):
            self.clear_away([label])
        return was_ours

    def vacate(self, label: str, token: str) -> bool:
        """As `release`, but it leaves the empty lock behind."""
        with self._explained():
            while (holder := self.holder(label)) and holder.token == token:
                if _done(os.unlink, holder.path):
                    return True
        return False

    def clear_away(self, labels: Iterable[str]) -> None:
        """Those that are empty. Anyone may, at any time."""
        with self._explained():
            for label in labels:
                _done(os.rmdir, self._path(label))

    def alive(self, label: str, token: str) -> bool:
        holder = self.holder(label)
        return holder is not None and holder.token == token

    def holder(self, label: str) -> Holder | None:
        """Who has it, unless it is free or has expired."""
        path = self._path(label)
        with self._explained():
            return next((holder for holder in _holders(path) if holder.expiry > time.time()), None)

    def zing(self) -> None:
        """Clear out expired locks, and the drafts of takers that died."""
        with self._explained():
            for name in _names(self.directory):
                path = f"{self.directory}/{name}"
                with suppress(NotADirectoryError, LockError):  # not one of ours
                    if name.startswith(f"{self.marker}.") and self._clear_expired(path):
                        _done(os.rmdir, path)
                    elif draft := re.fullmatch(rf"\.{self.marker}\.{HOLDER.pattern}", name):
                        _clear_draft(path, float(draft[2]))

    def _path(self, label: str) -> str:
        name = f"{self.marker}.{label}"
        if not label or "/" in label or "\0" in label or len(os.fsencode(name)) > LONGEST_NAME:
            raise ConfigError(f"the label {label[:80]!r} must be part of a file name: not empty or too long, and no /")
        return f"{self.directory}/{name}"

    def _clear_expired(self, path: str) -> bool:
        """Whether it looks free."""
        return all(holder.expiry <= time.time() and _done(os.unlink, holder.path) for holder in _holders(path))

    def _place(self, path: str, token: str, seconds: float) -> bool:
        holder = _holder_name(token, seconds)
        draft = f"{self.directory}/.{self.marker}.{holder}"
        self._make_draft(draft)
        try:
            os.close(os.open(f"{draft}/{holder}", os.O_CREAT | os.O_EXCL, 0o444))
            # Over NFS, a rename whose reply was lost is reported as failed.
            placed = _done(os.rename, draft, path) or os.path.exists(f"{path}/{holder}")
        except OSError:
            _clear_draft(draft)
            raise
        if not placed:
            _clear_draft(draft)
        return placed

    def _make_draft(self, draft: str) -> None:
        while True:
            try:
                self._mode = self._mode or os.stat(self.directory).st_mode
                _mkdir(draft, self._mode)
                return
            except FileNotFoundError:
                if not self._make or os.path.islink(self.directory):
                    raise
            parent_mode = os.stat(os.path.dirname(self.directory)).st_mode
            with suppress(FileExistsError, FileNotFoundError):  # others make and remove it too
                _mkdir(self.directory, parent_mode)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LockError(f"cannot keep locks in {self.directory}: {error}") from error


class Lease(NamedTuple):
    """A lock that was taken."""

    locks: Locks
    label: str
    token: str

    def renew(self, seconds: float) -> bool:
        return self.locks.renew(self.label, self.token, seconds)

    def alive(self) -> bool:
        return self.locks.alive(self.label, self.token)

    def release(self) -> bool:
        return self.locks.release(self.label, self.token)


@contextmanager
def lock(
    label: str,
    seconds: float,
    patience: float | None = None,
    *,
    directory: str | os.PathLike[str] | None = None,
    marker: str | None = None,
) -> Iterator[Lease]:
    """Hold a lock for the block, or for `seconds` if that is shorter and it is not renewed. Raises LockTaken."""
    locks = configured(None if directory is None else os.fspath(directory), marker, patience)
    token = locks.take(label, seconds)
    if token is None:
        raise LockTaken(f"the lock {label!r} in {locks.directory} is taken")
    try:
        yield Lease(locks, label, token)
    finally:
        locks.release(label, token)


def configured(directory: str | None = None, marker: str | None = None, patience: float | str | None = None) -> Locks:
    """What is not given comes from the environment, else the file named by `tlock_conf`, else /etc/tlock.conf."""
    chosen = _read_conf(SYSTEM_CONF) if os.path.exists(SYSTEM_CONF) else {}
    if conf := os.environ.get("tlock_conf"):  # noqa: SIM112
        chosen |= _read_conf(conf)
    for name, given in (("dir", directory), ("marker", marker), ("patience", patience)):
        if given is not None:
            chosen[name] = str(given)
        elif inherited := os.environ.get(f"tlock_{name}"):
            chosen[name] = inherited
    if "dir" not in chosen:
        from sr_poll.system.places import make_private_dir, state_root

        make_private_dir(own := state_root() / "locks")
        chosen["dir"] = str(own)
    if not os.path.isdir(chosen["dir"]):
        raise ConfigError(f"there is no directory {chosen['dir']!r} to keep locks in")
    waiting = parse_seconds(chosen.get("patience", PATIENCE), "the patience")
    return Locks(os.path.abspath(chosen["dir"]), chosen.get("marker", MARKER), waiting)


def parse_seconds(given: str | float, what: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(given)) < 1e12:
            return seconds
    raise ConfigError(f"{what} must be a number of seconds, not {given!r}")


def _read_conf(path: str) -> dict[str, str]:
    try:
        with open(path, errors="surrogateescape") as file:
            lines = [line.strip() for line in file]
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from error
    found = {}
    for number, line in enumerate(lines, 1):
        if setting := re.fullmatch(r"(?:tlock_)?(dir|marker|patience)(?:\s*=\s*|\s+)(.+)", line):
            found[setting[1]] = setting[2]
        elif line and not line.startswith("#"):
            raise ConfigError(f"{path}:{number}: write dir, marker or patience, and then its value")
    return found


def _holder_name(token: str, seconds: float) -> str:
    if not 0 < seconds < math.inf:
        raise ConfigError(f"a lock must last more than 0 seconds, not {seconds:g}")
    return f"{token}@{time.time() + seconds:.3f}"


def _holders(path: str) -> list[Holder]:
    holders = []
    for name in _names(path):
        if not (found := HOLDER.fullmatch(name)):
            raise LockError(f"{path} holds {name!r}, so it is not a lock: remove it, or use another label")
        holders.append(Holder(found[1], float(found[2]), f"{path}/{name}"))
    return holders


def _names(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError as error:
        if error.errno in GONE:
            return []
        raise


def _mkdir(path: str, parent_mode: int) -> None:
    """Whoever may take a lock must be able to break an expired one, whatever our umask."""
    os.mkdir(path)
    if parent_mode & 0o022:
        os.chmod(path, parent_mode & 0o2777)


def _clear_draft(draft: str, expiry: float = 0) -> None:
    # Long after it expired, so that a taker that is merely slow cannot go on to place an emptied draft.
    if expiry + 60 < time.time():
        for holder in _holders(draft):
            _done(os.unlink, holder.path)
        _done(os.rmdir, draft)


def _done(step: Callable[..., None], *paths: str) -> bool:
    """False if another process was first."""
    try:
        step(*paths)
    except OSError as error:
        if error.errno in GONE + OCCUPIED:
            return False
        raise
    return True
