"""How libcurl reaches one origin: through which proxy, with which certificate, and trusting whom. All of it may block.

libcurl can pin a key, and our pins are of a certificate. So the certificate is fetched first, on a connection that
carries no request, and if it is the pinned one then every connection must prove that it has its key.
"""

import base64
import functools
import hashlib
import os
import re
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple, cast
from urllib.parse import urlsplit

import pycurl

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Unreachable
from sr_poll.remote.failures import Unpinned, timed_out, without_queries
from sr_poll.remote.http.address import WebOrigin
from sr_poll.remote.pins import file_stamps, fingerprint, pin_name, read_pin, write_pin
from sr_poll.remote.tls import CHANGED, PRIVATE_AUTHORITY, TOO_OLD, unpinned
from sr_poll.system.tls import LEGACY_ADVICE, LEGACY_CIPHERS, client_context

PROXY_SCHEMES = ("http", "https", "socks4", "socks4a", "socks5", "socks5h")
UNTRUSTED = (pycurl.E_PEER_FAILED_VERIFICATION, pycurl.E_SSL_PINNEDPUBKEYNOTMATCH)
NO_CONNECTION = (pycurl.E_COULDNT_RESOLVE_HOST, pycurl.E_COULDNT_RESOLVE_PROXY, pycurl.E_COULDNT_CONNECT)
LEGACY = {pycurl.SSL_CIPHER_LIST: LEGACY_CIPHERS, pycurl.SSLVERSION: pycurl.SSLVERSION_TLSv1_0}
UNVERIFIED = {pycurl.SSL_VERIFYPEER: 0, pycurl.SSL_VERIFYHOST: 0}
DER_VERSION = 0xA0  # the tag of a certificate's optional first field
HASHED_NAME = re.compile(r"[0-9a-f]{8}\.\d+")
Options = Mapping[int, object]


class NotConnected(Unreachable):
    """No connection could be opened, which may be because we have too many."""


class Route(NamedTuple):
    origin: WebOrigin
    options: Options
    proxy: str | None
    timeout: float
    pin: str | None = None

    def unreachable(self, handle: pycurl.Curl, code: int, text: str) -> NotConnected:
        """From libcurl's account of a connection that was not made."""
        if code == pycurl.E_OPERATION_TIMEDOUT:
            text = timed_out(self.timeout)
        elif code == pycurl.E_COULDNT_CONNECT and (number := handle.getinfo(pycurl.OS_ERRNO)):
            text = os.strerror(number)
        elif code not in NO_CONNECTION and self.origin.scheme == "https":
            may_be_old = TOO_OLD.search(text) and pycurl.SSL_CIPHER_LIST not in self.options
            text = f"no TLS connection: {text}" + (f". {LEGACY_ADVICE}" if may_be_old else "")
        through = f" (through the proxy {urlsplit(self.proxy).netloc.rpartition('@')[2]})" if self.proxy else ""
        return NotConnected(f"{self.origin}{through}: {without_queries(text)}")

    def distrust(self, text: str) -> Unpinned:
        """From libcurl's account of a certificate that it refused."""
        said = re.sub(r"^SSL[^:]*: | \(\d+\)$", "", text)
        said = f"name mismatch: {said}" if "subject name" in said else said
        doubt = f"{said} {PRIVATE_AUTHORITY}" if self.pin is None else CHANGED
        return unpinned(str(self.origin), _pin_name(self.origin), fingerprint(_certificate(self)), doubt)


def find_route(
    origin: WebOrigin, endpoint: Endpoint, ca_file: str | None, timeout: float, known: Route | None = None
) -> Route:
    """`endpoint` gives the proxy and the client certificate. A pin that `known` has checked is not checked again."""
    route = _unpinned_route(origin, endpoint, ca_file, timeout)
    if origin.scheme != "https" or (pin := read_pin(_pin_name(origin))) is None:
        return route
    if known and known.pin == pin:
        key = known.options[pycurl.PINNEDPUBLICKEY]
    elif (found := fingerprint(certificate := _certificate(route))) == pin:
        key = _key_pin(certificate)
    else:
        raise unpinned(str(origin), _pin_name(origin), found, CHANGED)
    return route._replace(options={**route.options, **UNVERIFIED, pycurl.PINNEDPUBLICKEY: key}, pin=pin)


def identify(origin: WebOrigin, endpoint: Endpoint, ca_file: str | None, timeout: float) -> str:
    """The fingerprint of a certificate that is trusted. A pin is dropped if the authorities vouch for a new one."""
    route, name = _unpinned_route(origin, endpoint, ca_file, timeout), _pin_name(origin)
    pin = read_pin(name)
    if pin is not None and fingerprint(_certificate(route)) == pin:
        return pin
    found = fingerprint(_certificate(route, verify=True))
    if pin is not None:
        write_pin(name, None)
    return found


def configure(handle: pycurl.Curl, options: Options) -> None:
    for option, value in options.items():
        handle.unsetopt(option) if value is None else handle.setopt(option, value)


