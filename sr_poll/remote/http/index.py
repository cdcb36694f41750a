"""Listing a directory of a web server: its index, in however many pages, or else the bucket that it is in."""

import functools
import importlib
import math
import re
import time
from urllib.parse import quote, unquote_to_bytes, urlsplit

from sr_poll import listing
from sr_poll.config.urls import inheriting
from sr_poll.errors import Error, Missing, NoKeys, NotAListing, RemoteError, Unavailable, Unreachable
from sr_poll.listing.entries import UnknownPage
from sr_poll.listing.pages import Pages, with_link_header
from sr_poll.model import HOUR, Listing, Page, to_bytes, to_text
from sr_poll.remote.failures import Lost, RequestOnlyError, Requeued, without_queries
from sr_poll.remote.http.access import HttpAccess, cached_at
from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.http.browser import URL_CHARACTERS
from sr_poll.remote.http.bucket import Prefix, prefix_of
from sr_poll.remote.http.host import Rest
from sr_poll.remote.http.loop import hand_off, the_loop
from sr_poll.remote.http.redirects import asks_for_login, is_another_day, is_same_listing, made_up_neighbour
from sr_poll.remote.http.response import Response
from sr_poll.remote.request import Request

PACKED = {"Accept-Encoding": "gzip"}
SCRIPT = re.compile(
    r"(\.(php\d?|[ps]?html?|f?cgi|pl|py|rb|sh|as[hp]x?|jspx?|cfm|do|action|exe|dll|xml|json)|/cgi-bin/[^/]+)$", re.I
)
INDEX_TYPE = re.compile("html|json|xml")
MOST_REMEMBERED = 100_000


class _Forms:
    """What has been found out about a server's directories. A form that did not work is tried again in an hour."""

    def __init__(self) -> None:
        self.has_pages = False
        self.slashless: set[str] = set()
        self.buckets: set[str] = set()  # the paths of their addresses
        self._tried_at: dict[tuple[str, str], float] = {}

    def may_try(self, form: str, path: str) -> bool:
        return time.monotonic() - self._tried_at.get((form, path), -math.inf) > HOUR

    def note_failure(self, form: str, path: str) -> None:
        if len(self._tried_at) >= MOST_REMEMBERED:
            self._tried_at.clear()
            self.slashless.clear()
        self._tried_at[form, path] = time.monotonic()


