"""Getting to the final reply of a web server: redirects, logins, and what each status means."""

import dataclasses
import email.utils
import time
from collections.abc import Mapping
from urllib.parse import quote, unquote, urljoin

from sr_poll import __version__
from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Error, LoginRefused, Missing, RemoteError, Unavailable, Unreachable, Unsupported, Untrusted
from sr_poll.remote.failures import Busy, LoginNeeded, RequestOnlyError, without_queries
from sr_poll.remote.http.client import Response, WebAddress, WebClient, WebOrigin, release
from sr_poll.remote.http.login import WebLogin, has_secrets
from sr_poll.remote.lending import host_of, lent, login_words
from sr_poll.remote.scheduler import Account, ConnectionThread

MOST_REDIRECTS = 12
REDIRECTS = (301, 302, 303, 307, 308)
OUTAGES = (408, 502, 504, *range(520, 528), 530)  # from 520 on, they are Cloudflare's
HEADERS = {
    "User-Agent": f"sr_poll/{__version__}",
    "Accept": "*/*",
    "Accept-Encoding": "identity",
    # A cache would answer with the version before. `max-age=0` lets it, if the rewrite kept the file's time.
    "Cache-Control": "no-cache",
    "Pragma": "no-cache",
}
URL_CHARACTERS = "%/:?#[]@!$&'()*+,;=~"


