"""S3. boto3 signs and finds keys; the requests go the way of all our HTTP, so that deadlines and pins hold."""

import contextlib
import logging
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from lxml import etree

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import LoginRefused, Missing, NoKeys, NotAListing, RemoteError, Unavailable, Unreachable
from sr_poll.model import NOTHING, SECOND, Entry, Listing
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.http.browser import HEADERS, failure
from sr_poll.remote.http.client import Response, WebAddress, WebOrigin
from sr_poll.remote.http.connection import HttpConnection, facts_of
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account
from sr_poll.remote.spool import Spool

FITS_IN_A_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
REGION = re.compile(r"[a-z0-9-]{1,40}")
PAGE_KEYS = 1000
BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired")

logging.getLogger("botocore").setLevel(logging.WARNING)  # at debug level it logs session tokens


class S3Connection(HttpConnection):
    _keys: Any = None

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self._parser = etree.XMLParser(resolve_entities=False)
        self._move_to(account.learned.get("region") or endpoint.s3_region or "us-east-1")

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        return bucket_address(endpoint, "us-east-1").origin[1:]

    def open(self) -> None:
        endpoint = self.endpoint
        if endpoint.s3_access_key:
            from botocore.credentials import Credentials

            self._keys = Credentials(endpoint.s3_access_key, endpoint.s3_secret_key or "", endpoint.s3_session_token)
        elif endpoint.s3_default_credentials:
            self._keys = _default_keys()

    def locate(self, request: Request) -> WebAddress:
        return self._bucket._replace(path=self._bucket.path + quote(request.raw_path))

    def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING
    ) -> tuple[WebAddress, Response]:
        response = self._send(method, address, headers)
        region = response.headers.get("x-amz-bucket-region", "")
        if response.status >= 300 and region != self._region and REGION.fullmatch(region):
            self.client.head_of(response)
            self.thread.count_request()
            self._move_to(region)
            self.account.learned["region"] = region
            address = address._replace(origin=self.origin)
            response = self._send(method, address, headers)
        return address, response

    def list(self, request: Request) -> Listing:
        prefix = _prefix(request)
        entries: list[Entry] = []
        unreadable: list[str] = []
        token, keys, cut_short = None, 0, None
        tokens: set[str] = set()
        with Spool(request) as limits:
            while True:
                page = self._page(request, prefix, token)
                limits.count(0, len(page))
                keys += (count := _read_page(page, request, prefix, entries, unreadable))
                if not _has_more(page, count):
                    break
                token = page.findtext("{*}NextContinuationToken")
                if not token or token in tokens:
                    cut_short = "it has more keys, and gives no way to go on"
                    break
                tokens.add(token)
                self.thread.count_request()
        if cut_short and not entries:
            raise NotAListing(f"the listing of {request.path} is cut short: {cut_short}")
        if cut_short:  # its pages may have repeated
            return Listing([*{entry[:2]: entry for entry in entries}.values()], unreadable, cut_short)
        if prefix and not keys:
            raise NoKeys(f"{request.path}: no key begins with this")
        return Listing(entries, unreadable)

    def stat(self, request: Request) -> Entry:
        if prefix := _prefix(request):
            with contextlib.suppress(Missing):
                if not request.path.endswith("/"):
                    return self.mtime(request)
            self.thread.count_request()
        page = self._page(request, prefix, None, most=1)
        is_empty = page.find("{*}Contents") is None and page.find("{*}CommonPrefixes") is None
        if prefix and is_empty and not _has_more(page, 0):  # deleted keys can fill a page
            raise Missing(f"{request.path}: no such key")
        return Entry(request.name, "dir")

    def mtime(self, request: Request) -> Entry:
        return facts_of(request.name, self._expect_success("HEAD", request))

    def remove(self, request: Request) -> None:
        self._expect_success("DELETE", request)

    def fetch(self, request: Request) -> Entry:
        self._require_key(request)
        return super().fetch(request)

    def failure(self, address: WebAddress, response: Response) -> Exception:
        code = message = ""
        with contextlib.suppress(etree.XMLSyntaxError):
            root = etree.fromstring(self.client.head_of(response), self._parser)
            code, message = root.findtext("{*}Code") or "", root.findtext("{*}Message") or ""
        error = failure(address, response, f"{code} {message}".strip()[:300])
        if response.status == 403 and self.endpoint.withheld:
            return RemoteError(f"{error}. {self.endpoint.withheld}")
        if code in BAD_KEYS:
            return LoginRefused(str(error))
        if code in ("NoSuchBucket", "RequestTimeTooSkewed"):
            return Unreachable(str(error))
        is_outage = response.status == 500 or code in ("SlowDown", "RequestTimeout")
        return Unavailable(str(error)) if is_outage and not isinstance(error, Unreachable) else error

    def check_is_the_file(self, asked: WebAddress, reached: WebAddress, response: Response) -> None:
        if response.headers.get("ETag") == '""' and response.headers.get("Content-Length") == "0":  # SeaweedFS
            raise RemoteError(f"{asked} is a directory")

    def is_provable(self, facts: Entry, response: Response) -> bool:
        return facts.tag is not None and facts.mtime is not None

    def may_change_midway(self, response: Response) -> bool:
        return False  # an object is replaced whole

    def _move_to(self, region: str) -> None:
        self._region = region
        self._bucket = bucket_address(self.endpoint, region)
        self.origin = self._bucket.origin

    def _send(self, method: str, address: WebAddress, headers: Mapping[str, str]) -> Response:
        signature = _signature(self._keys, self._region, method, address) if self._keys else {}
        return self.client.send(method, address, self.endpoint, {**HEADERS, **headers, **signature})

    @staticmethod
    def _require_key(request: Request) -> None:
        if not _prefix(request):  # the same request would read or delete the bucket itself
            raise RemoteError(f"{request.path} is a directory")

    def _expect_success(self, method: str, request: Request) -> Response:
        self._require_key(request)
        address, response = self.ask(method, self.locate(request))
        if response.status >= 300:
            raise self.failure(address, response)
        self.client.head_of(response)
        return response

    def _page(self, request: Request, prefix: bytes, token: str | None, most: int = PAGE_KEYS) -> etree._Element:
        query = f"delimiter=%2F&encoding-type=url&list-type=2&max-keys={most}&prefix={quote(prefix, safe='')}"
        if token:
            query = f"continuation-token={quote(token, safe='')}&{query}"
        address, response = self.ask("GET", WebAddress(self.origin, self._bucket.path or "/", query))
        if response.status != 200:
            raise self.failure(address, response)
        try:
            page = etree.fromstring(self.read_body(request, response), self._parser)
        except etree.XMLSyntaxError as error:
            raise NotAListing(f"{address} did not answer with a listing: {error}") from error
        if not page.tag.endswith("ListBucketResult"):
            raise NotAListing(f"{address} did not answer with a listing")
        return page


