"""The `${...}` and `$<...>` patterns of directories, rules and names. Dates are UTC, unless `%L` starts them."""

import re
import time
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple

from sr_poll.config.regex import Regex
from sr_poll.model import DAY, HOUR, MINUTE, SECOND

UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
BULLETIN_FIELDS = ("T1", "T2", "A1", "A2", "ii", "CCCC", "YY", "GG", "Gg", "BBB")
ROOT_FIELDS = {"BD": "base_dir", "PBD": "post_base_dir", "DR": "post_base_dir", "PDR": "post_base_dir"}
MESSAGE_FIELDS = frozenset({"SOURCE", "BUP", "BUPL", *"0123456789", *BULLETIN_FIELDS, *ROOT_FIELDS})

_PATTERN = re.compile(r"(?<!\\)\$(?:\{([^{}]*)\}|<([^<>]*)>)")  # `\$` is a regular expression's dollar sign
_UNCLOSED = re.compile(r"(?<!\\)\$[{<]")
_DATE_FIELDS = {"YYYY": "%Y", "MM": "%m", "DD": "%d", "HH": "%H", "JJJ": "%j"}
_RECEPTION_FIELDS = {"RYYYY": "%Y", "RMM": "%m", "RDD": "%d", "RHH": "%H", "RMN": "%M", "RSS": "%S"}
_DATE_FIELD = re.compile("|".join(_DATE_FIELDS))
_SPAN = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdwSMHDW])")
_OFFSET = rf"(?P<offset>[+-]?(?:{_SPAN.pattern})+)"
_NAMED_DATE = re.compile(rf"(?P<fields>(?:{_DATE_FIELD.pattern})+)(?:(?=[+-]){_OFFSET})?")
_STRFTIME_DATE = re.compile(
    rf"(?:%L)?(?:%(?:o|(?=[+-])){_OFFSET})?(?P<format>(?=%)(?:%-?[aAbBCdDeFgGhHIjmMpRsSTuUVwWyY%]|[ -$&-~])+)"
)
_FINEST_UNITS = ((SECOND, "sST"), (MINUTE, "MR"), (HOUR, "HIp"))
_LONGEST_OFFSET = 50 * 366 * DAY
_BULLETIN = re.compile(r"(\w)(\w)(\w)(\w)(\w\w)_(\w{4})_(\d\d)(\d\d)(\d\d)(?:_([A-Z]{3})(?![A-Za-z0-9]))?", re.ASCII)


class _Date(NamedTuple):
    format: str
    offset: float = 0
    is_local: bool = False


def expand(
    text: str,
    instant: float,
    fields: Mapping[str, str] | None = None,
    escape: Callable[[str], str] | None = None,
) -> str:
    """Fill in dates and `fields`, each passed through `escape`. Any other pattern stays as written."""
    if "$" not in text:
        return text

    def value(pattern: re.Match[str]) -> str:
        name = _name(pattern)
        if date := _date(name):
            moment = instant + date.offset
            # The C library would work out %s in the local zone.
            parts = time.localtime(moment) if date.is_local else time.gmtime(moment)
            filled = time.strftime(date.format.replace("%s", str(int(moment))), parts)
        elif fields and name in fields:
            filled = fields[name]
        else:
            return pattern[0]
        return escape(filled) if escape else filled

    return _PATTERN.sub(value, text)


def compile_pattern(pattern: str, instant: float) -> Regex:
    """A dot matches a newline too, so that no name slips past a `reject`."""
    return Regex(expand(pattern, instant, escape=re.escape), re.DOTALL)


def is_dated(text: str) -> bool:
    return bool(_dates(text))


def step(text: str) -> float | None:
    """The seconds in the finest unit that the text's dates use, at most a day. None if it has no date."""
    dates = _dates(text)
    if not dates:
        return None
    used = {letter for date in dates for letter in re.findall("%-?(.)", date.format)}
    return next((seconds for seconds, letters in _FINEST_UNITS if used.intersection(letters)), DAY)


