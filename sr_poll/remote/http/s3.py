"""S3. libcurl signs, and boto3 only finds the default keys and cuts large uploads into parts."""

import contextlib
import functools
import logging
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import pycurl
from lxml import etree

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import (
    LoginRefused,
    Missing,
    RemoteError,
    Unavailable,
    Unreachable,
)
from sr_poll.model import NOTHING, Entry, Listing, to_bytes
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.http.access import HttpAccess, facts_of
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.browser import failure
from sr_poll.remote.http.bucket import Prefix, parse_xml, prefix_of
from sr_poll.remote.http.host import Rest
from sr_poll.remote.http.loop import aside, within
from sr_poll.remote.http.response import Response
from sr_poll.remote.http.route import Options
from sr_poll.remote.http.s3_writer import S3Writer
from sr_poll.remote.request import Request
from sr_poll.remote.scheduler import Account
from sr_poll.remote.shortcut import Shortcut

FITS_IN_A_HOST_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
REGION = re.compile(r"[a-z0-9-]{1,40}")
KEYS_LAST = 60.0  # before boto3 is asked again; it renews them 15 minutes before they expire
BAD_KEYS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired")

log = logging.getLogger(__name__)
logging.getLogger("botocore").setLevel(logging.WARNING)  # at debug level it logs session tokens


class Keys(NamedTuple):
    access: str
    secret: str
    token: str | None


