"""HTTP and HTTPS: directories are index pages."""

import functools
import importlib
import re
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote, unquote_to_bytes

from sr_poll import listing
from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Error, NotAListing, RemoteError
from sr_poll.model import NOTHING, Entry, Listing, Page, to_bytes
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import RequestOnlyError, without_queries
from sr_poll.remote.http.access import HttpAccess, facts_of
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.browser import URL_CHARACTERS, Browser
from sr_poll.remote.http.host import Rest
from sr_poll.remote.http.loop import hand_off, the_loop
from sr_poll.remote.http.response import Response
from sr_poll.remote.lending import login_words
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account

PACKED = {"Accept-Encoding": "gzip"}
THE_FILE = (200, 203, 206)  # a 202 or a 204 tells nothing about it
HEAD_REFUSED = (202, 204, 400, 403, 405, 501)
LOGIN_WANTED = (400, 401, 403, 404)  # nginx has the first for a missing certificate, and some hide behind the last
SCRIPT = re.compile(
    r"(\.(php\d?|[ps]?html?|f?cgi|pl|py|rb|sh|as[hp]x?|jspx?|cfm|do|action|exe|dll|xml|json)|/cgi-bin/[^/]+)$", re.I
)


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

    async def list(self, request: Request) -> Rest:
        _load_parser()
        return Rest(_read_page, request, await self._page(request))

    async def stat(self, request: Request) -> Entry:
        asked = self.locate(request)
        reached, response = await self._look(asked)
        if _is_directory(asked, reached):
            return Entry(request.name, "dir")
        self.check_is_the_file(asked, reached, response)
        return facts_of(request.name, response)

    async def mtime(self, request: Request) -> Entry:
        return await self.stat(request)

    async def real_path(self, request: Request) -> str:
        asked = _with_slash(self.locate(request))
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
        if _is_directory(asked, reached):
            raise RemoteError(f"{asked} is a directory")
        is_page = "html" in response.headers.get("content-type", "") and "content-disposition" not in response.headers
        wanted_a_page = asked.path.lower().endswith((".html", ".htm")) and not _asks_for_login(asked, reached)
        if is_page and not wanted_a_page and _last_name(asked) != _last_name(reached):
            raise RemoteError(f"{asked} redirects to the web page {reached}, perhaps to log in")

    async def _page(self, request: Request) -> Page:
        asked = page = written = self.locate(request)
        if not (written.query and SCRIPT.search(written.path)):
            asked = _with_slash(written)
            page = asked._replace(path=asked.path + quote(request.settings.index_page or ""))
        reached, response = await self.ask("GET", page, PACKED)
        if response.status == 404 and written.query and asked != written:  # a script after all, as in /browse?dir=x
            await response.head()
            await self.job.count_request()
            asked = written
            reached, response = await self.ask("GET", asked, PACKED)
        failed = response.status not in (200, 203)
        is_moved = reached is not page
        if is_moved and (_asks_for_login(asked, reached) or not (failed or _is_same_listing(asked, reached))):
            response.close()
            raise NotAListing(f"{asked} redirects to {reached}, which is not that directory: perhaps a login page")
        if failed:
            raise await self.failure(reached, response)
        folder = None if reached.path in (page.path, asked.path) else request.decode(unquote_to_bytes(asked.path))
        body = await self.read_body(request, response)
        return Page(reached.url, response.headers.get("content-type", ""), body, folder)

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


@functools.cache
def _load_parser() -> None:
    """While the first connection opens, which takes about as long. It goes behind what that needs from a worker."""
    for module in ("sr_poll.listing.web", "sr_poll.listing.html.index"):
        the_loop().call_soon(hand_off, importlib.import_module, module)


def _read_page(request: Request, page: Page) -> Listing:
    settings = request.settings
    try:
        if request.read_page:
            return request.read_page(page)
        return listing.parse_page(page, time.time(), timezone=settings.timezone, encoding=settings.encoding)
    except Error as error:
        error.args = (without_queries(str(error)),)
        raise RequestOnlyError(error) from error
    except Exception as error:
        if not request.read_page:
            raise
        raise RequestOnlyError(error) from error


def _with_slash(address: WebAddress) -> WebAddress:
    return address if address.path.endswith("/") else address._replace(path=address.path + "/")


def _last_name(address: WebAddress) -> bytes:
    return unquote_to_bytes(address.path.rstrip("/").rpartition("/")[2])


def _is_directory(asked: WebAddress, reached: WebAddress) -> bool:
    return reached.path.endswith("/") and _is_same_listing(_with_slash(asked), reached)


def _asks_for_login(asked: WebAddress, reached: WebAddress) -> bool:
    return bool(login_words(reached.origin.host + reached.path) - login_words(asked.origin.host + asked.path))


def _is_same_listing(asked: WebAddress, reached: WebAddress) -> bool:
    """Whether a redirect led to the directory's own page or to another directory, and not away."""
    if _asks_for_login(asked, reached):
        return False
    if unquote(reached.path + "/").startswith(unquote(asked.path)) or _last_name(asked) == _last_name(reached):
        return True
    return reached.path.endswith("/") and reached.path != "/" and not reached.query
