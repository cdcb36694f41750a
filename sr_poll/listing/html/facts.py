"""Finds the date and the size in the text of one row, whatever their order."""

import re
from typing import NamedTuple

from sr_poll.listing.dates import Calendar, When
from sr_poll.listing.sizes import SIZE, size_of

# Markup is boiled down to these characters. All but the link count as white space.
LINK = "\0"
EDGE = "\t"  # of any element
CELL = "\x1f"  # the start of a table cell
BREAK = "\n"
WALL = "\f"  # no row reaches across it
EXACT_SIZE = "\x01"  # around a number of bytes from an attribute, at the start of its element
EXACT_TIME = "\x02"  # likewise, around a date

_DATE_WAS_HERE = "\x03"
_LONGEST_ROW = 4000
HINT = re.compile(r"\x01([0-9]{1,18})\x01|\x02([^\x02]*+)\x02")
_DIRECTORY = re.compile(
    r"(?i)<dir>|\[dir\]|(?:[\t\x1f\x03]|  )\s*+(?:dir|directory|(?:file )?folder)(?: *+(?:[\t\x1f\x03]|$)|  )"
    r"|(?<!\S)d[-r][-w][-xs][-r][-w][-xs]"
)
_DASH = re.compile(r"(?<![^\s\x03])[-\u2013\u2014]{1,3}(?![^\s\x03])")
_ARROW = re.compile(r"\0\s*+->")
_BESIDE = " \t\x1f\xa0\n\0,|;()[]-\u2013\u2014\xb7"
_STARTS_FIELD = re.compile(r"(?:^|[\t\x1f\0\x03(\[,|]|  )[ \xa0]?$")
_ENDS_FIELD = re.compile(r"[ \xa0]?(?:$|[\t\x1f\n\0\x03)\],|]|  )")


class RowFacts(NamedTuple):
    when: When | None = None
    size: int | None = None
    exact: bool = False
    is_directory: bool = False
    has_dash: bool = False  # where a size might have stood
    is_symlink: bool = False

    @property
    def says_size(self) -> bool:
        return self.size is not None or self.is_directory or self.has_dash


class Columns(NamedTuple):
    """What a table's header tells. Cells count from 1."""

    size: int | None = None
    scale: str | None = None  # as in `Size (KB)`
    modified: int | None = None


NO_FACTS = RowFacts()
NO_COLUMNS = Columns()


def read_facts(row: str, calendar: Calendar, columns: Columns = NO_COLUMNS) -> RowFacts:
    """`row` must not hold the entry's name, which may look like a date or a size."""
    row = row[:_LONGEST_ROW]
    stated_time, stated_sizes = None, []
    if EXACT_SIZE in row or EXACT_TIME in row:
        for number, date in HINT.findall(_cell(row, columns.modified) + row):
            if number:
                stated_sizes.append(int(number))
            elif not stated_time:
                stated_time = calendar.read(date)
        row = HINT.sub("", row)
    when, row = _take_dates(row, calendar, columns)
    size = _find_size(_cell(row, columns.size) or row, columns.scale)
    if size and not size[1]:  # a number of bytes that agrees with the rounded figure is the exact one
        shown = size[0]
        stated_sizes += [size_of(match)[0] for match in SIZE.finditer(row) if match["unit"] and not match["scale"]]
        size = next(
            ((exact, True) for exact in stated_sizes if shown * 0.6 - 1024 <= exact <= shown * 1.5 + 1024), size
        )
    is_directory, is_symlink = bool(_DIRECTORY.search(row)), "lrwx" in row or ("->" in row and bool(_ARROW.search(row)))
    if size:
        return RowFacts(stated_time or when, *size, is_directory, False, is_symlink)
    return RowFacts(stated_time or when, None, False, is_directory, bool(_DASH.search(row)), is_symlink)


def _cell(row: str, number: int | None) -> str:
    cells = row.split(CELL) if number else []
    return f"{CELL}{cells[number]}{CELL}" if number and number < len(cells) else ""


def _take_dates(row: str, calendar: Calendar, columns: Columns) -> tuple[When | None, str]:
    """The row's date, and the row with no date left in it to be taken for a size."""
    dates: list[tuple[bool, bool, int, When]] = []
    rest, position = [], 0
    while found := calendar.find(row, position):
        when, start, end = found
        in_column = columns.modified == row.count(CELL, 0, start)
        dates.append((not in_column, when[1] > 60, len(dates), when))  # one with a time beats one in a description
        rest += [row[position:start], _DATE_WAS_HERE, CELL * row.count(CELL, start, end)]
        position = end
    return min(dates)[-1] if dates else None, "".join(rest) + row[position:]


def _find_size(row: str, scale: str | None) -> tuple[int, bool] | None:
    """Of the numbers that might be the size, the one that stands alone, has a unit, and is next to the date."""
    date = row.find(_DATE_WAS_HERE)
    best, best_score = None, 0
    for match in SIZE.finditer(row):
        start, end = match.span()
        between = row[date + 1 : start] if start > date else row[end:date]
        is_beside_date = date >= 0 and not between.strip(_BESIDE)
        if is_beside_date and start > date and _DASH.search(between) and not match["unit"]:
            continue  # the dash is the size, and this is part of a description
        stands_alone = bool(_STARTS_FIELD.search(row, max(start - 3, 0), start) and _ENDS_FIELD.match(row, end))
        has_unit = bool(match["unit"])
        if not has_unit and row[end : end + 1] == " " and row[end + 1 : end + 2].isalpha():
            continue  # it counts something else
        if not has_unit and not match["number"].isdecimal() and not size_of(match)[1] and not scale:
            continue  # a fraction of a byte: a version, perhaps
        score = 4 * stands_alone + 2 * has_unit + 3 * is_beside_date + (is_beside_date and start > date)
        if score > best_score:
            best, best_score = match, score
    return size_of(best, scale) if best else None
