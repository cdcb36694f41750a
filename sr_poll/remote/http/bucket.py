"""Listing a bucket, at an s3:// address or at a plain web address."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from lxml import etree

from sr_poll.errors import NoKeys, NotAListing, Unavailable
from sr_poll.model import SECOND, Entry, Listing
from sr_poll.remote.http.access import HttpAccess
from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.http.loop import aside
from sr_poll.remote.http.patience import patiently
from sr_poll.remote.request import Request
from sr_poll.remote.spool import Spool

PAGE_KEYS = 1000


class _Page(NamedTuple):
    read: Callable[[], Listing]  # most of the work, which can be done while the next page is awaited
    keys: int  # the directory's own marker included
    has_more: bool
    next_query: str | None  # the part of a query that asks for the next page


class Prefix:
    """The keys that begin with one prefix."""

    def __init__(self, access: HttpAccess, request: Request, root: str, prefix: bytes) -> None:
        """`root` is the path of the bucket's address, with no slash at the end."""
        self._access, self._request, self._root, self._prefix = access, request, root, prefix

    async def list(self) -> Listing:
        request, prefix = self._request, self._prefix
        readings = []
        following, keys, cut_short = None, 0, None
        asked: set[str] = set()
        with Spool(request) as limits:
            while True:
                page = await self._page_with_patience(following)
                limits.count(0, page.keys)
                keys += page.keys
                readings.append(aside(page.read))
                if not page.has_more:
                    break
                following = page.next_query
                if not following or following in asked:
                    cut_short = "it has more keys, and gives no way to go on"
                    break
                asked.add(following)
                await self._access.job.count_request()
        listings = [await each for each in readings]
        entries = [entry for each in listings for entry in each.entries]
        unreadable = [key for each in listings for key in each.unreadable]
        if cut_short and not entries:
            raise NotAListing(f"the listing of {request.path} is cut short: {cut_short}")
        if cut_short or (following or "").startswith("marker="):  # its pages may overlap
            return Listing([*{entry[:2]: entry for entry in entries}.values()], unreadable, cut_short)
        if prefix and not keys:
            raise NoKeys(f"{request.path}: no key begins with this")
        return Listing(entries, unreadable)

    async def _page_with_patience(self, following: str | None) -> _Page:
        """Of the first, the host deals with all but a store's hiccup."""
        job, step = self._access.job, partial(self.page, following)
        return await (patiently(job, step) if following else patiently(job, step, 2, (Unavailable,)))

    async def page(self, following: str | None, most: int = PAGE_KEYS) -> _Page:
        query = f"delimiter=%2F&encoding-type=url&max-keys={most}&prefix={quote(self._prefix, safe='')}"
        query += f"&{following or 'list-type=2'}"
        address, response = await self._access.ask("GET", WebAddress(self._access.origin, self._root or "/", query))
        if response.status != 200:
            raise await self._access.failure(address, response)
        body = await self._access.read_body(self._request, response)
        return await aside(_read_page, body, address, self._request, self._prefix)


def prefix_of(path: bytes) -> bytes:
    inner = path.strip(b"/")
    return inner + b"/" if inner else b""


def parse_xml(body: bytes) -> etree._Element:
    return etree.fromstring(body, etree.XMLParser(resolve_entities=False))


def _read_page(body: bytes, address: WebAddress, request: Request, prefix: bytes) -> _Page:
    try:
        page = parse_xml(body)
    except etree.XMLSyntaxError as error:
        raise NotAListing(f"{address} did not answer with a listing: {error}") from error
    if not page.tag.endswith("ListBucketResult"):
        raise NotAListing(f"{address} did not answer with a listing")
    escaped = page.findtext("{*}EncodingType") == "url"
    space = page.tag.removesuffix("ListBucketResult")
    items = list(page.iterchildren(space + "Contents", space + "CommonPrefixes"))
    token, said = page.findtext("{*}NextContinuationToken"), (page.findtext("{*}IsTruncated") or "").strip().lower()
    has_more = said != "false" if said else len(items) >= PAGE_KEYS or bool(token)
    following: str | None
    if token:
        following = f"list-type=2&continuation-token={quote(token, safe='')}"
    else:  # a store that knows only the first form of listing ignores `list-type`, and goes on after a key
        keys = (_key(item.findtext(space + "Key") or item.findtext(space + "Prefix") or "", escaped) for item in items)
        marker = has_more and (_key(page.findtext("{*}NextMarker") or "", escaped) or max(keys, default=b""))
        following = f"marker={quote(marker, safe='')}" if marker else None
    return _Page(partial(_read_items, items, space, escaped, request, prefix), len(items), has_more, following)


def _read_items(items: list[etree._Element], space: str, escaped: bool, request: Request, prefix: bytes) -> Listing:
    entries: list[Entry] = []
    unreadable: list[str] = []
    key_tag, prefix_tag, size_tag, time_tag, etag_tag = (
        space + name for name in ("Key", "Prefix", "Size", "LastModified", "ETag")
    )
    for item in items:
        fields = {field.tag: field.text or "" for field in item}
        text = fields.get(key_tag) or fields.get(prefix_tag, "")
        key = _key(text, escaped)
        name = request.decode(key[len(prefix) :].removesuffix(b"/"))
        if key == prefix:
            continue
        try:
            if name in ("", ".", "..") or "/" in name or not key.startswith(prefix):
                raise ValueError
            if key.endswith(b"/"):
                entries.append(Entry(name, "dir"))
                continue
            mtime = datetime.fromisoformat(fields[time_tag]).timestamp() // 1
            tag = fields.get(etag_tag, "").replace('"', "") or None
            entries.append(Entry(name, "file", int(fields[size_tag]), True, mtime, SECOND, None, tag))
        except (KeyError, ValueError):
            unreadable.append(request.decode(key))
    return Listing(entries, unreadable)


def _key(text: str, escaped: bool) -> bytes:
    return unquote_to_bytes(text.replace("+", " ")) if escaped else text.encode()
