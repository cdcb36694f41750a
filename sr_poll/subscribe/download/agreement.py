"""Whether a download is the file that was announced. Pure decisions.

A reply is not the file because its status was 200: it may be an error page, or a cache's old copy.
"""

import math
import re
from enum import Enum
from typing import NamedTuple

from sr_poll.model import (
    DAY,
    HOUR,
    MINUTE,
    PAGE_ENDINGS,
    PAGE_TYPES,
    SECOND,
    SHORT_ERROR,
    WIDEST_ZONE,
    ZONE_STEP,
    Announcement,
    Entry,
    Listed,
    rounding,
)

BACK_ENDS_DIFFER = 5 * MINUTE  # in the time that they give one version of a file
_PAGE_START = re.compile(
    rb"(\xef\xbb\xbf)?(\s|<\?xml[^>]*>|<!--.*?-->)*+<(!doctype\s+html|html|head|body|title|h1|script|meta)[\s>]",
    re.IGNORECASE | re.DOTALL,
)
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]+")
_BINARY_NAME = re.compile(
    r"\.(gri?b2?|nc4?|bufr4?|h5|hdf[45]?|gz|tgz|bz2|xz|z|zip|zst|tar|png|jpe?g|gif|tiff?|pdf|bin)$", re.IGNORECASE
)
_REFUSAL = re.compile(
    rb"too many requests|rate.?limit|slow down|try again|quota exceeded|(service|temporarily) unavailable|access denied"
    rb"|internal server error|bad gateway|gateway time|^\W*(\d{3}\W+)?(error|forbidden|unauthori[sz]ed|not found)\b",
    re.IGNORECASE,
)
LONGEST_REFUSAL = 512
NEVER_SHORT = 1 << 19  # some servers show any short file as `1K`, but hardly as `1M`


class Age(Enum):
    """Of a download, beside what was announced."""

    UNKNOWN = "unknown"
    SAME = "same"
    NEWER = "newer"
    OLDER = "older"


class Fetched(NamedTuple):
    announcement: Announcement
    fetched: Entry
    is_page: bool  # a web page, under a name that is not one's
    is_notice: bool = False  # other text that may well be an error, as JSON is under the name `a.nc`
    is_refusal: bool = False  # short text, or none, which its name or its words give away

    @property
    def expected(self) -> Listed:
        """Sarracenia announces a rounded size as if it were exact, and times that may be in any zone."""
        size = self.announcement.size
        return self.announcement.listed or Listed(size, size is not None and not _looks_rounded(size))

    @property
    def is_foreign(self) -> bool:
        return self.announcement.listed is None

    @property
    def is_from_the_web(self) -> bool:
        return self.announcement.base_url[:6].lower().startswith(("http:", "https:"))

    @property
    def may_be_an_error(self) -> bool:
        return self.is_from_the_web and (self.is_page or self.is_notice or (self.fetched.size or 0) <= SHORT_ERROR)

    def is_unlike(self, size: int | None) -> bool:
        """Whether it needs more than fitting this rounded size, as anything up to 2 MiB fits `1M`."""
        is_far_short = self.is_from_the_web and (self.fetched.size or 0) <= SHORT_ERROR and (size or 0) >= NEVER_SHORT
        return self.is_page or self.is_refusal or is_far_short

    @property
    def age(self) -> Age:
        expected, mtime = self.expected, self.fetched.mtime
        if expected.tag and expected.tag == self.fetched.tag:
            return Age.SAME
        if mtime is None or expected.mtime is None:
            return Age.UNKNOWN
        if self.fetched.was_cached_before(expected.mtime, expected.precision):
            return Age.OLDER
        if _is_within(mtime, expected.mtime, expected.precision, expected.zone_known):
            return Age.SAME
        leeway = BACK_ENDS_DIFFER + (0 if expected.zone_known else HOUR)
        if mtime > expected.mtime:
            # An earlier version may have been put back, with its time.
            was_cached = (self.fetched.cached_at or math.inf) < (self.announcement.published or 0)
            return Age.OLDER if expected.rewritten and was_cached and mtime > expected.mtime + leeway else Age.NEWER
        return Age.OLDER if mtime < expected.mtime - (0 if expected.rewritten else leeway) else Age.UNKNOWN


def is_web_page(name: str, start: bytes, media_type: str | None) -> bool:
    """`start` is its first bytes. Scripts call all that they send HTML, so that alone shows little."""
    if name.lower().endswith(PAGE_ENDINGS):
        return False
    if _PAGE_START.match(start):
        return True
    if media_type not in PAGE_TYPES or not _TEXT.fullmatch(start):
        return False
    return bool(_BINARY_NAME.search(name)) or (start.lstrip().startswith(b"<") and b"<?xml" not in start)


def is_notice(name: str, start: bytes, media_type: str | None) -> bool:
    if not _TEXT.fullmatch(start):
        return False
    is_called_text = (media_type or "").startswith("text/") and bool(_BINARY_NAME.search(name))
    return is_called_text or start.lstrip().startswith((b"{", b"[", b"<"))


