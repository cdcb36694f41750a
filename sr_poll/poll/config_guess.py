"""Guesses for a new partner's config. Pure decisions."""

import re
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from sr_poll.config import patterns
from sr_poll.model import HOUR

_DATE = re.compile(
    r"(?<!\d)(?:19|20)\d\d([-_.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])(?P<hour>[01]\d|2[0-3])?(?!\d)"
)
# What a name of only digits stands for, given the pattern of the directory above it.
_BELOW = {
    "": [(r"(19|20)\d\d", "${YYYY}"), (r"20\d\d(0[1-9]|1[0-2])", "${YYYYMM}"), (r"20\d\d[0-3]\d\d", "${YYYYJJJ}")],
    "${YYYY}": [(r"0[1-9]|1[0-2]", "${MM}"), (r"[0-3]\d\d", "${JJJ}")],
    "${MM}": [(r"[0-3]\d", "${DD}")],
    "${YYYYMM}": [(r"[0-3]\d", "${DD}")],
}
_AWS_BUCKET_HOST = re.compile(r"(?:(?P<bucket>.+)\.)?s3(?:[.-](?:dualstack\.)?[a-z0-9-]+)?\.amazonaws\.com")


def as_pattern(name: str, above: str = "") -> str:
    """The name with its date turned into a pattern, or as it is if it has none."""
    for digits, pattern in (*_BELOW.get(above, ()), *_BELOW[""]):
        if re.fullmatch(digits, name):
            return pattern
    return _DATE.sub(_date_pattern, name)


def _date_pattern(date: re.Match[str]) -> str:
    day = date[1].join(["${YYYY}", "${MM}", "${DD}"]) if date[1] else "${YYYYMMDD}"
    return day + ("${HH}" if date["hour"] else "")


def path_pattern(path: str) -> str:
    pieces = [""]
    for name in filter(None, path.split("/")):
        pieces.append(as_pattern(name, pieces[-1]))
    return "/".join(pieces) or "/"


def feed_name(destination: str, directory: str) -> str:
    """For an exchange. Two partners may both have a /data, so a checksum of the whole address follows."""
    last = patterns.fixed_part(directory).rstrip("/").rpartition("/")[2] or urlsplit(destination).hostname or ""
    word = re.sub("[^a-z0-9]+", "_", last.lower()).strip("_")[:40] or "feed"
    return f"{word}_{zlib.crc32(ascii((destination, directory)).encode()) >> 8:06x}"


def newest_dated(subdirectories: Sequence[str], above: str) -> str | None:
    """The subdirectory to go into, if most of them are dates."""
    dated = [name for name in subdirectories if as_pattern(name, above) != name]
    return max(dated) if 2 * len(dated) > len(subdirectories) else None


def zone_names(offset: float, now: float) -> list[str]:
    """Zones that are this far ahead of UTC now: a fixed one first, if there is such."""
    moment = datetime.fromtimestamp(now, UTC)
    places = sorted(
        name
        for name in available_timezones()
        if name.startswith(("Africa/", "America/", "Asia/", "Australia/", "Europe/", "Pacific/"))
        and (found := moment.astimezone(ZoneInfo(name)).utcoffset()) is not None
        and found.total_seconds() == offset
    )
    return ([f"Etc/GMT{-offset / HOUR:+.0f}"] if offset % HOUR == 0 and -12 <= offset / HOUR <= 14 else []) + places


def aws_bucket(url: str) -> tuple[str, str] | None:
    """The bucket and the path within it, if this is a bucket's web address at AWS."""
    parts = urlsplit(url)
    found = _AWS_BUCKET_HOST.fullmatch(parts.hostname or "") if parts.scheme in ("http", "https") else None
    if not found:
        return None
    if found["bucket"]:
        return found["bucket"], parts.path
    bucket, _, rest = parts.path.lstrip("/").partition("/")
    return (bucket, "/" + rest) if bucket else None
