"""What a redirect says about the address that was asked for."""

from urllib.parse import unquote, unquote_to_bytes

from sr_poll.remote.http.address import WebAddress
from sr_poll.remote.lending import login_words


def last_name(address: WebAddress) -> bytes:
    return unquote_to_bytes(address.path.rstrip("/").rpartition("/")[2])


def is_directory(asked: WebAddress, reached: WebAddress) -> bool:
    return reached.path.endswith("/") and is_same_listing(asked.with_slash(), reached)


def asks_for_login(asked: WebAddress, reached: WebAddress) -> bool:
    return bool(login_words(reached.origin.host + reached.path) - login_words(asked.origin.host + asked.path))


def is_same_listing(asked: WebAddress, reached: WebAddress) -> bool:
    """Whether a redirect led to the directory's own page or to another directory, and not away."""
    if asks_for_login(asked, reached):
        return False
    if unquote(reached.path + "/").startswith(unquote(asked.path)) or last_name(asked) == last_name(reached):
        return True
    return reached.path.endswith("/") and reached.path != "/" and not reached.query
