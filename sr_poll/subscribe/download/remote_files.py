"""From an announcement to the request for its file."""

from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage, Unsupported
from sr_poll.model import Announcement, to_bytes
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Site
from sr_poll.subscribe.download import directories
from sr_poll.system.files import is_inside


class RemoteFile(NamedTuple):
    site: Site
    path: str
    query: str | None


def remote_file(announcement: Announcement, pool: Pool, settings: Settings) -> RemoteFile:
    base = urlsplit(announcement.base_url)
    path = "/" + (announcement.fetch_path or announcement.path).lstrip("/")
    prefix = unquote(base.path, errors="surrogateescape").rstrip("/")
    # Sarracenia v2 announces whole paths on FTP and SFTP, whatever path its base URL has.
    if not (base.scheme in ("ftp", "ftps", "sftp") and is_inside(path, prefix or "/")):
        path = prefix + path
    if base.scheme == "file":
        path = _local(path, settings.base_dir)
    # With the directory, since credentials.conf may have a login for each part of a web site.
    login_path = quote(to_bytes(path.rpartition("/")[0])) if base.scheme.startswith("http") else ""
    via = announcement.headers.get("linked_from")  # the server whose listing pointed here
    try:
        site = pool.site(base._replace(path=login_path + "/", query="").geturl(), settings, via=via and str(via))
    except Unsupported as error:
        raise BadMessage(str(error)) from error
    return RemoteFile(site, path, "&".join(filter(None, (base.query, announcement.fetch_query))) or None)


def _local(path: str, root: str | None) -> str:
    if not root:
        raise BadMessage("a file: URL is read only beneath `base_dir`; set that, then `retry`")
    return directories.confine(path if is_inside(path, root) else root.rstrip("/") + path, root)
