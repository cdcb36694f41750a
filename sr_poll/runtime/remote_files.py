"""From an announcement to the request for its file."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from sr_poll.config.dialects import DIALECTS
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, Unsupported
from sr_poll.model import Announcement, to_bytes
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Site
from sr_poll.system.files import confine, is_inside

WITH_A_HOME = ("ftp", "ftps", "sftp")


class RemoteFile(NamedTuple):
    site: Site
    path: str
    query: str | None
    is_renewed: bool = False  # its link is not the announced one


def remote_file(announcement: Announcement, pool: Pool, settings: Settings) -> RemoteFile:
    scheme, prefix, query = _parts(announcement.base_url)
    path = "/" + (announcement.fetch_path or announcement.path).lstrip("/")
    # Sarracenia v2 announces whole paths on FTP and SFTP, whatever path its base URL has.
    if prefix and not (scheme in WITH_A_HOME and is_inside(path, prefix)):
        path = prefix + path
    if scheme == "file":
        path = _local(path, settings.base_dir)
    elif scheme in WITH_A_HOME and DIALECTS[settings.dialect].takes_paths_literally and _starts_at_home(announcement):
        path = "." + path
    # With the directory, since credentials.conf may have a login for each part of a web site.
    url = _site_url(announcement.base_url, path.rpartition("/")[0] if scheme.startswith("http") else "")
    via = announcement.headers.get("linked_from")  # the server whose listing pointed here
    try:
        site = pool.site(url, settings, via=via and str(via))
    except Unsupported as error:
        raise BadMessage(str(error)) from error
    return RemoteFile(site, path, "&".join(filter(None, (query, announcement.fetch_query))) or None)


def as_listed(announcement: Announcement, pool: Pool, settings: Settings) -> RemoteFile:
    """A file that has a link of its own, by its name on the server that lists it."""
    server = str(announcement.headers.get("linked_from") or announcement.base_url)
    return remote_file(Announcement(server, announcement.path), pool, settings)


def _starts_at_home(announcement: Announcement) -> bool:
    """No slash follows the host."""
    return announcement.base_url.count("/") == 2 and not (announcement.fetch_path or announcement.path).startswith("/")


@lru_cache(maxsize=256)
def _parts(base_url: str) -> tuple[str, str, str]:
    """Its scheme, its path and its query."""
    base = urlsplit(base_url)
    return base.scheme, unquote(base.path, errors="surrogateescape").rstrip("/"), base.query


@lru_cache(maxsize=256)
def _site_url(base_url: str, directory: str) -> str:
    return urlsplit(base_url)._replace(path=quote(to_bytes(directory)) + "/", query="").geturl()


def _local(path: str, root: str | None) -> str:
    if not root:
        raise BadMessage("a file: URL is read only beneath `base_dir`; set that, then `retry`")
    return confine(path if is_inside(path, root) else root.rstrip("/") + path, root)