def bucket_address(endpoint: Endpoint, region: str) -> WebAddress:
    """Its path has no slash at the end."""
    bucket = endpoint.host
    if endpoint.s3_endpoint:
        server = WebAddress.parse(endpoint.s3_endpoint)
        return WebAddress(server.origin, f"{server.path.rstrip('/')}/{quote(bucket)}")
    host = f"s3.{region}.amazonaws.com" + (".cn" if region.startswith("cn-") else "")
    if FITS_IN_A_HOST_NAME.fullmatch(bucket):
        return WebAddress(WebOrigin("https", f"{bucket}.{host}", 443), "")
    return WebAddress(WebOrigin("https", host, 443), f"/{quote(bucket)}")


def _prefix(request: Request) -> bytes:
    inner = request.raw_path.strip(b"/")
    return inner + b"/" if inner else b""


def _has_more(page: etree._Element, keys: int) -> bool:
    if said := (page.findtext("{*}IsTruncated") or "").strip().lower():
        return said != "false"
    return keys >= PAGE_KEYS or bool(page.findtext("{*}NextContinuationToken"))


def _read_page(
    page: etree._Element, request: Request, prefix: bytes, entries: list[Entry], unreadable: list[str]
) -> int:
    """Returns the number of keys, the directory's own marker included."""
    escaped = page.findtext("{*}EncodingType") == "url"
    space = page.tag.removesuffix("ListBucketResult")
    key_tag, prefix_tag, size_tag, time_tag, etag_tag = (
        space + name for name in ("Key", "Prefix", "Size", "LastModified", "ETag")
    )
    items = list(page.iterchildren(space + "Contents", space + "CommonPrefixes"))
    for item in items:
        fields = {field.tag: field.text or "" for field in item}
        text = fields.get(key_tag) or fields.get(prefix_tag, "")
        key = unquote_to_bytes(text.replace("+", " ")) if escaped else text.encode()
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
    return len(items)


def _default_keys() -> Any:
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        keys = boto3.Session().get_credentials()
    except (BotoCoreError, ClientError) as error:
        raise LoginRefused(f"the default AWS credentials cannot be had: {error}") from error
    if not keys:
        raise LoginRefused("s3_default_credentials is set, but the environment, ~/.aws and the instance give no keys")
    return keys


def _signature(keys: Any, region: str, method: str, address: WebAddress) -> dict[str, str]:
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError

    request = AWSRequest(method, address.url)
    try:
        S3SigV4Auth(keys.get_frozen_credentials(), "s3", region).add_auth(request)
    except (BotoCoreError, ClientError) as error:
        raise LoginRefused(f"the AWS credentials cannot be renewed: {error}") from error
    return dict(request.headers)
