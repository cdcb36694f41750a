"""Downloads and pages over HTTP, as web servers and S3 have them in common."""

import re
import time
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from email.utils import formatdate

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import NotAListing, RemoteError, Unavailable, Unreachable, Unsupported
from sr_poll.model import NOTHING, SECOND, Entry
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.download import CHUNK, LARGE, Download, is_settled
from sr_poll.remote.failures import RequestOnlyError
from sr_poll.remote.http.browser import HEADERS, failure, http_time
from sr_poll.remote.http.client import Response, WebAddress, WebClient, WebOrigin, release
from sr_poll.remote.one_at_a_time import OneAtATime
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account
from sr_poll.remote.spool import IN_MEMORY, Spool

MOST_SWELLING = 300  # of a packed listing; gzip can reach 1,000
CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-\d+/(\d{1,19})$")
LENGTH = re.compile(r"\d{1,19}", re.ASCII)


class HttpConnection(OneAtATime):
    logs_in = False  # the first request connects
    origin: WebOrigin

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self.client = WebClient(deadline, account.settings.ca_file, account.learned.setdefault("erratic", set()))

    @abstractmethod
    def locate(self, request: Request) -> WebAddress:
        """The address of the request's path."""

    @abstractmethod
    def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING
    ) -> tuple[WebAddress, Response]:
        """The final reply, whatever its status, and where it came from."""

    def close(self) -> None:
        self.client.close()

    def identify(self) -> str:
        origin = self.origin
        if origin.scheme != "https":
            raise Unsupported(f"{origin} does not use TLS, so it has no certificate to pin")
        self.client.repin = True
        release(self.client.send("HEAD", WebAddress(origin, "/"), self.endpoint, HEADERS))
        return self.client.fingerprint

    def fetch(self, request: Request) -> Entry:
        download = Download(request, self.thread)
        asked = self.locate(request)
        address, response, offset = self._resume(request, download, asked) or (*self.ask("GET", asked), 0)
        try:
            if response.status not in ((206,) if offset else (200, 203)):
                raise self.failure(address, response)
            self.check_is_the_file(asked, address, response)
            facts = facts_of(request.name, response)
            large = (facts.size or 0) >= LARGE
            download.begin(facts, offset, provable=large and self.is_provable(facts, response))
            for chunk in self.client.chunks(response):
                download.write(chunk)
        finally:
            release(response)
        return download.finish(self._look_again(request, address, response, download.position))

    def failure(self, address: WebAddress, response: Response) -> Exception:
        """Releases the response."""
        self.client.head_of(response)
        error = failure(address, response)
        if isinstance(error, Unreachable) and address.origin != self.origin and error.retry_after is None:
            return Unavailable(str(error))
        return error

    def check_is_the_file(self, asked: WebAddress, reached: WebAddress, response: Response) -> None:
        """Raise if a successful reply is something else, such as a login page."""

    def is_provable(self, facts: Entry, response: Response) -> bool:
        """An ETag alone proves nothing: nginx makes it from the size and the second."""
        return is_settled(facts, http_time(response.headers.get("Date")) or time.time())

    def may_change_midway(self, response: Response) -> bool:
        """True of a plain file. A page that is made for each request has new stamps each time, which mean nothing."""
        return response.status == 206 or response.headers.get("Accept-Ranges") == "bytes"

    def read_body(self, request: Request, response: Response) -> bytes:
        """The whole of a listing, unpacked."""
        try:
            with Spool(request) as spool:
                request.answered = True
                for chunk in self._unpacked(request, response):
                    spool.add(chunk)
                return spool.rewind().read()
        finally:
            release(response)

    def _unpacked(self, request: Request, response: Response) -> Iterator[bytes]:
        packed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
        allowed = IN_MEMORY
        try:
            for chunk in self.client.chunks(response):
                self.deadline.progress(len(chunk))
                allowed += len(chunk) * MOST_SWELLING
                if not packed:
                    yield chunk
                while packed and chunk:
                    if unpacker.eof:  # gzip may come in several members
                        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
                    yield (plain := unpacker.decompress(chunk, CHUNK))
                    allowed -= len(plain)
                    if allowed < 0:
                        raise NotAListing(
                            f"the listing of {request.path} unpacks to over {MOST_SWELLING} times its size"
                        )
                    chunk = unpacker.unconsumed_tail or unpacker.unused_data
            yield unpacker.flush()
        except zlib.error as error:
            raise NotAListing(f"the listing of {request.path} cannot be unpacked: {error}") from error
        if packed and not unpacker.eof:
            raise NotAListing(f"the listing of {request.path} was cut short")

    def _resume(
        self, request: Request, download: Download, asked: WebAddress
    ) -> tuple[WebAddress, Response, int] | None:
        """A reply to go on with, and its offset, if there is an earlier download to continue."""
        kept = _entry_with_stamp(download.kept[0]) if download.kept else None
        offset = download.resumable_from(kept) if kept else 0
        if not kept or not offset:
            return None
        strong = kept.tag and not kept.tag.startswith("W/")
        validator = f'"{kept.tag}"' if strong else formatdate(kept.mtime, usegmt=True)
        address, response = self.ask("GET", asked, {"Range": f"bytes={offset}-", "If-Range": validator})
        if response.status not in (206, 416):
            return address, response, 0
        span = CONTENT_RANGE.match(response.headers.get("Content-Range", ""))
        if span and int(span[1]) == offset and facts_of("", response).stamp == kept.stamp:
            return address, response, offset
        release(response)
        self.thread.count_request()
        return None

    def _look_again(self, request: Request, address: WebAddress, response: Response, received: int) -> Entry | None:
        """The facts after a download that was long, or whose end was marked only by hanging up."""
        unframed = "Content-Length" not in response.headers and "Transfer-Encoding" not in response.headers
        if not unframed and (received < LARGE or not self.may_change_midway(response)):
            return None
        self.thread.count_request()
        try:
            _, again = self.ask("HEAD", address)
        except (RemoteError, RequestOnlyError):  # a signed address may be good for GET alone
            after = None
        else:
            self.client.head_of(again)
            after = facts_of(request.name, again) if again.status == 200 else None
        if not unframed:
            return after
        if after and after.size:
            return Entry(request.name, size=after.size)
        if received < (request.size_hint or 0):
            raise RemoteError(f"{address}: the server hung up after {received} of {request.size_hint} announced bytes")
        return None


def facts_of(name: str, response: Response) -> Entry:
    headers = response.headers
    size = None
    span = CONTENT_RANGE.match(headers.get("Content-Range", ""))
    if span or response.status == 206:  # a cache may pass off a part with a 200
        size = int(span[2]) if span else None
    elif "Transfer-Encoding" not in headers and LENGTH.fullmatch(length := headers.get("Content-Length", "").strip()):
        size = int(length)
    mtime = http_time(headers.get("Last-Modified"))
    tag = headers.get("ETag", "").replace('"', "") or None
    attached = headers.get("Content-Disposition", "").lstrip().lower().startswith("attachment")
    media_type = None if attached else headers.get("Content-Type", "").partition(";")[0].strip().lower() or None
    precision = 0 if mtime is None else SECOND
    return Entry(name, "file", size, size is not None, mtime, precision, tag=tag, media_type=media_type)


def _entry_with_stamp(stamp: str) -> Entry | None:
    try:
        size, mtime, tag = stamp.split(" ", 2)
        return Entry("", size=int(size), mtime=float(mtime), tag=None if tag == "None" else tag)
    except ValueError:
        return None
