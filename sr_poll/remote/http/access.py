"""Downloads and pages over HTTP, as web servers and S3 have them in common."""

import functools
import re
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from email.utils import formatdate
from typing import ClassVar

from sr_poll.errors import Missing, NotAListing, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.model import NOTHING, PAGE_ENDINGS, PAGE_TYPES, SECOND, Entry
from sr_poll.remote.download import CHUNK, Download, is_settled
from sr_poll.remote.failures import RequestOnlyError, Requeued, Throttled
from sr_poll.remote.http import route
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.browser import failure, http_time
from sr_poll.remote.http.host import Job, Rest, WebHost
from sr_poll.remote.http.loop import aside
from sr_poll.remote.http.ranges import Ranges
from sr_poll.remote.http.response import Response
from sr_poll.remote.http.throttling import throttle_words
from sr_poll.remote.limits import USUAL_CONNECTIONS, HostLimits
from sr_poll.remote.request import BIG, LARGE, Request
from sr_poll.remote.scheduler import Access
from sr_poll.remote.shared import SharedNotes
from sr_poll.remote.spool import IN_MEMORY, Spool

MOST_MIRRORS = 8
NO_RANGES_FOR = 3600.0
MOST_SWELLING = 300  # of a packed listing; gzip can reach 1,000
CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})$")
LENGTH = re.compile(r"\d{1,19}", re.ASCII)


