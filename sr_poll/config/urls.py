"""Taking apart URLs whose passwords may hold any character."""

import re
from typing import NamedTuple
from urllib.parse import unquote

WEB = ("http", "https")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(//)?")
_AUTHORITY = re.compile(r"[^/?#]*")
_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Za-z:.%]+)\]|([^\s:@\[\]\\\x00-\x1f]*))(?::([0-9]{1,5}))?")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_URL_IN_TEXT = re.compile(r"://\S+")
_ESCAPE_ADVICE = "in a password write @ as %40, / as %2F, # as %23 and ? as %3F, and in a path write @ as %40"


class Url(NamedTuple):
    """Every part but the query is unescaped."""

    scheme: str
    user: str | None = None
    password: str | None = None
    host: str = ""
    port: int | None = None
    path: str = ""
    query: str = ""


def split_url(url: str, strict: bool = False) -> Url:
    """The text of the ValueError never repeats the URL. `strict` refuses every URL that can be read in two ways."""
    start = _SCHEME.match(url)
    if not start:
        raise ValueError("this is not a URL; write it as scheme://user@host/path")
    scheme, rest = start[1].lower(), url[start.end() :]
    if not start[2]:
        return Url(scheme, path=unquote(rest, errors="surrogateescape"))
    at, certain = _end_of_login(rest, strict)
    if not certain:
        raise ValueError(f"cannot tell where the URL's password ends; {_ESCAPE_ADVICE}")
    user, has_password, password = rest[: max(at, 0)].partition(":")
    authority = _authority(rest[at + 1 :])
    server = _HOST_AND_PORT.fullmatch(authority)
    if not server or int(server[3] or 0) > 65535:
        raise ValueError("the URL has no valid host and port; write it as scheme://user:password@host:port/path")
    path, query = rest[at + 1 + len(authority) :], ""
    if scheme in WEB:
        path, _, query = path.partition("#")[0].partition("?")
    return Url(
        scheme,
        _unescaped(user) or None,
        _unescaped(password) if has_password else None,
        server[1] or server[2],
        int(server[3] or 0) or None,
        unquote(path, errors="surrogateescape"),
        query,
    )


def without_password(url: str) -> str:
    """Where the end of the password is in doubt, more is dropped rather than less."""
    if "@" not in url:
        return url
    head, slashes, rest = url.partition("://")
    if not slashes:
        head, rest = "", url
    at, _ = _end_of_login(rest, strict=False)
    user, has_password, _ = rest[: max(at, 0)].partition(":")
    if not has_password or (not slashes and user.lower() in ("file", "local")):
        return url
    return head + slashes + (user + rest[at:] if user else rest[at + 1 :])


def without_passwords(text: str) -> str:
    """For a text with any number of URLs in it."""
    return _URL_IN_TEXT.sub(lambda url: without_password(url[0]), text)


def _authority(text: str) -> str:
    found = _AUTHORITY.match(text)
    return found[0] if found else ""


def _end_of_login(rest: str, strict: bool) -> tuple[int, bool]:
    """The index of the @ that ends `user:password`, or -1, and whether no other reading is likely."""
    authority, last = _authority(rest), rest.rfind("@")
    at = authority.rfind("@")
    if at == last or ":" not in authority:
        return at, True
    server = _HOST_AND_PORT.fullmatch(authority, at + 1)
    if not server or int(server[3] or 0) > 65535:
        return last, rest.count("@", len(authority)) == 1
    if strict or ":" in authority[: max(at, 0)]:
        return last, False
    # Either host:port/path@... or user:digits/password@...
    surely_a_host = at >= 0 or server[1] is not None or "." in server[2] or server[2] == "localhost"
    return (at, True) if surely_a_host else (last, False)


def _unescaped(text: str) -> str:
    """A text that is no valid percent-encoding, such as `100%sure`, is meant as it stands."""
    try:
        return text if _STRAY_PERCENT.search(text) else unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def inheriting(query: str, written: str | None) -> str:
    """A link's query, with what it lacks of the one in `destination`, which may hold a key."""
    named = {part.partition("=")[0] for part in query.split("&")}
    inherited = [part for part in (written or "").split("&") if part.partition("=")[0] not in named]
    return "&".join(filter(None, [query, *inherited]))
