"""The servers that files are sent to, and paths there."""

import re

from sr_poll.config.urls import without_password

DESTINATION_SCHEMES = ("sftp", "ftp", "ftps", "s3", "file")
LOGIN_DIRECTORY = "/~"  # starts a path that is relative to it, as in curl's URLs


def server_part(url: str) -> str:
    """Up to its path, and with no password. That of a local one is `file:`."""
    scheme, colon, rest = without_password(url).partition(":")
    host = re.match("//[^/]*", rest) if scheme.lower() != "file" else None
    return scheme.lower() + colon + (host[0] if host else "")
