"""HTTP and HTTPS: directories are index pages."""

from collections.abc import Mapping
from urllib.parse import quote, unquote_to_bytes

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import RemoteError
from sr_poll.model import NOTHING, Entry, Listing, to_bytes
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.http.access import HttpAccess, facts_of
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.browser import URL_CHARACTERS, Browser
from sr_poll.remote.http.host import Rest
from sr_poll.remote.http.index import Index
from sr_poll.remote.http.redirects import asks_for_login, is_directory, last_name
from sr_poll.remote.http.response import Response
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account

THE_FILE = (200, 203, 206)  # a 202 or a 204 tells nothing about it
HEAD_REFUSED = (202, 204, 400, 403, 405, 501)
LOGIN_WANTED = (400, 401, 403, 404)  # nginx has the first for a missing certificate, and some hide behind the last


class WebAccess(HttpAccess):
    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self.origin = WebOrigin.of(endpoint.scheme, endpoint.host, endpoint.port)

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        return WebOrigin.of(endpoint.scheme, endpoint.host, endpoint.port)[1:]

    def locate(self, request: Request) -> WebAddress:
        query = request.query and quote(to_bytes(request.query), URL_CHARACTERS.replace("#", ""))
        return WebAddress(self.origin, quote(request.raw_path), query)

    async def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING
    ) -> tuple[WebAddress, Response]:
        return await Browser(self.origin, self.job).open(method, address, headers)

    async def list(self, request: Request) -> Rest | Listing:
        return await Index(self, request).list()

    async def stat(self, request: Request) -> Entry:
        asked = self.locate(request)
        reached, response = await self._look(asked)
        if is_directory(asked, reached):
            return Entry(request.name, "dir")
        self.check_is_the_file(asked, reached, response)
        return facts_of(request.name, response)

    async def mtime(self, request: Request) -> Entry:
        return await self.stat(request)

    async def real_path(self, request: Request) -> str:
        asked = self.locate(request).with_slash()
        reached, _ = await self._look(asked)
        moved = reached.origin.host == asked.origin.host and reached.path.endswith("/")
        return request.decode(unquote_to_bytes((reached if moved else asked).path)).rstrip("/") or "/"

    async def remove(self, request: Request) -> None:
        reached, response = await self.ask("DELETE", self.locate(request))
        if response.status >= 300:
            raise await self.failure(reached, response)
        await response.head()

    async def failure(self, address: WebAddress, response: Response) -> Exception:
        error = await super().failure(address, response)
        if response.status in LOGIN_WANTED and (
            advice := await Browser(self.origin, self.job).withheld(address.origin)
        ):
            return RemoteError(f"{error}. {advice}")
        return error

    def check_is_the_file(self, asked: WebAddress, reached: WebAddress, response: Response) -> None:
        if reached is asked:
            return
        if is_directory(asked, reached):
            raise RemoteError(f"{asked} is a directory")
        is_page = "html" in response.headers.get("content-type", "") and "content-disposition" not in response.headers
        wanted_a_page = asked.path.lower().endswith((".html", ".htm")) and not asks_for_login(asked, reached)
        if is_page and not wanted_a_page and last_name(asked) != last_name(reached):
            raise RemoteError(f"{asked} redirects to the web page {reached}, perhaps to log in")

    async def _look(self, asked: WebAddress) -> tuple[WebAddress, Response]:
        """The headers of a successful reply."""
        learned = self.account.learned
        if not learned.get("refuses_head"):
            reached, response = await self.ask("HEAD", asked)
            if response.status in HEAD_REFUSED:
                await response.head()
                await self.job.count_request()
                if response.status in (405, 501):
                    learned["refuses_head"] = True
            elif response.status not in THE_FILE:
                raise await self.failure(reached, response)
            else:
                await response.head()
                return reached, response
        reached, response = await self.ask("GET", asked, {"Range": "bytes=0-0"})
        if response.status == 416:  # an empty file has no first byte
            await response.head()
            await self.job.count_request()
            reached, response = await self.ask("GET", asked)
        # A directory whose index is closed to us is a directory all the same.
        if response.status not in THE_FILE and not (response.status == 403 and reached.path == asked.path + "/"):
            raise await self.failure(reached, response)
        await response.head(2)
        return reached, response
