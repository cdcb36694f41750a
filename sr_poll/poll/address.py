"""From a path on the polled server to its URL and its announcement."""

import posixpath
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, to_text
from sr_poll.store.outbox import Pending


def clean(path: str) -> str:
    """Absolute, with no final slash: the top is the empty string."""
    return posixpath.normpath("/" + path.lstrip("/")).rstrip("/")


def is_under(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory + "/")


class Address:
    def __init__(self, settings: Settings, credentials: Credentials) -> None:
        endpoint = credentials.endpoint(settings.destination)
        self.scheme = endpoint.scheme
        self.root = clean(endpoint.path)
        on_the_web = self.scheme in ("http", "https")
        if self.scheme not in ("ftp", "ftps", "sftp") and "@" not in urlsplit(settings.destination).netloc:
            endpoint = replace(endpoint, user=None)  # subscribers have logins of their own
        self.origin = endpoint.origin
        self._encoding = settings.encoding
        # A path in the base URL is honoured by all subscribers on the web, and by only some elsewhere.
        self._hidden = clean(settings.post_base_dir or "") or (self.root if on_the_web else "")
        self._base_url = settings.post_base_url or (
            self.origin if self.scheme == "file" and not self._hidden else f"{self.origin}{self._hidden}/"
        )

    def needs_home(self, directory: str) -> bool:
        return not directory.startswith("/") and not self.root and self.scheme in ("ftp", "ftps", "sftp")

    def path_of(self, directory: str, home: str = "") -> str:
        """Where a `directory` setting points."""
        if directory.startswith("/") and self.scheme not in ("http", "https") and is_under(clean(directory), self.root):
            return clean(directory)
        return clean(f"{home or self.root}/{directory}")

    def request_for(self, url: str) -> tuple[str, str | None] | None:
        """The path and query of a link, if it leads to the polled server."""
        link, own = urlsplit(url), urlsplit(self.origin)
        if (link.scheme, link.hostname, link.port) != (own.scheme, own.hostname, own.port):
            return None
        return unquote(link.path, errors="surrogateescape"), link.query or None

    def announcement(self, file: Pending) -> Announcement:
        path, base_url = file.path, self._base_url
        if self._hidden:
            if is_under(path, self._hidden):
                path = path[len(self._hidden) :]
            else:
                base_url = self.origin + "/"
        fetch_path = None
        if not path.isascii() and (raw := to_text(path.encode(self._encoding, "surrogateescape"))) != path:
            fetch_path = raw
        return Announcement(base_url, path, file.size, file.rename, file.mtime, file.changed, fetch_path)

    def linked_announcement(self, path: str, url: str, size: int | None, rename: str | None) -> Announcement:
        """For an entry that is fetched from another address than its name suggests."""
        link = urlsplit(url)
        origin = self.origin if self.request_for(url) else f"{link.scheme}://{link.netloc.rpartition('@')[2]}"
        fetch_path = unquote(link.path, errors="surrogateescape")
        return Announcement(origin + "/", path, size, rename, fetch_path=fetch_path, fetch_query=link.query or None)