class Browser:
    def __init__(self, endpoint: Endpoint, account: Account, client: WebClient, thread: ConnectionThread) -> None:
        self.origin = WebOrigin.of(endpoint.scheme, endpoint.host, endpoint.port)
        self._endpoint = endpoint
        self._first_host = account.via or host_of(endpoint)
        self._account = account
        self._client = client
        self._thread = thread
        self._login: WebLogin = account.learned.setdefault("login", WebLogin())

    def open(self, method: str, address: WebAddress, headers: Mapping[str, str]) -> tuple[WebAddress, Response]:
        """Where the redirects end, and the reply there. A hop is sent no more than was written for its origin."""
        was_secure = False
        sender: WebOrigin | None = None
        logging_in: WebOrigin | None = None  # a login host that has had its password, and has yet to send us back
        for hop in range(MOST_REDIRECTS):
            if hop:
                self._thread.count_request()
            if logging_in and self._is_first(address.origin):
                logging_in = None
            elif logging_in and address.origin != logging_in:
                raise self._not_sent_back(logging_in, address)
            try:
                if was_secure and address.origin.scheme == "http":
                    response = self._as_stranger(method, address, self._bare(address.origin), headers)
                elif not (endpoint := self._endpoint_for(address.origin)).withheld:
                    response = self._visit(method, address, endpoint, headers)
                else:
                    response, logging_in = self._visit_foreign(method, address, endpoint, headers, sender, logging_in)
            except Unreachable as error:
                if address.origin == self.origin or isinstance(error, LoginRefused):
                    raise
                self._client.deadline.check()
                if isinstance(error, Untrusted):
                    raise RequestOnlyError(error) from error
                raise Unavailable(f"redirected to {error}") from error
            # A DELETE that was followed could remove a whole directory, or "succeed" at a login page.
            if response.status not in REDIRECTS or "Location" not in response.headers or method == "DELETE":
                if logging_in and response.status < 400:
                    release(response)
                    raise self._not_sent_back(logging_in, address)
                if response.status < 300 and method != "DELETE":
                    self._login.last_success = address
                return address, response
            self._client.head_of(response)
            sender, was_secure = address.origin, was_secure or address.origin.scheme == "https"
            address = _redirected(address, response.headers["Location"])
        raise RemoteError(f"{address}: more than {MOST_REDIRECTS} redirects")

    def withheld(self, origin: WebOrigin) -> str:
        """Why the login that credentials.conf has for this origin is not used, if that is so."""
        return self._endpoint_for(origin).withheld

    def _visit(self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]) -> Response:
        if not has_secrets(endpoint) or self._login.proven.get(address.origin) == endpoint:
            return self._send(method, address, endpoint, headers)
        return self._try_secrets(method, address, endpoint, headers)

    def _as_stranger(
        self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> Response:
        """With no cookie either, as one may stand for a login."""
        return self._client.send(method, address, endpoint, {**HEADERS, **headers})

    def _visit_foreign(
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
        entry = self._entry(address.origin)
        may_log_in = entry.password is not None and bool(logging_in or (sender and self._is_first(sender)))
        if not may_log_in or not (logging_in or login_words(address.origin.host + address.path)):
            response = self._as_stranger(method, address, stranger, headers)
            names_the_way_back = self._first_host in unquote(address.query or "").lower()
            if not (may_log_in and response.status == 401 and names_the_way_back):
                return response, None
            self._client.head_of(response)
            self._thread.count_request()
        login = dataclasses.replace(stranger, user=entry.user, password=entry.password)
        return self._visit(method, address, login, headers), address.origin

    def _not_sent_back(self, login_host: WebOrigin, reached: WebAddress) -> RemoteError:
        return RemoteError(f"logging in led to {reached}, and not back. {self.withheld(login_host)}")

    def _is_first(self, origin: WebOrigin) -> bool:
        return host_of(str(origin)) == self._first_host

    def _try_secrets(
        self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]
    ) -> Response:
        """One at a time until they have worked, so that a wrong password is tried once."""
        self._client.deadline.stop()
        with self._login.turn:
            self._login.check_not_refused(endpoint)
            if self._login.proven.get(address.origin) != endpoint:
                response = self._send(method, address, endpoint, headers)
                if response.status < 500:
                    self._login.proven[address.origin] = endpoint
                return response
        return self._send(method, address, endpoint, headers)

    def _send(self, method: str, address: WebAddress, endpoint: Endpoint, headers: Mapping[str, str]) -> Response:
        for may_renew in (bool(endpoint.oauth_token_url), False):
            secrets = self._login.headers(address, endpoint, self._client)
            response = self._client.send(method, address, endpoint, {**HEADERS, **headers, **secrets})
            self._login.keep_cookies(address, response)
            if response.status != 401:
                return response
            release(response)
            if not may_renew:
                break
            self._login.drop_token(address.origin, secrets.get("Authorization"))
        raise self._why_unauthorized(address, endpoint, response)

    def _why_unauthorized(self, address: WebAddress, endpoint: Endpoint, response: Response) -> Exception:
        text = f"{address}: {response.status} {response.reason}"
        if not has_secrets(endpoint):
            text += f". credentials.conf has no login for {address.origin}"
            if address.origin == self.origin and endpoint != self._account.endpoint():
                return LoginRefused(text)  # it has one now, which a new connection will use
            return RemoteError(text) if self._login.last_success else RequestOnlyError(LoginNeeded(text))
        if self._works_elsewhere(address, endpoint):
            return RemoteError(text)
        if address.origin != self.origin:
            self._account.login_urls |= {str(address.origin)}
            self._thread.identity = self._account.identity()
        return self._login.refused(address.origin, endpoint, text)

    def _works_elsewhere(self, address: WebAddress, endpoint: Endpoint) -> bool:
        """Whether the login still opens the last page that it opened, so that only this path is closed to it."""
        other = self._login.last_success
        if not other or other == address or other.origin != address.origin:
            return False

        def opens(secrets: Mapping[str, str]) -> bool:
            self._thread.count_request()
            response = self._client.send("HEAD", other, endpoint, {**HEADERS, **secrets})
            self._client.head_of(response)
            return response.status != 401

        return not opens({}) and opens(self._login.headers(other, endpoint, self._client))

    def _endpoint_for(self, origin: WebOrigin) -> Endpoint:
        if origin != self.origin:
            return lent(self._entry(origin), self._first_host)
        return self._account.endpoint() if self._endpoint.withheld else self._endpoint  # `for=` may have been added

    def _entry(self, origin: WebOrigin) -> Endpoint:
        try:
            found = self._account.credentials.endpoint(str(origin))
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
    if status in OUTAGES:
        return Busy(text, wait) if (wait := _retry_after(response)) else Unavailable(text)
    if status == 407:
        return LoginRefused(text)
    return RemoteError(text)


def http_time(text: str | None) -> float | None:
    try:
        parts = email.utils.parsedate_tz(text)
        return float(email.utils.mktime_tz(parts)) if parts else None
    except (ValueError, OverflowError):
        return None


def _retry_after(response: Response) -> float | None:
    text = response.headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return float(text)
    if moment := http_time(text):
        return max(0.0, moment - (http_time(response.headers.get("Date")) or time.time()))
    return 1.0 if response.status == 429 else None


def _redirected(address: WebAddress, location: str) -> WebAddress:
    # Headers are read as Latin-1, which gives back the bytes of a name that the server did not escape.
    escaped = quote(location.encode("latin-1", "replace"), URL_CHARACTERS)
    try:
        return WebAddress.parse(urljoin(address.url, escaped))
    except ValueError:
        raise RemoteError(f"{address} redirects to something that is not an address") from None