class Index:
    def __init__(self, access: HttpAccess, request: Request) -> None:
        self._access, self._request = access, request
        self._written = access.locate(request)
        learned = access.account.learned
        self._forms: _Forms = learned.get("forms") or learned.setdefault("forms", _Forms())
        self._is_from_a_store = False
        self._links = ""  # the `Link` header of the page that was read

    async def list(self) -> Rest | Listing:
        _load_parser()
        request, forms = self._request, self._forms
        if (pages := request.pages) and (url := pages.next_url):
            later = await (self._doubted_page(pages, url) if pages.is_in_doubt else self._later_page(url))
            return Rest(_read_page, request, pages.as_later(later), self._links) if later else pages.joined()
        if forms.buckets and not forms.has_pages:
            for root in filter(forms.buckets.__contains__, self._roots()):
                return await self._in_bucket(root)
        try:
            page = await self._first_page()
        except RemoteError as error:
            if not self._is_from_a_store or _is_an_outage(error) or (keys := await self._as_bucket()) is None:
                raise
            return keys
        is_no_page = b"<ListBucketResult" in page.body[:200] or (self._is_from_a_store and not page.body)
        if is_no_page and (keys := await self._as_bucket()) is not None:
            return keys
        forms.has_pages = True
        return Rest(_read_page, request, page, self._links)

    async def _first_page(self) -> Page:
        written, forms = self._written, self._forms
        if written.query and SCRIPT.search(written.path):
            return await self._page(written, written, *await self._get(written))
        bare, folder = written._replace(path=written.path.rstrip("/")), written.with_slash()
        if bare.path in forms.slashless:
            try:
                return await self._page(bare, bare, *await self._get(bare))
            except Missing:
                forms.slashless.discard(bare.path)
                await self._access.job.count_request()
        index = folder._replace(path=folder.path + quote(self._request.settings.index_page or ""))
        try:
            return await self._page(folder, index, *await self._get(index))
        except RemoteError as error:
            is_refused = type(error) in (Missing, RemoteError)  # by its status, which may be 400 or 403 as well as 404
            if (
                not is_refused
                or self._is_from_a_store
                or not bare.path
                or not (page := await self._without_slash(bare))
            ):
                raise
            return page

    async def _without_slash(self, bare: WebAddress) -> Page | None:
        """A script, as in /browse?dir=x, or a folder that answers only so."""
        if not bare.query and not self._forms.may_try("slashless", bare.path):
            return None
        await self._access.job.count_request()
        reached, response = await self._get(bare)
        if bare.query:
            return await self._page(bare, bare, reached, response)
        if response.status == 200 and reached is bare and INDEX_TYPE.search(response.headers.get("content-type", "")):
            self._forms.slashless.add(bare.path)
            return await self._page(bare, bare, reached, response)
        if response.status < 300:
            response.close()  # it may be a large file
        elif _is_an_outage(error := await self._access.failure(reached, response)):
            raise error
        self._forms.note_failure("slashless", bare.path)
        return None

    def _address_of(self, url: str) -> WebAddress:
        """At our origin, as a server behind a proxy may get its own wrong."""
        link = urlsplit(url)
        parts = link.path, inheriting(link.query, self._written.query)
        path, query = (quote(to_bytes(part), URL_CHARACTERS) for part in parts)
        return WebAddress(self._access.origin, path, query or None)

    async def _doubted_page(self, pages: Pages, url: str) -> Page | None:
        """It may be a file or a subdirectory, whose failure is its own."""
        address = self._address_of(url)
        try:
            reached, response = await self._get(address)
            if response.status >= 300 or INDEX_TYPE.search(response.headers.get("content-type", "html")):
                return await self._page(self._written.with_slash(), address, reached, response)
            response.close()
        except RemoteError as error:
            if _is_an_outage(error):
                raise
            pages.pass_over(Listing([]) if isinstance(error, Missing) else None)
        else:
            pages.pass_over(Listing([]))
        return None

    async def _later_page(self, url: str) -> Page:
        address = self._address_of(url)
        try:
            return await self._page(self._written.with_slash(), address, *await self._get(address))
        except Missing as error:  # which would say that the directory is
            raise NotAListing(f"a later page of the index is missing: {error}") from None

    async def _get(self, address: WebAddress) -> tuple[WebAddress, Response]:
        reached, response = await self._access.ask("GET", address, PACKED)
        headers = response.headers
        is_xml_error = response.status >= 400 and "/xml" in headers.get("content-type", "")
        self._is_from_a_store = is_xml_error or "x-amz-request-id" in headers or "x-amzn-requestid" in headers
        return reached, response

    async def _page(self, folder: WebAddress, asked: WebAddress, reached: WebAddress, response: Response) -> Page:
        failed = response.status not in (200, 203)
        if reached is not asked and (
            asks_for_login(folder, reached) or not (failed or is_same_listing(folder, reached))
        ):
            response.close()
            raise NotAListing(f"{folder} redirects to {reached}, which is not that directory: perhaps a login page")
        if failed:
            raise await self._access.failure(reached, response)
        is_moved = reached.path not in (asked.path, folder.path)
        path = self._request.decode(unquote_to_bytes(folder.path)) if is_moved else None
        body = await self._access.read_body(self._request, response)
        self._links = to_text(response.headers.get("link", "").encode("latin-1", "replace"))
        page = Page(reached.url, response.headers.get("content-type", ""), body, path, cached_at=cached_at(response))
        if is_moved and not self._request.pages and (neighbour := made_up_neighbour(folder, reached)):
            if is_another_day(folder, reached):
                raise Missing(f"{folder} redirects to {reached}, which is another day's")
            if await self._leads_there_too(neighbour, reached):
                raise Missing(f"{folder} redirects to {reached}, as a directory that does not exist does")
            return page._replace(diverted_to=str(reached) if response.is_diverted else None)
        return page

    async def _leads_there_too(self, made_up: WebAddress, target: WebAddress) -> bool:
        """Some servers redirect in place of a 404."""
        if not self._forms.may_try(made_up.url, target.url):
            return False
        await self._access.job.count_request()
        try:
            reached, response = await self._access.ask("GET", made_up)
            await response.head()
            if response.status >= 400:
                raise await self._access.failure(reached, response)
        except RemoteError as error:
            if _is_an_outage(error) and not isinstance(error, Lost):  # some hang up on a name that they do not know
                raise
        else:
            if reached == target != made_up:
                return True
        self._forms.note_failure(made_up.url, target.url)
        return False

    def _roots(self) -> tuple[str, ...]:
        """A bucket is named by the host, or by the first part of the path."""
        first = self._written.path.lstrip("/").partition("/")[0]
        return ("", f"/{first}") if first else ("",)

    async def _in_bucket(self, root: str) -> Listing:
        prefix = prefix_of(unquote_to_bytes(self._written.path.lstrip("/").removeprefix(root.lstrip("/"))))
        return await Prefix(self._access, self._request, root, prefix).list()

    async def _as_bucket(self) -> Listing | None:
        forms = self._forms
        for root in self._roots():
            if not forms.may_try("bucket", root):
                continue
            await self._access.job.count_request()
            try:
                keys = await self._in_bucket(root)
            except NoKeys:
                if forms.has_pages:
                    return None
                forms.buckets.add(root)
                raise
            except RemoteError as error:
                if _is_an_outage(error):
                    raise
                if root not in forms.buckets:
                    forms.note_failure("bucket", root)
            else:
                forms.buckets.add(root)
                return keys
        return None


def _is_an_outage(error: Exception) -> bool:
    return isinstance(error, Unreachable | Unavailable | Lost)


@functools.cache
def _load_parser() -> None:
    """While the first connection opens, which takes about as long. It goes behind what that needs from a worker."""
    for module in ("sr_poll.listing.web", "sr_poll.listing.html.index"):
        the_loop().call_soon(hand_off, importlib.import_module, module)


def _read_page(request: Request, page: Page, links: str) -> Listing:
    """Each further page waits for a turn of its own."""
    pages = request.pages
    try:
        found = with_link_header(_parse(request, page), page, links)
    except RequestOnlyError as error:
        if not (pages and pages.is_in_doubt):
            raise
        pages.pass_over(Listing([]) if isinstance(error.__cause__, UnknownPage) else None)
        return pages.joined()
    if pages:
        pages.add(found)
    elif found.other_pages or found.numbered_links:
        pages = request.pages = Pages(page, found)
    else:
        return found._replace(cached_at=page.cached_at, diverted_to=page.diverted_to)
    if not pages.next_url:
        return pages.joined()
    request.answered = request.retried = False
    raise Requeued


def _parse(request: Request, page: Page) -> Listing:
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
