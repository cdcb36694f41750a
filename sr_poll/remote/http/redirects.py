"""What a redirect says about the address that was asked for."""

import re
from urllib.parse import quote, unquote, unquote_to_bytes

from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.lending import login_words

_DAY = re.compile(r"(?<!\d)(?:19|20)\d\d\D?[01]\d\D?[0-3]\d")


def last_name(address: WebAddress) -> bytes:
    return unquote_to_bytes(address.path.rstrip("/").rpartition("/")[2])


def is_directory(asked: WebAddress, reached: WebAddress) -> bool:
    return reached.path.endswith("/") and is_same_listing(asked.with_slash(), reached)


def asks_for_login(asked: WebAddress, reached: WebAddress) -> bool:
    return bool(login_words(reached.origin.host + reached.path) - login_words(asked.origin.host + asked.path))


def is_another_day(asked: WebAddress, reached: WebAddress) -> bool:
    ours, theirs = asked.path.rstrip("/"), reached.path.rstrip("/")
    return _zeroed(ours) == _zeroed(theirs) and _DAY.findall(ours) != _DAY.findall(theirs)


def made_up_neighbour(asked: WebAddress, reached: WebAddress) -> WebAddress | None:
    """If a redirect led to another directory: one beside the first, of a name that the server is unlikely to have.

    None if it led to the same directory at another address.
    """
    parts = asked.path.rstrip("/").split("/")
    ours, theirs = (
        [unquote(part).casefold() for part in each.path.rstrip("/").split("/")] for each in (asked, reached)
    )
    if ours[-1] not in theirs:
        at = len(ours) - 1
    elif ours != theirs and list(map(_zeroed, ours)) == list(map(_zeroed, theirs)):  # as another run's is
        at = next(number for number, part in enumerate(ours) if part != theirs[number])
    else:
        return None
    name = unquote(parts[at])
    parts[at] = quote(_zeroed(name) if _zeroed(name) != name else f"no-such-{name}")
    return asked._replace(path="/".join(parts) + "/")


def _zeroed(name: str) -> str:
    return re.sub(r"\d", "0", name)


def is_same_listing(asked: WebAddress, reached: WebAddress) -> bool:
    """Whether a redirect led to the directory's own page or to another directory, and not away."""
    if asks_for_login(asked, reached):
        return False
    if unquote(reached.path + "/").startswith(unquote(asked.path)) or last_name(asked) == last_name(reached):
        return True
    return reached.path.endswith("/") and reached.path != "/" and not reached.query