class S3Access(HttpAccess):
    usual_connections = 128
    offers_http2 = False  # Amazon has none, and every store is built for many connections

    def __init__(self, endpoint: Endpoint, account: Account, deadline: Deadline) -> None:
        super().__init__(endpoint, account, deadline)
        self._move_to(account.learned.get("region") or endpoint.s3_region or "us-east-1")

    @staticmethod
    def address(endpoint: Endpoint) -> tuple[str, int]:
        return bucket_address(endpoint, "us-east-1").origin[1:]

    def locate(self, request: Request) -> WebAddress:
        if {".", ".."} & set(request.path.split("/")):  # libcurl would resolve it, perhaps to another bucket
            raise RemoteError(f"{request.path}: a key with a . or .. part cannot be used")
        return self._bucket._replace(path=self._bucket.path + quote(request.raw_path))

    def bucket_with(self, query: str) -> WebAddress:
        return WebAddress(self.origin, self._bucket.path or "/", query)

    async def ask(
        self, method: str, address: WebAddress, headers: Mapping[str, str] = NOTHING, body: bytes | None = None
    ) -> tuple[WebAddress, Response]:
        address = address._replace(origin=self.origin)
        response = await self._send(method, address, headers, body)
        region = response.headers.get("x-amz-bucket-region", "")
        if response.status >= 300 and region != self._region and REGION.fullmatch(region):
            await response.head()
            await self.job.count_request()
            self._move_to(region)
            self.account.learned["region"] = region
            address = address._replace(origin=self.origin)
            response = await self._send(method, address, headers, body)
        return address, response

    async def list(self, request: Request) -> Listing:
        return await self._keys_in(request).list()

    async def stat(self, request: Request) -> Entry:
        if prefix := prefix_of(request.raw_path):
            with contextlib.suppress(Missing):
                if not request.path.endswith("/"):
                    return await self.mtime(request)
            await self.job.count_request()
        page = await self._keys_in(request).page(None, most=1)
        if prefix and not page.keys and not page.has_more:  # deleted keys can fill a page
            raise Missing(f"{request.path}: no such key")
        return Entry(request.name, "dir")

    async def mtime(self, request: Request) -> Entry:
        self._require_key(request)
        address, response = await self.ask("HEAD", self.locate(request))
        await self._require_success(address, response)
        return facts_of(request.name, response)

    async def real_path(self, request: Request) -> str:
        await self.stat(request)
        return "/" + request.path.strip("/")

    async def remove(self, request: Request) -> None:
        if_match: Shortcut = self.account.learned.setdefault("if_match", Shortcut())
        tag = request.seen and if_match.is_open and request.seen.tag
        self._require_key(request)
        address, response = await self.ask("DELETE", self.locate(request), {"If-Match": f'"{tag}"'} if tag else NOTHING)
        if tag and response.status in (400, 412, 501):  # a store that knows no such condition may say any of these
            await response.head()
            await self.job.count_request()
            request.require_as_seen(await self.mtime(request))
            if if_match.is_open:
                log.warning("%s refuses If-Match, so its deletes rest on our last look alone", self.endpoint.host)
                if_match.close()
            await self.job.count_request()
            return await self.remove(request)
        await self._require_success(address, response)
        if_match.successes += bool(tag)
        return None

    async def write(self, request: Request) -> object:
        return await getattr(S3Writer(self, request), request.action)(request)

    async def fetch(self, request: Request) -> Entry | Rest:
        self._require_key(request)
        return await super().fetch(request)

    async def failure(self, address: WebAddress, response: Response) -> Exception:
        code = message = ""
        with contextlib.suppress(etree.XMLSyntaxError):
            root = parse_xml(await response.head())
            code, message = root.findtext("{*}Code") or "", root.findtext("{*}Message") or ""
        error = failure(address, response, f"{code} {message}".strip()[:300])
        if response.status == 403 and self.endpoint.withheld:
            return RemoteError(f"{error}. {self.endpoint.withheld}")
        if code in BAD_KEYS:
            return LoginRefused(str(error))
        if code in ("NoSuchBucket", "RequestTimeTooSkewed"):
            return Unreachable(str(error))
        is_outage = response.status in (500, 507) or code in ("SlowDown", "RequestTimeout", "QuotaExceeded")
        return Unavailable(str(error)) if is_outage and not isinstance(error, Unreachable) else error

    def check_is_the_file(self, asked: WebAddress, reached: WebAddress, response: Response) -> None:
        if response.headers.get("etag") == '""' and response.headers.get("content-length") == "0":  # SeaweedFS
            raise RemoteError(f"{asked} is a directory")

    def is_provable(self, facts: Entry, response: Response) -> bool:
        return facts.tag is not None and facts.mtime is not None

    def may_change_midway(self, response: Response) -> bool:
        return False  # an object is replaced whole

    def _move_to(self, region: str) -> None:
        self._region = region
        self._bucket = bucket_address(self.endpoint, region)
        self.origin = self._bucket.origin

    async def _send(self, method: str, address: WebAddress, headers: Mapping[str, str], body: bytes | None) -> Response:
        if not (keys := await self._keys()):
            return await self.job.send(method, address, self.endpoint, headers, body=body)
        if keys.token:
            headers = {**headers, "x-amz-security-token": keys.token}
        if self.endpoint.s3_requester_pays:
            headers = {**headers, "x-amz-request-payer": "requester"}
        return await self.job.send(method, address, self.endpoint, headers, _signing(keys, self._region), body)

    async def _keys(self) -> Keys | None:
        endpoint, learned = self.endpoint, self.account.learned
        if endpoint.s3_access_key:
            return Keys(endpoint.s3_access_key, endpoint.s3_secret_key or "", endpoint.s3_session_token)
        if not endpoint.s3_default_credentials:
            return None
        until, identity, finding = learned.get("keys", (0.0, None, None))
        afresh = identity is not self.job.identity  # credentials.conf has been read again after trouble, so ~/.aws too
        if afresh or time.monotonic() > until:
            finding = aside(_default_keys, learned, afresh)
            learned["keys"] = time.monotonic() + KEYS_LAST, self.job.identity, finding
        keys: Keys = await within(self.deadline.seconds, finding, "finding the default AWS credentials")
        return keys

    @staticmethod
    def _require_key(request: Request) -> None:
        if not prefix_of(request.raw_path):  # the same request would read or delete the bucket itself
            raise RemoteError(f"{request.path} is a directory")

    async def _require_success(self, address: WebAddress, response: Response) -> None:
        if response.status >= 300:
            raise await self.failure(address, response)
        await response.head()

    def _keys_in(self, request: Request) -> Prefix:
        return Prefix(self, request, self._bucket.path, prefix_of(request.raw_path))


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


def _default_keys(learned: dict[str, Any], afresh: bool) -> Keys:
    """Blocks."""
    try:
        import boto3
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise Unreachable("s3_default_credentials needs boto3. In the checkout, run: pip install '.[s3]'") from None
    try:
        if afresh or not learned.get("provider"):
            learned["provider"] = boto3.Session().get_credentials()
        if learned["provider"]:
            return Keys(*learned["provider"].get_frozen_credentials()[:3])
    except (BotoCoreError, ClientError) as error:
        raise LoginRefused(f"the default AWS credentials cannot be had: {error}") from error
    raise LoginRefused("s3_default_credentials is set, but the environment, ~/.aws and the instance give no keys")


@functools.lru_cache(maxsize=64)
def _signing(keys: Keys, region: str) -> Options:
    return {
        pycurl.PATH_AS_IS: 0,  # or it will not sign
        pycurl.AWS_SIGV4: to_bytes(f"aws:amz:{region}:s3"),
        pycurl.USERNAME: to_bytes(keys.access),
        pycurl.PASSWORD: to_bytes(keys.secret),
    }