class HttpAccess(Access, ABC):
    """Made for each request. Has a coroutine for each of `Site`'s methods, with the same contract."""

    logs_in = False  # the first request connects
    usual_connections: ClassVar[int] = USUAL_CONNECTIONS
    offers_http2: ClassVar[bool] = True
    job: Job
    origin: WebOrigin

    @classmethod
    def new_host(cls, shared: SharedNotes) -> WebHost:
        return WebHost(cls._answer, HostLimits(shared, cls.usual_connections), offers_http2=cls.offers_http2)

    @classmethod
    async def _answer(cls, job: Job) -> object:
        access = cls(job.endpoint, job.account, job.deadline)
        access.job, job.host.origin = job, access.origin
        return await getattr(access, "write" if job.request.writes else job.request.action)(job.request)

    @abstractmethod
    def locate(self, request: Request) -> WebAddress:
        """The address of the request's path."""

    @abstractmethod
    async def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING
    ) -> tuple[WebAddress, Response]:
        """The final reply, whatever its status, and where it came from."""

    def identify(self) -> str:
        if self.origin.scheme != "https":
            raise Unsupported(f"{self.origin} does not use TLS, so it has no certificate to pin")
        return route.identify(self.origin, self.endpoint, self.account.settings.ca_file, self.deadline.seconds)

    async def home(self, request: Request) -> str:
        return "/"

    async def write(self, request: Request) -> object:
        raise Unsupported(f"{request.path}: nothing can be written through {self.endpoint.scheme}:")

    async def fetch(self, request: Request) -> Entry | Rest:
        job, asked = self.job, self.locate(request)
        download = Download(request, job)
        resumed = await self._resume(download, asked) if download.kept else None
        address, response, offset = resumed or (*await self.ask("GET", asked), 0)
        if response.status not in ((206,) if offset else (200, 203)):
            raise await self.failure(address, response)
        self.check_is_the_file(asked, address, response)
        facts, request.answered = facts_of(request.name, response), True
        is_small = max(response.received, facts.size or 0) < LARGE
        if response.is_here and is_small and _is_framed(response) and not (offset or request.settings.kbytes_ps):
            return Rest(_write_whole, download, facts, self._unless_throttled(await response.read(), facts))
        job.host.note_size(job, facts.size or 0)
        provable = (facts.size or 0) >= LARGE and self.is_provable(facts, response)
        await aside(functools.partial(download.begin, facts, offset, provable=provable))
        if provable and self._is_worth_ranges(request, facts, offset, response):
            await self._read_in_ranges(download, asked, facts, response)
        else:
            while chunk := await response.read():
                await aside(download.write, chunk if download.position else self._unless_throttled(chunk, facts))
                await job.keep_pace()
        return download.finish(await self._look_again(request, address, response, facts, download.position))

    async def failure(self, address: WebAddress, response: Response) -> Exception:
        body = await response.head()
        error = failure(address, response)
        if type(error) is RemoteError and (words := throttle_words(body, is_an_error=True)):
            error = Throttled(f"{error}: {words}")
        if isinstance(error, Unreachable) and address.origin != self.origin and error.retry_after is None:
            return Unavailable(str(error))
        return error

    def check_is_the_file(self, asked: WebAddress, reached: WebAddress, response: Response) -> None:
        """Raise if a successful reply is something else, such as a login page."""

    def is_provable(self, facts: Entry, response: Response) -> bool:
        """An ETag alone proves nothing: nginx makes it from the size and the second."""
        return is_settled(facts, http_time(response.headers.get("date")) or time.time())

    def may_change_midway(self, response: Response) -> bool:
        """True of a plain file. A page that is made for each request has new stamps each time, which mean nothing."""
        return _offers_ranges(response)

    async def read_body(self, request: Request, response: Response) -> bytes:
        """The whole of a listing, unpacked."""
        request.answered = True
        unpacker = _Unpacker(request, response)
        with Spool(request) as spool:
            while chunk := await response.read():
                if response.received <= CHUNK and not unpacker.is_needed:
                    spool.add(chunk)
                else:
                    await aside(unpacker.add, chunk, spool)
            unpacker.check_ended()
            body = spool.rewind().read() if response.received <= CHUNK else await aside(spool.rewind().read)
        return self._unless_throttled(body)

    def _unless_throttled(self, start: bytes, file: Entry | None = None) -> bytes:
        """The start of a listing or a file. A page that was asked for as a file may say what it likes."""
        request = self.job.request
        if file and (file.media_type not in PAGE_TYPES or file.name.lower().endswith(PAGE_ENDINGS)):
            return start
        if (words := throttle_words(start, is_an_error=False)) and len(start) != request.size_hint:
            raise Throttled(f"{self.locate(request)}: the server sent a page that says: {words}")
        return start

    async def _resume(self, download: Download, asked: WebAddress) -> tuple[WebAddress, Response, int] | None:
        """A reply to go on with, and its offset, if the earlier download can be continued."""
        kept = _entry_with_stamp(download.kept[0]) if download.kept else None
        offset = download.resumable_from(kept) if kept else 0
        if not kept or not offset:
            return None
        address, response = await self.ask("GET", asked, _range_of(kept, f"{offset}-"))
        if response.status >= 400:  # it may refuse only the range, and would then never give the file
            if isinstance(error := await self.failure(address, response), Unreachable | Missing):
                raise error
        elif response.status != 206:
            return address, response, 0
        elif _is_range_of(kept, offset, response):
            return address, response, offset
        response.close()
        await self.job.count_request()
        return None

    def _is_worth_ranges(self, request: Request, facts: Entry, offset: int, response: Response) -> bool:
        """Not under a limit on requests or bytes, which they would only use up."""
        is_limited = self.job.host.limits.interval or request.settings.kbytes_ps
        is_refused = request.in_one_piece or time.monotonic() < self.account.learned.get("no_ranges_until", 0.0)
        return (facts.size or 0) - offset >= BIG and _offers_ranges(response) and not (is_limited or is_refused)

    async def _read_in_ranges(self, download: Download, asked: WebAddress, facts: Entry, first: Response) -> None:
        async def open_range(start: int, end: int) -> Response:
            address, response = await self.ask("GET", asked, _range_of(facts, f"{start}-{end - 1}"))
            if response.status == 206 and _is_range_of(facts, start, response):
                return response
            if response.status >= 400 and isinstance(error := await self.failure(address, response), Unreachable):
                raise error
            response.close()
            if response.status >= 300 or facts_of("", response).mtime in (None, facts.mtime):  # or it is a new version
                self.account.learned["no_ranges_until"] = time.monotonic() + NO_RANGES_FOR
            self.job.request.in_one_piece = True
            raise Requeued

        await Ranges(self.job, download, facts.size or 0, open_range).read(first)

    async def _look_again(
        self, request: Request, address: WebAddress, response: Response, facts: Entry, received: int
    ) -> Entry | None:
        """The facts after a download that was long, or whose end was marked only by hanging up."""
        if not _is_framed(response):
            after = await self._facts_now(request, address)
            if after and after.size:
                return Entry(request.name, size=after.size)
            if received < (hint := request.size_hint or 0):
                raise RemoteError(f"{address}: the server hung up after {received} of {hint} announced bytes")
            return None
        after, tags = None, set[str | None]()
        # Mirrors behind one name may each have a tag of their own. The file is unchanged if one still has ours.
        for _ in range(MOST_MIRRORS if received >= LARGE and self.may_change_midway(response) else 0):
            after = await self._facts_now(request, address)
            if not after or after.tag == facts.tag or (after.size, after.mtime) != (facts.size, facts.mtime):
                break
            tags.add(after.tag)
        is_new_each_time = len(tags) == MOST_MIRRORS and self.is_provable(facts, response)
        return None if is_new_each_time else after

    async def _facts_now(self, request: Request, address: WebAddress) -> Entry | None:
        await self.job.count_request()
        try:
            _, response = await self.ask("HEAD", address)
        except (RemoteError, RequestOnlyError):  # a signed address may be good for GET alone
            return None
        await response.head()
        return facts_of(request.name, response) if response.status == 200 else None


