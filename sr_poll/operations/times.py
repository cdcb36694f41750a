"""Times as operators write them."""

import re
import time
from datetime import UTC

from sr_poll.config import values
from sr_poll.errors import ConfigError


def instant(text: str, option: str) -> float:
    """A duration with its unit is that long ago. A time is in UTC unless it names a zone."""
    from dateutil.parser import isoparse  # slow to import, and most commands are given no time

    try:
        if re.fullmatch(r"[0-9.]+ ?[A-Za-z]+", text):
            return time.time() - values.duration(text)
        parsed = isoparse(text)
    except (ValueError, OverflowError):
        raise ConfigError(f"{option}: {text!r} is neither like 6h nor like 2030-01-31T06:00") from None
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