def offsets(text: str) -> list[float]:
    """The distinct offsets of the text's dates, in seconds, the earliest first."""
    return sorted({date.offset for date in _dates(text)})


def phases(text: str, instant: float) -> set[float]:
    """By how much the periods of the text's dates are ahead of those of UTC."""
    return {date.offset + date.is_local * time.localtime(instant).tm_gmtoff for date in _dates(text)}


def moved(text: str, offset: float, local: bool) -> str:
    """With that offset for each date that has none, and in the host's zone if `local`. Reception times stay."""

    def rewritten(pattern: re.Match[str]) -> str:
        name = _name(pattern)
        date = None if name in _RECEPTION_FIELDS else _date(name)
        if not date or (date.offset and not name.startswith("%")):  # sr3 takes ${YYYYMMDD-1d} in UTC
            return pattern[0]
        seconds = date.offset or offset
        zone, shift = "%L" if local or date.is_local else "", f"%o{seconds:+.0f}s" if seconds else ""
        return f"${{{zone}{shift}{date.format}}}"

    return _PATTERN.sub(rewritten, text) if offset or local else text


def fixed_part(directory: str) -> str:
    """The leading directories that hold no pattern."""
    first = _PATTERN.search(directory)
    if not first:
        return directory
    head, slash, _ = directory[: first.start()].rpartition("/")
    return head or slash


def marker_of(done_file: str, name: str) -> str:
    return done_file.replace("${stem}", name.rpartition(".")[0] or name).replace("${name}", name)


def bulletin_fields(name: str) -> dict[str, str]:
    """The parts of a WMO bulletin's name, as in `SACN31_CWAO_300651_RRA`. All are empty for another name."""
    heading = _BULLETIN.match(name)
    return dict(zip(BULLETIN_FIELDS, heading.groups("") if heading else [""] * len(BULLETIN_FIELDS), strict=True))


def names_in(text: str) -> list[str]:
    return [_name(pattern) for pattern in _PATTERN.finditer(text)]


def is_pattern_name(name: str) -> bool:
    """Whether `${name}` is filled in when it is used, and so is no variable."""
    return name in MESSAGE_FIELDS or _date(name) is not None


def check(text: str, fields: Collection[str] = ()) -> str:
    """The text, if each of its patterns is a date or one of `fields`."""
    for pattern in _PATTERN.finditer(text):
        if not _date(_name(pattern)) and _name(pattern) not in fields:
            raise ValueError(
                f"{pattern[0]} is neither a pattern that works here nor a variable that is set; "
                "dates are YYYY, MM, DD, HH, JJJ and YYYYMMDD, with an offset such as -1D"
            )
    if _UNCLOSED.search(_PATTERN.sub("", text)):
        raise ValueError("a pattern is not closed; write it as ${YYYYMMDD} or $<YYYYMMDD>")
    return text


def refuse_any(text: str) -> None:
    if found := _PATTERN.search(text):
        raise ValueError(f"{found[0]} is not a variable that is set, and no pattern works here; use `declare env`")


def _name(pattern: re.Match[str]) -> str:
    return pattern[1] or pattern[2] or ""


def _dates(text: str) -> list[_Date]:
    return [date for name in names_in(text) if (date := _date(name))]


@lru_cache(maxsize=1024)
def _date(name: str) -> _Date | None:
    if name in _RECEPTION_FIELDS:
        return _Date(_RECEPTION_FIELDS[name])
    if found := _NAMED_DATE.fullmatch(name):
        layout = _DATE_FIELD.sub(lambda field: _DATE_FIELDS[field[0]], found["fields"])
    elif found := _STRFTIME_DATE.fullmatch(name):
        layout = found["format"]
    else:
        return None
    written = found["offset"] or ""
    span = sum(float(number) * UNITS[unit.lower()] for number, unit in _SPAN.findall(written))
    offset = -span if written.startswith("-") else span
    return _Date(layout, offset, name.startswith("%L")) if span <= _LONGEST_OFFSET else None
