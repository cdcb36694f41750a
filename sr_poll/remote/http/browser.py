"""Getting to the final reply of a web server: redirects, logins, and what each status means."""

import dataclasses
import email.utils
import functools
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote, urljoin

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Error, LoginRefused, Missing, RemoteError, Unavailable, Unreachable, Unsupported, Untrusted
from sr_poll.remote.failures import Busy, LoginNeeded, RequestOnlyError, Throttled, without_queries
from sr_poll.remote.http.address import WebAddress, WebOrigin
from sr_poll.remote.http.host import Job
from sr_poll.remote.http.login import WebLogin, has_secrets
from sr_poll.remote.http.response import Response
from sr_poll.remote.lending import host_of, lent, login_words

MOST_REDIRECTS = 12
PERMANENT = (301, 308)
REDIRECTS = (*PERMANENT, 302, 303, 307)
OUTAGES = (408, 502, 504, *range(520, 528), 530)  # from 520 on, they are Cloudflare's
URL_CHARACTERS = "%/:?#[]@!$&'()*+,;=~"


class Browser:
    def __init__(self, origin: WebOrigin, job: Job) -> None:
        self.origin = origin
        self._job, self._endpoint, self._account = job, job.endpoint, job.account
        learned = job.account.learned
        self._login: WebLogin = learned.get("login") or learned.setdefault("login", WebLogin())

    @property
    def _first_host(self) -> str:
        return self._account.via or host_of(self._endpoint)

    async def open(self, method: str, address: WebAddress, headers: Mapping[str, str]) -> tuple[WebAddress, Response]:
        """Where the redirects end, and the reply there. A hop is sent no more than was written for its origin."""
        was_secure = is_diverted = False
        sender: WebOrigin | None = None
        logging_in: WebOrigin | None = None  # a login host that has had its password, and has yet to send us back
        for hop in range(MOST_REDIRECTS):
            if hop:
                await self._job.count_request()
            if logging_in and self._is_first(address.origin):
                logging_in = None
            elif logging_in and address.origin != logging_in:
                raise await self._not_sent_back(logging_in, address)
            try:
                if was_secure and address.origin.scheme == "http":
                    response = await self._as_stranger(method, address, self._bare(address.origin), headers)
                elif not (endpoint := await self._endpoint_for(address.origin)).withheld:
                    response = await self._visit(method, address, endpoint, headers)
                else:
                    response, logging_in = await self._visit_foreign(
                        method, address, endpoint, headers, sender, logging_in
                    )
            except Unreachable as error:
                if address.origin == self.origin or isinstance(error, LoginRefused):
                    raise
                if isinstance(error, Untrusted):
                    raise RequestOnlyError(error) from error
                raise Unavailable(f"redirected to {error}") from error
            # A DELETE that was followed could remove a whole directory, or "succeed" at a login page.
            if response.status not in REDIRECTS or "location" not in response.headers or method == "DELETE":
                if logging_in and response.status < 400:
                    response.close()
                    raise await self._not_sent_back(logging_in, address)
                if response.status < 300 and method != "DELETE":
                    self._login.last_success = address
                response.is_diverted = is_diverted
                return address, response
            await response.head()
            is_diverted |= response.status not in PERMANENT
            sender, was_secure = address.origin, was_secure or address.origin.scheme == "https"
            address = _redirected(address, response.headers["location"])
        raise RemoteError(f"{address}: more than {MOST_REDIRECTS} redirects")

    async def withheld(self, origin: WebOrigin) -> str:
        """Why the login that credentials.conf has for this origin is not used, if that is so."""
        return (await self._endpoint_for(origin)).withheld

    async def _visit(
        self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> Response:
        if not has_secrets(endpoint) or self._login.is_proven(address.origin, endpoint):
            return await self._send(method, address, endpoint, headers)
        return await self._try_secrets(method, address, endpoint, headers)

    async def _as_stranger(
        self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> Response:
        """With no cookie either, as one may stand for a login."""
        return await self._job.send(method, address, endpoint, headers)

    async def _visit_foreign(
        self,
        method: str,
        address: WebAddress,
        stranger: Endpoint,
        headers: Mapping[str, str],
        sender: WebOrigin | None,
        logging_in: WebOrigin | None,
    ) -> tuple[Response, WebOrigin | None]:
        """A host whose login is withheld gets its password if it acts as the first host's login host.

        Returns its origin too in that case. A login page need not answer 401, so its address is asking enough.
        """
        entry = await self._entry(address.origin)
        may_log_in = entry.password is not None and bool(logging_in or (sender and self._is_first(sender)))
        if not may_log_in or not (logging_in or login_words(address.origin.host + address.path)):
            response = await self._as_stranger(method, address, stranger, headers)
            names_the_way_back = self._first_host in unquote(address.query or "").lower()
            if not (may_log_in and response.status == 401 and names_the_way_back):
                return response, None
            await response.head()
            await self._job.count_request()
        login = dataclasses.replace(stranger, user=entry.user, password=entry.password)
        return await self._visit(method, address, login, headers), address.origin

    async def _not_sent_back(self, login_host: WebOrigin, reached: WebAddress) -> RemoteError:
        return RemoteError(f"logging in led to {reached}, and not back. {await self.withheld(login_host)}")

    def _is_first(self, origin: WebOrigin) -> bool:
        return host_of(str(origin)) == self._first_host

    async def _try_secrets(
        self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> Response:
        """One at a time until they have worked, so that a wrong password is tried once."""
        async with self._login.turn:
            self._login.check_not_refused(endpoint)
            if not self._login.is_proven(address.origin, endpoint):
                return await self._send(method, address, endpoint, headers)
        return await self._send(method, address, endpoint, headers)

    async def _send(self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]) -> Response:
        for may_renew in (True, False):
            secrets = await self._login.headers(method, address, endpoint, self._job)
            response = await self._job.send(method, address, endpoint, {**headers, **secrets})
            self._login.keep_cookies(address, response)
            if response.status != 401:
                if response.status < 500:
                    self._login.note_accepted(address.origin, endpoint)
                return response
            response.close()
            if not (may_renew and self._login.renew(address.origin, endpoint, secrets.get("Authorization"), response)):
                break
        raise await self._why_unauthorized(address, endpoint, response)

    async def _why_unauthorized(self, address: WebAddress, endpoint: Endpoint, response: Response) -> Exception:
        text = f"{address}: {response.status} {response.reason}"
        if not has_secrets(endpoint):
            text += f". credentials.conf has no login for {address.origin}"
            if address.origin == self.origin and endpoint != await self._job.read_files(self._account.endpoint):
                return LoginRefused(text)  # it has one now, which a new connection will use
            return RemoteError(text) if self._login.last_success else RequestOnlyError(LoginNeeded(text))
        if await self._works_elsewhere(address, endpoint):
            return RemoteError(text)
        if address.origin != self.origin:
            self._account.login_urls |= {str(address.origin)}
            self._job.identity = await self._job.read_files(self._account.identity)
        return self._login.refused(address.origin, endpoint, text)

    async def _works_elsewhere(self, address: WebAddress, endpoint: Endpoint) -> bool:
        """Whether the login still opens the last page that it opened, so that only this path is closed to it."""
        other = self._login.last_success
        if not other or other == address or other.origin != address.origin:
            return False

        async def opens(secrets: Mapping[str, str]) -> bool:
            await self._job.count_request()
            response = await self._job.send("HEAD", other, endpoint, secrets)
            await response.head()
            return response.status != 401

        return not await opens({}) and await opens(await self._login.headers("HEAD", other, endpoint, self._job))

    async def _endpoint_for(self, origin: WebOrigin) -> Endpoint:
        if origin != self.origin:
            return lent(await self._entry(origin), self._first_host)
        if self._endpoint.withheld:
            return await self._job.read_files(self._account.endpoint)  # `for=` may have been added
        return self._endpoint

    async def _entry(self, origin: WebOrigin) -> Endpoint:
        try:
            found = await self._job.read_files(self._account.credentials.endpoint, str(origin))
        except Error as error:
            raise RemoteError(str(error)) from error
        if WebOrigin.of(found.scheme, found.host, found.port) != origin:  # an entry for another port
            return self._bare(origin)
        return found if has_secrets(found) or found.client_cert or found.proxy else self._bare(origin)

    def _bare(self, origin: WebOrigin) -> Endpoint:
        return Endpoint(origin.scheme, origin.host, origin.port, proxy=self._endpoint.proxy)


def failure(address: WebAddress, response: Response, words: str = "") -> RemoteError:
    """What a status other than success means."""
    status = response.status
    text = f"{address}: {status} {response.reason or ''}".rstrip() + (f": {without_queries(words)}" if words else "")
    if status in (404, 410):
        return Missing(text)
    if status in (405, 501):
        return Unsupported(text)
    if status in (429, 503):
        return Busy(text, _retry_after(response))
    if status in REDIRECTS and "location" not in response.headers:  # as NOAA's NOMADS does
        return Throttled(f"{text} that leads nowhere, which is how some servers throttle")
    if status in OUTAGES:
        return Busy(text, wait) if (wait := _retry_after(response)) else Unavailable(text)
    if status == 407:
        return LoginRefused(text)
    return RemoteError(text)


@functools.lru_cache(maxsize=64)
def http_time(text: str | None) -> float | None:
    try:
        parts = email.utils.parsedate_tz(text)
        return float(email.utils.mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError):
        return None


def _retry_after(response: Response) -> float | None:
    text = response.headers.get("retry-after", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    if moment := http_time(text):
        return max(0.0, moment - (http_time(response.headers.get("date")) or time.time()))
    return 1.0 if response.status == 429 else None


def _redirected(address: WebAddress, location: str) -> WebAddress:
    # Headers are read as Latin-1, which gives back the bytes of a name that the server did not escape.
    escaped = quote(location.encode("latin-1", "replace"), URL_CHARACTERS)
    try:
        return WebAddress.parse(urljoin(address.url, escaped))
    except ValueError:
        raise RemoteError(f"{address} redirects to something that is not an address") from None
