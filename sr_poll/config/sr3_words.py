"""Values as sr3 reads them, put into our words. What these do not know they leave for our own parsers to judge."""

import re

from sr_poll.model import DAY, HOUR, MINUTE, SECOND

_NUMBER = r"[0-9]{1,15}(?:\.[0-9]*)?"
_SECONDS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY, "M": 30.7 * DAY, "y": 365.25 * DAY}
_SPAN = re.compile(rf"({_NUMBER})([{''.join(_SECONDS)}])")
_AMOUNT = re.compile(rf"({_NUMBER})([kmgt])(i?b|i)?", re.IGNORECASE)
_ZERO = re.compile(r"[0.]+")
_UNSET = ("none", "off", "false")


def duration(text: str) -> str:
    """As in `1h30m`. `M` is a month."""
    if text.lower() in _UNSET:
        return "0"
    if not text or _SPAN.sub("", text):
        return text
    return f"{sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text)):.3f}"


def retry_ttl(text: str) -> str:
    """0 is for ever."""
    return "5000w" if _ZERO.fullmatch(duration(text)) else duration(text)


def timeout(text: str) -> str:
    """0 is none, but every call has a deadline here."""
    return "1h" if _ZERO.fullmatch(duration(text)) else duration(text)


def sleep(text: str) -> str:
    """Less than a second is the pause of sr3's main loop, and leaves a poll its default."""
    if text.startswith("-"):
        raise ValueError("a poll does not end by itself; remove the line, and use the `once` action")
    return "5m" if re.fullmatch(r"0*(\.[0-9]*)?", duration(text)) else duration(text)


def pause(text: str) -> str:
    """Below 0, sr3 ends when it has nothing to do, which here is the `once` action."""
    return "0" if text.startswith("-") else duration(text)


def amount(text: str) -> str:
    """`1k` is 1000, and `1kb` or `1ki` 1024."""
    found = _AMOUNT.fullmatch(text)
    if not found:
        return text
    return str(round(float(found[1]) * (1024 if found[3] else 1000) ** (1 + "kmgt".index(found[2].lower()))))


def prefetch(text: str) -> str:
    """0 is no limit."""
    return "65535" if text == "0" else amount(text)


def boolean(text: str) -> str:
    return "off" if text.lower() == "none" else text


def none_if_off(text: str) -> str:
    return "none" if text.lower() in _UNSET else text


def empty_if_off(text: str) -> str:
    return "" if text.lower() in _UNSET else text


def broker(text: str) -> str:
    """An AMQP URL with no user is anonymous's, on any host."""
    return re.sub(r"(?i)^(amqps?://)(?![^/]*@)", r"\1anonymous@", none_if_off(text))


def topic_prefix(text: str) -> str:
    """A slash only separates words, on any broker."""
    return empty_if_off(text).replace("/", ".")


def strip(text: str) -> str:
    return "0" if text.lower() in _UNSET else text.removeprefix("/")


def checksum(text: str) -> str:
    return {"n": "none", "z,n": "none", "r": "random", "arbitrary": "a,None"}.get(text, text)


def poll_inflight(text: str) -> str:
    """A time holds young files back. A temporary name means nothing to a poll."""
    return duration(text) if text[:1].isdigit() else "0"
