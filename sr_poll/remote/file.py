"""`file:`, a directory on this machine. Callers decide which paths may be read."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Missing, RemoteError, Unavailable
from sr_poll.model import SECOND, Entry, Kind, Listing
from sr_poll.remote.download import CHUNK, Download, not_a_file
from sr_poll.remote.one_at_a_time import OneAtATime
from sr_poll.remote.request import Request
from sr_poll.remote.spool import Spool

KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
MOUNT_IS_AWAY = (errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)


class FileConnection(OneAtATime):
    logs_in = False

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        return "", 0

    def list(self, request: Request) -> Listing:
        entries = []
        with _translated(request), os.scandir(request.raw_path) as found, Spool(request) as limits:
            for count, item in enumerate(found, 1):
                try:
                    facts = item.stat(follow_symlinks=False)
                except FileNotFoundError:  # gone since it was listed
                    continue
                if stat.S_IFMT(facts.st_mode) in KINDS:
                    entries.append(_entry(request.decode(item.name), facts))
                if not count % 1000:
                    limits.count(0, 1000)
                    self.deadline.start()
        return Listing(entries)

    def stat(self, request: Request) -> Entry:
        with _translated(request):
            facts = os.stat(request.raw_path)
        if stat.S_IFMT(facts.st_mode) not in KINDS:
            raise not_a_file(request)
        return _entry(request.name, facts)

    def real_path(self, request: Request) -> str:
        with _translated(request):
            return request.decode(os.path.realpath(request.raw_path, strict=True))

    def fetch(self, request: Request) -> Entry:
        if self.stat(request).kind != "file":  # merely opening a device can set it off
            raise not_a_file(request)
        download = Download(request, self.thread)
        with _translated(request), open(request.raw_path, "rb", buffering=0, opener=_open_at_once) as file:
            before = os.fstat(file.fileno())
            if not stat.S_ISREG(before.st_mode):
                raise not_a_file(request)
            facts = _exact_entry(request.name, before)
            download.begin(facts, file.seek(download.resumable_from(facts)))
            while data := file.read(CHUNK):
                download.write(data)
            after = _exact_entry(request.name, os.fstat(file.fileno()))
            return download.finish(after, may_be_longer=True)._replace(tag=None)

    def remove(self, request: Request) -> None:
        with _translated(request):
            os.unlink(request.raw_path)


def _open_at_once(path: bytes | str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)


def _entry(name: str, facts: os.stat_result) -> Entry:
    mode = facts.st_mode
    return Entry(name, KINDS[stat.S_IFMT(mode)], facts.st_size, True, facts.st_mtime // 1, SECOND, stat.S_IMODE(mode))


def _exact_entry(name: str, facts: os.stat_result) -> Entry:
    return _entry(name, facts)._replace(tag=f"{facts.st_ino}-{facts.st_mtime_ns}")


@contextlib.contextmanager
def _translated(request: Request) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise
    except OSError as error:
        if error.errno in MOUNT_IS_AWAY:
            raise Unavailable(f"{request.path}: {error.strerror}") from error
        kind = Missing if isinstance(error, FileNotFoundError | NotADirectoryError) else RemoteError
        raise kind(f"{request.path}: {error.strerror}") from error
