"""From a path on the polled server to its URL and its announcement."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from sr_poll.config.credentials import DEFAULT_PORTS, Credentials
from sr_poll.config.dialects import DIALECTS
from sr_poll.config.model import Rule
from sr_poll.config.rules import Matcher, as_served
from sr_poll.config.settings import Settings
from sr_poll.config.urls import WEB, inheriting, split_url
from sr_poll.model import MINUTE, NOTHING, Announcement, Listed, to_text
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.outbox import Pending
from sr_poll.store.record import Record
from sr_poll.system.files import is_inside

INDEX_PAGES = ("index.html", "index.htm", "index.php")


def clean(path: str) -> str:
    """Absolute, with no final slash: the top is the empty string."""
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/")


def _server(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or DEFAULT_PORTS.get(parts.scheme)


class Location(NamedTuple):
    """What a server is asked for to list a directory."""

    path: str
    query: str | None

    def __repr__(self) -> str:
        return f"Location({self.path!r})"  # the query may hold a key

    def parameters(self) -> dict[str, str]:
        return {name: clean(value) for name, value in parse_qsl(self.query or "", errors="surrogateescape")}

    def spelled_one_way(self) -> tuple[object, ...]:
        return self.path, *sorted(self.parameters().items())

    def is_at_or_above(self, other: "Location") -> bool:
        own, others = self.parameters(), other.parameters()
        if self.path != other.path:
            return is_inside(other.path, self.path) and own.items() <= others.items()
        return all(is_inside(others.get(name, ""), value) for name, value in own.items())


class FeedAddress:
    def __init__(self, settings: Settings, credentials: Credentials, rules: Sequence[Rule] = ()) -> None:
        """Only `announcement` needs the rules."""
        endpoint = credentials.endpoint(settings.destination)
        self.scheme = endpoint.scheme
        self.root = clean(endpoint.path)
        self.on_the_web = self.scheme in WEB
        if self.scheme not in ("ftp", "ftps", "sftp") and "@" not in urlsplit(settings.destination).netloc:
            endpoint = replace(endpoint, user=None)  # subscribers have logins of their own
        self.origin = endpoint.origin
        self._public_origin = replace(endpoint, user=None).origin
        self.query = (split_url(settings.destination).query if self.on_the_web else None) or None
        self._encoding, self._index_page = settings.encoding, settings.index_page
        # A path in the base URL is honoured by all subscribers on the web, and by only some elsewhere.
        self._hidden = clean(settings.post_base_dir or "") or (self.root if self.on_the_web else "")
        self._base_url = settings.post_base_url or (
            self.origin if self.scheme == "file" and not self._hidden else f"{self.origin}{self._hidden}/"
        )
        self._is_shared = bool(settings.failover or settings.vip)
        self._served_elsewhere = _server(self._base_url) != _server(self.origin)
        self._hides_home = DIALECTS[settings.dialect].takes_paths_literally and not self._hidden
        self._home, self._has_own_base = "", bool(settings.post_base_url)
        self._facts: Facts | None = None
        self._reshaping = rules if any(rule.strip or rule.flatten != "/" for rule in rules) else ()
        self._matcher: tuple[float, Matcher] | None = None

    def note_in(self, database: Database) -> None:
        """A record holds paths, and those who read it without its config need URLs."""
        Record(database).set_origin(self.origin, self._is_shared)
        if self._hides_home:
            self._facts = Facts(database)
            self._home = self._facts.get("home", "")

    def note_home(self, home: str) -> None:
        """Relative directories are announced from there. It is stored, as the outbox may be read before any pass."""
        if self._hides_home and clean(home) != self._home:
            if self._facts:
                self._facts.set("home", clean(home))
            self._home = clean(home)

    def needs_home(self, directory: str) -> bool:
        return not directory.startswith("/") and not self.root and self.scheme in ("ftp", "ftps", "sftp")

    def path_of(self, directory: str, home: str = "") -> str:
        """Where a `directory` setting points."""
        if directory.startswith("/") and not self.on_the_web and is_inside(clean(directory), self.root):
            return clean(directory)
        return clean(f"{home or self.root}/{directory}")

    def request_for(self, url: str) -> tuple[str, str | None] | None:
        """The path and query of a link, if it leads to the polled server."""
        if _server(url) != _server(self.origin):
            return None
        link = urlsplit(url)
        return unquote(link.path, errors="surrogateescape"), link.query or None

    def directory_at(self, url: str) -> Location | None:
        """Where to list a directory that has a link of its own, if that is on the polled server."""
        link = urlsplit(url)
        # Behind a proxy, a server's links may have another scheme or port.
        if link.hostname != urlsplit(self.origin).hostname:
            return None
        query = inheriting(link.query, self.query)
        path = clean(unquote(link.path, errors="surrogateescape"))
        directory, _, page = path.rpartition("/")
        is_its_index = page == self._index_page or (not link.query and page in INDEX_PAGES)
        return Location(directory if is_its_index else path, query or None)

    def announcement(self, file: Pending) -> Announcement:
        base_url, path, fetch_path, listed = self.located(file.path, file.listed)
        announcement = Announcement(
            base_url,
            path,
            file.size,
            file.rename,
            file.mtime,
            file.changed,
            fetch_path,
            listed=listed,
            version=file.version,
            replay=file.replay,
            priority=file.priority,
            is_backlog=file.is_backlog,
        )
        is_reshaped = self._reshaping and base_url == self._base_url
        return (
            as_served(announcement, self._rule_for(file), self._reshaping[-1], file.path)
            if is_reshaped
            else announcement
        )

    def located(self, path: str, listed: Listed) -> tuple[str, str, str | None, Listed]:
        """Of a listed file, as it is announced: its base URL, its path, its `fetch_path`, and what is known of it."""
        base_url = self._base_url
        if self._served_elsewhere:
            listed = _for_another_server(listed)
        if self._hidden:
            if is_inside(path, self._hidden):
                path = path[len(self._hidden) :]
            else:
                base_url = self.origin + "/"
        elif self._home and is_inside(path, self._home):
            path = path[len(self._home) :]
            base_url = base_url if self._has_own_base else f"{self.origin}{self._home}/"
        fetch_path = None
        if not path.isascii() and (raw := to_text(path.encode(self._encoding, "surrogateescape"))) != path:
            fetch_path = raw
        return base_url, path, fetch_path, listed

    def _rule_for(self, file: Pending) -> Rule:
        """The one that took it. If its dates or the config have changed since, the last."""
        if not self._matcher or self._matcher[0] != file.seen_at // MINUTE:
            self._matcher = file.seen_at // MINUTE, Matcher(self._reshaping, file.seen_at)
        found = self._matcher[1].match(self.origin + file.path, file.path.rpartition("/")[2])
        return found[0] if found else self._reshaping[-1]

    def linked_announcement(self, path: str, url: str, listed: Listed, rename: str | None) -> Announcement:
        """For an entry that is fetched from another address than its name suggests."""
        link, ours = urlsplit(url), self.request_for(url) is not None
        return Announcement(
            (self.origin if ours else f"{link.scheme}://{link.netloc.rpartition('@')[2]}") + "/",
            path,
            listed.size if listed.size_exact else None,
            rename,
            fetch_path=unquote(link.path, errors="surrogateescape"),
            fetch_query=link.query or None,
            headers=NOTHING if ours else {"linked_from": self._public_origin},
            listed=listed if ours else _for_another_server(listed),
        )


def _for_another_server(listed: Listed) -> Listed:
    """Its copy has a tag and a time of its own, but cannot be older than a rewrite."""
    if listed.rewritten:
        return listed._replace(zone_known=False, tag=None, is_a_copy=True)
    return Listed(listed.size, listed.size_exact, whole=listed.whole, is_a_copy=True)
