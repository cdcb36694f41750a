"""What an FTP server's replies mean, which their codes alone do not tell."""

import re

from sr_poll.errors import RemoteError, Unavailable
from sr_poll.remote.ftp.session import Refused
from sr_poll.remote.request import Request

DENIED = re.compile(r"permission|denied|not allowed|not permitted|privileges|forbidden|not authori", re.I)
ABSENT = re.compile(r"no such|not found|not exist|n't exist|not find|n't find", re.I)
SIZE = re.compile(r"213 (\d{1,19})\b")
FULL = "552"


def error_of(refusal: Refused, context: str = "") -> RemoteError:
    """A 4xx reply says to try again, though some servers give it for what they will never allow."""
    is_outage = refusal.code == FULL or (refusal.code[0] == "4" and not DENIED.search(str(refusal)))
    return (Unavailable if is_outage else RemoteError)(f"{context}{refusal}")


def apart_from_path(words: str, request: Request) -> str:
    return words.replace(request.path, "") if len(request.path) > 1 else words


def says_absent(refusal: Refused, request: Request) -> bool | None:
    """None when the words leave it open."""
    words = apart_from_path(str(refusal), request)
    if refusal.code not in ("550", "551", "450") or DENIED.search(words):
        return False
    if ABSENT.search(words):
        return True
    return None if refusal.code == "550" or "not available" in words else False


def size_in(reply: str | None) -> int | None:
    found = SIZE.match(reply or "")
    return int(found[1]) if found else None
