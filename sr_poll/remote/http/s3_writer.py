"""Writing to S3, where an object appears whole or not at all, and there are no directories to make."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import mimetypes
import time
from collections.abc import Mapping
from typing import NamedTuple, Protocol
from urllib.parse import quote

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError, Unavailable, Unsupported
from sr_poll.model import NOTHING, Entry
from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.http.host import Job
from sr_poll.remote.http.loop import aside, within
from sr_poll.remote.http.patience import patiently
from sr_poll.remote.http.response import Response
from sr_poll.remote.http.s3_parts import Reply, upload_in_parts
from sr_poll.remote.outgoing import Outgoing
from sr_poll.remote.request import BIG, Request

MOST_IN_PARTS = 4  # uploads at once, each of which keeps several parts in memory
LONGEST_REPLY = 4 << 20


class Store(Protocol):
    """What a writer needs of its access."""

    job: Job
    endpoint: Endpoint

    def locate(self, request: Request) -> WebAddress: ...

    def bucket_with(self, query: str) -> WebAddress: ...

    async def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING, body: bytes | None = None
    ) -> tuple[WebAddress, Response]: ...

    async def failure(self, address: WebAddress, response: Response) -> Exception: ...

    async def mtime(self, request: Request) -> Entry: ...

    async def remove(self, request: Request) -> None: ...


class _Body(NamedTuple):
    data: bytes
    checksums: dict[str, str]  # by which the store refuses anything else


class S3Writer:
    def __init__(self, store: Store, request: Request) -> None:
        self._store, self._job, self._request = store, store.job, request

    async def upload(self, request: Request) -> Entry:
        self._require_object(request)
        file, body = await within(self._job.deadline.seconds, aside(self._open), "reading the local file")
        with contextlib.closing(file):
            if body:
                await self._exchange("PUT", self._store.locate(request), self._description(), body)
            else:
                self._job.host.note_size(self._job, file.size)
                async with self._job.account.learned.setdefault("in_parts", asyncio.Semaphore(MOST_IN_PARTS)):
                    send = functools.partial(self._send_for_library, asyncio.get_running_loop())
                    await aside(upload_in_parts, file, request.decode(request.raw_path)[1:], send)
        return file.facts

    async def rename(self, request: Request) -> None:
        target = Request("rename", request.other_path, request.settings)
        self._require_object(target)
        address = self._store.locate(target)
        request.require_as_seen(await self._store.mtime(request))  # stores differ in what they say to a copy of nothing
        if address == self._store.locate(request):
            return
        source = {"x-amz-copy-source": f"/{self._store.endpoint.host}{quote(request.raw_path)}"}
        await self._job.count_request()
        reply = await self._exchange("PUT", address, source, _checked(b""))
        if b"<CopyObjectResult" not in reply.body:  # a copy may fail after its status has been sent
            raise Unavailable(f"{request.path}: the store did not confirm its copy to {target.path}")
        if request.seen:  # a copy may take long, and not every store can delete on a condition
            await self._job.count_request()
            request.require_as_seen(await self._store.mtime(request))
        await self._job.count_request()
        await self._store.remove(request)

    async def make_directory(self, request: Request) -> None:
        """A key brings its own."""

    remove_directory = make_directory

    async def link(self, request: Request) -> None:
        raise Unsupported(f"{request.path}: S3 has no links")

    hard_link = link

    @staticmethod
    def _require_object(request: Request) -> None:
        if not request.name or request.path.endswith("/"):  # the same request could make a bucket
            raise RemoteError(f"{request.path} is a directory")

    def _open(self) -> tuple[Outgoing, _Body | None]:
        """Blocks. There is a body if it goes in one piece."""
        file = Outgoing(self._request, self._job)
        if file.size >= BIG:
            return file, None
        with contextlib.closing(file):
            return file, _checked(file.read(file.size))

    def _description(self) -> dict[str, str]:
        """The time is kept where rclone and s3fs look for it."""
        upload = self._request.upload
        assert upload
        media_type, packing = mimetypes.guess_type("/" + self._request.name)
        headers = {"Content-Type": media_type if media_type and not packing else "application/octet-stream"}
        return headers | ({"x-amz-meta-mtime": f"{upload.times[1]:.6f}"} if upload.times else {})

    async def _exchange(
        self, method: str, address: WebAddress, headers: Mapping[str, str], body: _Body | None
    ) -> Reply:
        rate, ends_at = self._request.settings.kbytes_ps * 1024, 0.0
        if rate and body and body.data:  # it has the rate to itself meanwhile, and libcurl keeps to it
            seconds = len(body.data) / rate
            await asyncio.sleep(self._job.host.limits.bytes.book(seconds))
            ends_at = time.monotonic() + seconds
        self._job.deadline.check()
        headers = {"Content-Type": "application/octet-stream", **headers, **body.checksums} if body else headers
        address, response = await self._store.ask(method, address, headers, body.data if body else None)
        if response.status >= 300:
            raise await self._store.failure(address, response)
        reply = Reply(response.status, response.headers, await response.head(LONGEST_REPLY))
        if response.error:  # a store sends its status first, and may fail afterwards
            raise response.error
        if (left := ends_at - time.monotonic()) > 0:
            await asyncio.sleep(left)
        return reply

    def _send_for_library(
        self, loop: asyncio.AbstractEventLoop, method: str, of_bucket: bool, query: str, data: bytes
    ) -> Reply:
        """On its threads."""
        store = self._store
        address = store.bucket_with(query) if of_bucket else store.locate(self._request)._replace(query=query)
        headers = self._description() if method == "POST" and query == "uploads" else {}
        body = _checked(data) if method in ("PUT", "POST") else None
        return asyncio.run_coroutine_threadsafe(self._with_patience(method, address, headers, body), loop).result()

    async def _with_patience(
        self, method: str, address: WebAddress, headers: Mapping[str, str], body: _Body | None
    ) -> Reply:
        await self._job.count_request()
        step = functools.partial(self._exchange, method, address, headers, body)
        return await (patiently(self._job, step) if method == "PUT" else step())


def _checked(data: bytes) -> _Body:
    md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
    return _Body(data, {"Content-MD5": md5, "x-amz-content-sha256": hashlib.sha256(data).hexdigest()})
