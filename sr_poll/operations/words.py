"""Times and sizes as people read them."""

import time


def moment(instant: float | None) -> str | None:
    """ISO 8601, in UTC."""
    return None if instant is None else time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(instant))


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f}{unit}"
    return f"{max(0.0, seconds):.0f}s"


def size(length: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if length >= 0.99995 * scale:
            return f"{length / scale:.1f} {unit}"
    return f"{length:.0f} B"


def count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def ago(instant: float | None, now: float) -> str:
    return "never" if instant is None else f"{span(now - instant)} ago"