class _Unpacker:
    def __init__(self, request: Request, response: Response) -> None:
        self.is_needed = response.headers.get("content-encoding", "").lower() in ("gzip", "x-gzip")
        self._path = request.path
        self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        self._allowed = IN_MEMORY

    def add(self, chunk: bytes, spool: Spool) -> None:
        for plain in self._unpacked(chunk) if self.is_needed else (chunk,):
            spool.add(plain)

    def check_ended(self) -> None:
        if self.is_needed and not self._member.eof:
            raise NotAListing(f"the listing of {self._path} was cut short")

    def _unpacked(self, chunk: bytes) -> Iterator[bytes]:
        self._allowed += len(chunk) * MOST_SWELLING
        while chunk:
            if self._member.eof:  # gzip may come in several members
                self._member = zlib.decompressobj(zlib.MAX_WBITS | 16)
            try:
                yield (plain := self._member.decompress(chunk, CHUNK))
            except zlib.error as error:
                raise NotAListing(f"the listing of {self._path} cannot be unpacked: {error}") from error
            self._allowed -= len(plain)
            if self._allowed < 0:
                raise NotAListing(f"the listing of {self._path} unpacks to over {MOST_SWELLING} times its size")
            chunk = self._member.unconsumed_tail or self._member.unused_data


def _write_whole(download: Download, facts: Entry, body: bytes) -> Entry:
    download.begin(facts, provable=False)
    if body:
        download.write(body)
    return download.finish()


def _is_framed(response: Response) -> bool:
    return response.is_http2 or "content-length" in response.headers or "transfer-encoding" in response.headers


def _offers_ranges(response: Response) -> bool:
    return response.status == 206 or response.headers.get("accept-ranges") == "bytes"


def _range_of(version: Entry, span: str) -> dict[str, str]:
    strong = version.tag and not version.tag.startswith("W/")
    validator = f'"{version.tag}"' if strong else formatdate(version.mtime, usegmt=True)
    return {"Range": f"bytes={span}", "If-Range": validator}


def _is_range_of(version: Entry, start: int, response: Response) -> bool:
    """Checked here too, since not every server heeds If-Range."""
    span = CONTENT_RANGE.match(response.headers.get("content-range", ""))
    return bool(span and int(span[1]) == start and facts_of("", response).stamp == version.stamp)


def facts_of(name: str, response: Response) -> Entry:
    headers = response.headers
    size = None
    span = CONTENT_RANGE.match(headers.get("content-range", ""))
    if span or response.status == 206:  # a cache may pass off a part with a 200
        size = int(span[2]) if span else None
    elif "transfer-encoding" not in headers and LENGTH.fullmatch(length := headers.get("content-length", "").strip()):
        size = int(length)
    mtime = http_time(headers.get("last-modified"))
    tag = headers.get("etag", "").replace('"', "") or None
    attached = headers.get("content-disposition", "").lstrip().lower().startswith("attachment")
    media_type = None if attached else headers.get("content-type", "").partition(";")[0].strip().lower() or None
    precision = 0 if mtime is None else SECOND
    facts = (size, size is not None, mtime, precision)
    return Entry(name, "file", *facts, tag=tag, media_type=media_type, cached_at=cached_at(response))


def cached_at(response: Response) -> float | None:
    """Some caches answer by themselves although we say `no-cache`. Many say `Age: 0` of what they have just fetched."""
    age = response.headers.get("age", "").strip()
    return time.time() - int(age) if age and LENGTH.fullmatch(age) and int(age) else None


def _entry_with_stamp(stamp: str) -> Entry | None:
    try:
        size, mtime, tag = stamp.split(" ", 2)
        return Entry("", size=int(size), mtime=float(mtime), tag=None if tag == "None" else tag)
    except ValueError:
        return None
