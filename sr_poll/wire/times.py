"""Times as messages write them, always in UTC."""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

_COMPACT = re.compile(r"(\d{8})T?(\d{6})(\.\d*)?(e-\d{1,3})?Z?", re.ASCII)  # Sarracenia writes a tiny fraction so


def time_to_text(seconds: float, separator: str = "") -> str:
    """`YYYYMMDDhhmmss.ffffff`. v03 has a `T` as the separator after the date."""
    whole, micros = divmod(round(seconds * 1e6), 1_000_000)
    return _second(whole, separator) + str(1_000_000 + micros)[1:]


def text_to_time(text: str) -> float:
    """Raises ValueError for a text that is neither v02's form nor v03's."""
    found = _COMPACT.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:40]!r} is not a time of the form YYYYMMDDhhmmss")
    return datetime.fromisoformat(f"{found[1]}T{found[2]}Z").timestamp() + float(f"0{found[3] or ''}{found[4] or ''}")


def time_to_rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def rfc3339_to_time(text: str) -> float:
    moment = datetime.fromisoformat(text.upper())
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@lru_cache(maxsize=64)
def _second(whole: int, separator: str) -> str:
    moment = time.gmtime(whole)
    return f"{moment.tm_year:04}" + time.strftime(f"%m%d{separator}%H%M%S.", moment)
