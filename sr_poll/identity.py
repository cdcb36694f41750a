"""Which remote file an announcement is about, and which version of that file."""

import hashlib
import posixpath
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from sr_poll.model import Announcement, to_bytes

QUERY_MARK = r"\?[0-9a-f]{16}"  # as `query_mark` writes it
_SECURED = {"https": "http", "ftps": "ftp"}
_USUAL_PORTS = {"http": ":80", "https": ":443", "ftp": ":21", "ftps": ":21", "sftp": ":22"}
# What AWS, CloudFront, Google and Azure add to a link that they sign, and the usual names of a token.
_SIGNING = re.compile(
    r"(x-amz-[\w-]+|x-goog-[\w-]+|awsaccesskeyid|googleaccessid|key-pair-id|policy|signature|expires|sig"
    r"|(access_|auth_)?token|api_?key)=",
    re.IGNORECASE,
)
_AZURE_SIGNING = re.compile(r"(s[eprtv]|spr|sk[a-z]+)=")


def identity_of(announcement: Announcement) -> str:
    """Its URL, in one spelling. A WIS2 product has a name of its own, since each cache serves it at another URL."""
    if announcement.identifier and not announcement.listed and (data_id := announcement.headers.get("data_id")):
        return f"wis2:{str(data_id).strip()!a}"
    return canonical(announcement.url) + query_mark(announcement)


def hashed(facts: bytes) -> str:
    """Sixteen hex digits, as every version has."""
    return hashlib.blake2s(facts, digest_size=8).hexdigest()


def key_of(*facts: object) -> int:
    return int(hashed(ascii(facts).encode()), 16) >> 1  # SQLite's integers are signed


def version_of(announcement: Announcement) -> str:
    """Where our poller has not named it, only the very same announcement is surely about the same version."""
    if announcement.version:
        return announcement.version
    file = announcement
    facts = file.identifier or (identity_of(file), file.published, file.operation, file.size, file.mtime, file.checksum)
    return hashed(ascii(facts).encode())


def whole_url(announcement: Announcement) -> str:
    """As a story shows it."""
    return announcement.url + query_mark(announcement) if announcement.fetch_query else announcement.url


def at_link(announcement: Announcement, url: str) -> Announcement:
    """The same file, by a later link to it. Unchanged if that leads to another server."""
    link, base = urlsplit(url), urlsplit(announcement.base_url)
    if (link.scheme, link.hostname, link.port) != (base.scheme, base.hostname, base.port):
        return announcement
    path = unquote(link.path, errors="surrogateescape")
    return announcement._replace(fetch_path=path, fetch_query=link.query or None)


def canonical(url: str) -> str:
    scheme, slashes, rest = url.partition("://")
    if not slashes:
        return posixpath.normpath(url)
    server, _, path = rest.partition("/")
    return _canonical_server(scheme, server) + posixpath.normpath("/" + path.lstrip("/"))


def query_mark(announcement: Announcement) -> str:
    """Tells `/get?id=1` from `/get?id=2` without showing a query, which may hold a key.

    A file that was listed is known by its path, and its query is only the way to fetch it.
    """
    if not announcement.fetch_query or announcement.listed:
        return ""
    fields = announcement.fetch_query.split("&")
    if any(field.startswith("sig=") for field in fields):
        fields = [field for field in fields if not _AZURE_SIGNING.match(field)]
    naming = "&".join(field for field in fields if not _SIGNING.match(field))
    return "?" + hashlib.sha256(to_bytes(naming)).hexdigest()[:16] if naming else ""


def server_pattern(scheme: str, server: str) -> str:
    """A regular expression for each spelling of the start of its URLs: with any user, unless one is named."""
    scheme, _, server = _canonical_server(scheme, server).partition("://")
    schemes = [scheme, *(secured for secured, plain in _SECURED.items() if plain == scheme)]
    ports = "|".join(_USUAL_PORTS.get(each, "") for each in schemes)
    user = "" if "@" in server else r"(?:[^/\0]*@)?"
    return f"(?:{'|'.join(map(re.escape, schemes))})://{user}{re.escape(server)}(?:{ports})?"


@lru_cache(maxsize=256)
def _canonical_server(scheme: str, server: str) -> str:
    scheme, (user, at, host) = scheme.lower(), server.rpartition("@")
    return f"{_SECURED.get(scheme, scheme)}://{user}{at}{host.lower().removesuffix(_USUAL_PORTS.get(scheme, ''))}"