def is_refusal(name: str, start: bytes, fetched: Entry) -> bool:
    """One that has a time may be a stored file, so it takes both signs."""
    if (fetched.size or 0) > LONGEST_REFUSAL or (start and not _TEXT.fullmatch(start)):
        return False
    signs = _BINARY_NAME.search(name), _REFUSAL.search(start)
    return any(signs) if fetched.mtime is None else all(signs)


def is_plainly_the_file(announcement: Announcement, fetched: Entry) -> bool:
    """The usual case, decided quickly: it has the announced size and time."""
    listed = announcement.listed
    if not listed or listed.mtime is None or fetched.mtime is None or fetched.size is None:
        return False
    if fetched.was_cached_before(listed.mtime, listed.precision):
        return False
    return listed.size == fetched.size and _is_within(fetched.mtime, listed.mtime, listed.precision, listed.zone_known)


def disagreement(download: Fetched) -> str | None:
    """How it differs from what was announced."""
    expected, fetched, age = download.expected, download.fetched, download.age
    size = fetched.size or 0
    if age is Age.OLDER:
        return "what came is older than the announced file, perhaps a cache's copy"
    if fetched.size_exact and not _fits(size, expected.size, expected.size_exact):
        about = "" if expected.size_exact else "about "
        came = f"a web page of {size:,} bytes" if download.is_page else f"{size:,} bytes"
        return f"{came} came, and {about}{expected.size:,} were announced"
    if age is Age.UNKNOWN and fetched.mtime is None and expected.tag and fetched.tag:
        return "its ETag is not the announced one"
    if expected.size == size or age is Age.SAME:
        return None
    if age is Age.NEWER and download.may_be_an_error and not expected.is_a_copy and not download.is_page:
        return f"{size:,} bytes came with another time than the announced one, perhaps an error"
    if download.is_page:
        return "a web page came, perhaps an error or a login"
    if download.is_unlike(expected.size):
        return f"only {size:,} bytes came, perhaps an error"
    if download.may_be_an_error and expected.mtime is not None and fetched.mtime is None:
        return f"{size:,} bytes came with no time, perhaps an error"
    return None


def is_newer_than_its_marker(download: Fetched) -> bool:
    """Its `done_file` vouched for another version, and this may be half of the next. The poller will announce that."""
    expected = download.expected
    return (
        expected.whole and download.age is Age.NEWER and expected.size_exact and expected.size != download.fetched.size
    )


def is_beyond_appeal(download: Fetched) -> bool:
    """A cache or a mirror that lags would say the same if asked again. The poller will announce a real change."""
    return download.age is Age.OLDER or download.expected.is_a_copy


def speaks_for_itself(download: Fetched) -> bool:
    """Whether one that disagrees is the file all the same, with no need to list its directory."""
    if download.may_be_an_error:
        return False
    # Nothing but the file comes over FTP and SFTP, whose listings may lag behind it.
    longer = not download.is_from_the_web and (download.fetched.size or 0) > (download.expected.size or 0)
    return longer or _is_newer(download)


def is_borne_out(download: Fetched, listed: Entry | None) -> bool:
    """Whether one that disagrees is the file, given what a fresh listing says of it, if anything."""
    fetched, size = download.fetched, download.fetched.size or 0
    if listed and listed.size is None and listed.mtime is not None and fetched.mtime is not None:
        return not download.is_page and _is_within(fetched.mtime, listed.mtime, listed.precision, zone_known=False)
    if listed is None or listed.size is None:
        is_a_stored_file = not download.may_be_an_error or (size > 0 and fetched.mtime is not None)
        return not download.is_page and is_a_stored_file and (download.is_foreign or _is_newer(download))
    if listed.tag and fetched.tag:
        return listed.tag == fetched.tag and listed.tag != download.expected.tag
    if not _fits(size, listed.size, listed.size_exact):
        return False
    if listed.size_exact or not download.may_be_an_error:
        return True
    if listed.mtime is None or fetched.mtime is None:
        return not download.is_unlike(listed.size) and download.expected.mtime is None
    return _is_within(fetched.mtime, listed.mtime, listed.precision, zone_known=False)


def _is_newer(download: Fetched) -> bool:
    if not download.is_foreign:
        return download.age is Age.NEWER
    announced = download.announcement.mtime or download.announcement.published
    return announced is not None and (download.fetched.mtime or 0) > announced + SECOND


def _fits(size: int, stated: int | None, exact: bool) -> bool:
    if stated is None or size == stated:
        return True
    return not exact and size > 0 and abs(size - stated) <= rounding(stated)


def _looks_rounded(size: int) -> bool:
    """As `49K` and `4.2M` do."""
    tenth = 1024 ** ((size.bit_length() - 1) // 10) / 10
    return size >= 1024 and abs(size - round(size / tenth) * tenth) < 1


def _is_within(moment: float, start: float, precision: int, zone_known: bool) -> bool:
    late, length = moment - start + SECOND, (precision or SECOND) + SECOND
    if zone_known:
        return 0 < late < length
    return -WIDEST_ZONE <= late <= WIDEST_ZONE + length and (precision == DAY or 0 < late % ZONE_STEP < length)