def _unpinned_route(origin: WebOrigin, endpoint: Endpoint, ca_file: str | None, timeout: float) -> Route:
    options: dict[int, object] = {pycurl.NOSIGNAL: 1, pycurl.TCP_KEEPALIVE: 1, pycurl.PROXY: "", pycurl.NOPROXY: ""}
    if proxy := _proxy(origin, endpoint):
        options[pycurl.PROXY] = proxy.encode()
        if proxy.startswith("http://"):
            options[pycurl.PROXYPORT] = 80  # where it names none
    if origin.scheme == "https" or (proxy or "").startswith("https://"):
        files = (ca_file, endpoint.client_cert, endpoint.client_key)
        options |= _tls_options(*files, endpoint.passphrase, file_stamps(*files))
    return Route(origin, options | LEGACY if endpoint.legacy_crypto else options, proxy, timeout)


def _proxy(origin: WebOrigin, endpoint: Endpoint) -> str | None:
    proxy = endpoint.proxy
    if not proxy and any(name.lower() in (f"{origin.scheme}_proxy", "all_proxy") for name in os.environ):
        from requests.utils import get_environ_proxies, select_proxy  # libcurl reads fewer of their forms

        proxy = select_proxy(str(origin), get_environ_proxies(str(origin)))
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    if proxy and proxy.partition(":")[0] not in PROXY_SCHEMES:
        raise Unreachable(f"the proxy for {origin} must be an http://, https:// or socks5h:// address")
    return proxy


@functools.lru_cache(maxsize=32)
def _tls_options(
    ca_file: str | None, cert: str | None, key: str | None, passphrase: str | None, _stamps: object
) -> Options:
    """The authorities are those that Python finds: libcurl knows only where they lie on the system that built it."""
    system = ssl.get_default_verify_paths()
    folder = system.capath if system.capath and any(map(HASHED_NAME.fullmatch, os.listdir(system.capath))) else None
    # Each in the folder is read when it is needed. A bundle is parsed whole, which takes longer than a handshake.
    has_bundle_too = system.cafile and os.path.dirname(os.path.realpath(system.cafile)) != (
        folder and os.path.realpath(folder)
    )
    files = [system.cafile] if system.cafile and has_bundle_too else []
    if ca_file:
        client_context(ca_file, system=False)  # for its error
        files.append(os.path.expanduser(ca_file))
    file = os.fsencode(files[0]) if len(files) == 1 else None
    options: dict[int, object] = {pycurl.SSL_OPTIONS: pycurl.SSLOPT_NO_PARTIALCHAIN}
    options |= dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO), file)
    options |= dict.fromkeys((pycurl.CAPATH, pycurl.PROXY_CAPATH), folder and os.fsencode(folder))
    if len(files) > 1:
        options |= dict.fromkeys((pycurl.CAINFO_BLOB, pycurl.PROXY_CAINFO_BLOB), b"\n".join(map(_read, files)))
    if cert:
        client_context(None, cert, key, passphrase, verify=False)
        options[pycurl.SSLCERT] = os.fsencode(os.path.expanduser(cert))
        options[pycurl.SSLKEY] = os.fsencode(os.path.expanduser(key or cert))
        options[pycurl.KEYPASSWD] = (passphrase or "").encode()  # with none, OpenSSL would ask on the terminal
    return options


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _certificate(route: Route, *, verify: bool = False) -> bytes:
    """The server's, from a handshake and no more."""
    with pycurl.Curl() as handle:
        configure(handle, {name: value for name, value in route.options.items() if name != pycurl.PINNEDPUBLICKEY})
        configure(handle, {} if verify else UNVERIFIED)
        only = {pycurl.CONNECT_ONLY: 1, pycurl.OPT_CERTINFO: 1, pycurl.CONNECTTIMEOUT_MS: int(route.timeout * 1000) + 1}
        configure(handle, {pycurl.URL: route.origin.ascii, **only})
        try:
            handle.perform()
        except pycurl.error as error:
            code, text = cast(tuple[int, str], error.args)
            refused = verify and code in UNTRUSTED
            raise (route.distrust(text) if refused else route.unreachable(handle, code, text)) from None
        chain: Any = handle.getinfo_raw(pycurl.INFO_CERTINFO)
        return ssl.PEM_cert_to_DER_cert(dict(chain[0])[b"Cert"].decode())


def _key_pin(certificate: bytes) -> str:
    """A library would refuse some of the odd certificates that are pinned, or write their keys in another form."""
    to_be_signed = _der_items(_der_items(certificate)[0][1])[0][1]
    fields = [whole for whole, _ in _der_items(to_be_signed) if whole[0] != DER_VERSION]
    key = fields[5]  # after the serial number, algorithm, issuer, dates and subject: RFC 5280 section 4.1
    return "sha256//" + base64.b64encode(hashlib.sha256(key).digest()).decode()


def _der_items(data: bytes) -> list[tuple[bytes, bytes]]:
    """Each whole, and its content."""
    items = []
    while data:
        start = 2 + (data[1] & 0x7F if data[1] & 0x80 else 0)
        end = start + (int.from_bytes(data[2:start]) if data[1] & 0x80 else data[1])
        items.append((data[:end], data[start:end]))
        data = data[end:]
    return items


def _pin_name(origin: WebOrigin) -> str:
    return pin_name("tls", origin.host, origin.port)
