"""`file:`, a directory on this machine. Callers decide which paths may be read and written."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Missing, RemoteError, Unavailable
from sr_poll.model import SECOND, Entry, Kind, Listing
from sr_poll.remote.download import CHUNK, Download, not_a_file
from sr_poll.remote.failures import RequestOnlyError
from sr_poll.remote.one_at_a_time import OneAtATime
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import Request
from sr_poll.remote.spool import Spool
from sr_poll.remote.writer import NotCreated, Writer, run_through
from sr_poll.system.files import sync, sync_path

KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "dir", stat.S_IFLNK: "link"}
MOUNT_IS_AWAY = (errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN, errno.EHOSTUNREACH)
FULL = (errno.ENOSPC, errno.EDQUOT)
NO_SYNC = (errno.EACCES, errno.EINVAL, errno.ENOTSUP)  # of a drop box that is closed to reading, or on some mounts
SYNC_EVERY = 64 << 20  # bytes, so that the last sync fits in the deadline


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

    def write(self, request: Request) -> object:
        return run_through(FileWriter(request, self.thread).answer())


class FileWriter(Writer):
    """What it has written outlasts a power cut."""

    async def store(self, path: str, file: Outgoing, is_retry: bool) -> int | None:
        request, deadline = self.request, self.carrier.deadline
        try:
            with _translated(request):
                out = open(request.raw(path), "wb", opener=_create)  # noqa: SIM115
        except RemoteError as refusal:
            raise NotCreated(refusal) from None
        with _translated(request), out:
            for piece in file.pieces():
                out.write(piece)
                deadline.start()
                if out.tell() % SYNC_EVERY < len(piece):
                    sync(out.fileno())
            out.flush()
            self._set_attributes(out.fileno())
            sync(out.fileno())
            if path == request.path:
                _sync_directory_of(request.raw_path)
            return os.fstat(out.fileno()).st_size

    async def look(self, path: str) -> Entry:
        with _translated(self.request):
            size = os.lstat(self.request.raw(path)).st_size
        return Entry("", "dir" if os.path.isdir(self.request.raw(path)) else "file", size)

    async def move(self, path: str, to: str) -> None:
        self.carrier.deadline.check()  # the request may have been given up on
        with _translated(self.request):
            os.replace(self.request.raw(path), self.request.raw(to))
            _sync_directory_of(self.request.raw(to))

    async def delete(self, path: str) -> None:
        with _translated(self.request):
            os.unlink(self.request.raw(path))

    async def add_directory(self, path: str) -> None:
        raw, mode = self.request.raw(path), self.request.directory_mode
        with _translated(self.request):
            try:
                os.mkdir(raw)
            except OSError:
                if os.path.isdir(raw):
                    return
                raise
            if mode is not None:
                with contextlib.suppress(OSError):
                    os.chmod(raw, mode | os.stat(raw).st_mode & stat.S_ISGID)
            _sync_directory_of(raw)

    async def remove_directory(self) -> None:
        with _translated(self.request):
            os.rmdir(self.request.raw_path)

    async def add_link(self, path: str, target: str, hard: bool) -> None:
        request = self.request
        with _translated(request):
            if hard:
                os.link(request.raw(target), request.raw(path), follow_symlinks=False)
            else:
                os.symlink(request.encode(target), request.raw(path))

    def _set_attributes(self, descriptor: int) -> None:
        upload = self.request.upload
        assert upload
        for attribute in self.wanted():
            try:
                os.chmod(descriptor, upload.mode or 0) if attribute == "mode" else os.utime(descriptor, upload.times)
            except OSError as refusal:
                self.note_setting(attribute, refusal)


def _create(path: bytes | str, flags: int) -> int:
    """Never through a link, nor into a file that has other names or a reader."""
    return os.open(path, flags | os.O_EXCL, 0o666)


def _sync_directory_of(path: bytes) -> None:
    """Its failure is no refusal: the step before it has been done."""
    directory = os.fsdecode(os.path.dirname(path))
    try:
        sync_path(directory)
    except OSError as error:
        if error.errno not in NO_SYNC:
            raise RequestOnlyError(Unavailable(f"{directory}: {error.strerror}")) from error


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
        if error.errno in MOUNT_IS_AWAY + FULL:
            raise Unavailable(f"{request.path}: {error.strerror}") from error
        kind = Missing if isinstance(error, FileNotFoundError | NotADirectoryError) else RemoteError
        raise kind(f"{request.path}: {error.strerror}") from error
