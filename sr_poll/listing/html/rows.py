"""Cuts a web page into rows, each a link with the facts that stand around it.

The page streams through: text is dropped as soon as its row is done, and no tree is built.
"""

import re
import sys
from collections.abc import Mapping

from sr_poll.listing.dates import Calendar
from sr_poll.listing.html.facts import (
    BREAK,
    CELL,
    EDGE,
    EXACT_SIZE,
    EXACT_TIME,
    HINT,
    LINK,
    NO_COLUMNS,
    NO_FACTS,
    WALL,
    Columns,
    RowFacts,
    read_facts,
)
from sr_poll.listing.html.links import UPWARDS, Leads, Link, Resolver, is_file_name, is_label_of

_ROWS = frozenset({"tr", "li"})
_BLOCKS = frozenset({"div", "p", "section", "article", "dd", "figure", "center", "form"})
_CONTAINERS = frozenset(
    {"pre", "table", "ul", "ol", "dl", "main", "nav", "header", "footer", "aside", "address", "h1", "body", "html"}
)
_UNSEEN = frozenset({"script", "style", "svg", "template", "select", "textarea"})
_OPENING = {"td": CELL, "th": CELL, "br": BREAK, "hr": WALL} | dict.fromkeys(_CONTAINERS, WALL)
_HEADINGS = frozenset({"title", "h1", "h2"})
_PLAIN_TEXT = dict.fromkeys([*range(9), *range(10, 32)], " ")
_PRE_TEXT = {code: " " for code in _PLAIN_TEXT if chr(code) != BREAK}
_BYTES = re.compile(r"(\d{1,18}|\d{1,3}(?:,\d{3}){1,5})(?: bytes| B)?", re.ASCII)
_SIZE_HEADER = re.compile(
    r"(?i)\b(?:(?:file ?)?size|bytes|length|taille|größe|tamaño|tamanho|размер)\b(?:\W+([KMG])i?[Bo]\b)?"
)
_TIME_HEADER = re.compile(r"(?i)modif|updated|changed|geändert")
_FOLDER_ICON = re.compile(r"(?i)\[dir\]|folder|directory|dir")
_SYMLINK_ICON = re.compile(r"(?i)shortcut|symlink|\[LNK\]")
_ACTION = re.compile(r"(?i)\s*+(?:\?|#[/!]|#$|javascript:|$|(?!https?:)\w++://)")
_AFTER_WORD = re.compile(r"(?<![\w.])[^\W\d]{2,}+ $")
_LOADS = re.compile(r"\bfetch\(|XMLHttpRequest|\.ajax\(|\.getJSON\(")
_FIELD_END = re.compile(r"[\0-\x1f]|  ")
INDEX_TITLE = re.compile(
    r"(?i)\b(?:index (?:of|de|von)|(?:directory|folder|file) (?:listing|index)|directory:|listing (?:of|for))"
)
_BLANK = " " + EDGE + LINK
_DIGIT = re.compile(r"\d")
_DEEPEST = 500
_MOST_PARTS = 400  # of one row


class RowScanner:
    """A parser target for lxml."""

    def __init__(self, resolver: Resolver, calendar: Calendar) -> None:
        self.rows: list[Link] = []
        self.rows_without_link: list[tuple[str, str]] = []  # the shape and text of those that look like entries
        self.unfollowed_names: list[str] = []  # labels of such links as `javascript:`
        self.shows_unlinked_name = False
        self.loads_more = False  # by a script or in a frame
        self.own_shape: str | None = None  # of the row that leads to the parent
        self.headings: list[str] = []
        self.asks_password = False
        self.has_column_names = False
        self.has_pre = False
        self.own_size: int | None = None  # in the row of this directory, or of its parent
        self._resolver = resolver
        self._calendar = calendar
        self._parts: list[str] = []  # holds one LINK for each of `_waiting`
        self._waiting: list[Link] = []  # links whose row has not ended
        self._open: list[tuple[str, int, int]] = [("", 0, 0)]  # shape; lengths of those two lists at its start
        self._anchor: Mapping[str, str] | None = None
        self._is_symlink = False  # by an icon in that anchor
        self._is_download = False  # likewise
        self._unfollowed = -1  # where in `_parts` the last link stands that is for a script or another protocol
        self._upward = -1  # and the last that leads to this directory or above
        self._saw_index_heading = False
        self._is_past_index = False
        self._line: tuple[str, int, int] | None = None  # as in `_open`, for the current line of a `pre`
        self._unseen = 0
        self._columns = NO_COLUMNS

    @property
    def prose(self) -> str:
        """The text that belongs to no row."""
        return "".join(self._parts)

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if self._unseen or tag in _UNSEEN:
            self._unseen += 1
            self.shows_unlinked_name |= tag == "option" and is_file_name(attributes.get("value", ""))
            if self._anchor and tag in ("svg", "use"):
                self._is_symlink |= any(map(_SYMLINK_ICON.search, attributes.values()))
            return
        if self._line and tag in ("br", "hr"):
            self._end_line()
        shape = self._open[-1][0]
        self._open.append((f"{shape}/{tag}" if len(shape) < _DEEPEST else shape, len(self._parts), len(self._waiting)))
        self._parts.append(_OPENING.get(tag, EDGE))
        if attributes:
            self._read_attributes(tag, attributes)
        if tag == "pre":
            self.has_pre = True
            self._line = (self._open[-1][0], len(self._parts), len(self._waiting))

    def data(self, text: str) -> None:
        if self._unseen:
            self.loads_more = self.loads_more or bool(_LOADS.search(text))
            return
        if not self._line or self._anchor:
            self._parts.append(text if text.isprintable() else text.translate(_PLAIN_TEXT))
            return
        *ended, rest = text.translate(_PRE_TEXT).split(BREAK)
        for line in ended:
            self._parts.append(line)
            self._end_line()
        self._parts.append(rest)

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
            return
        if tag == "pre" and self._line:
            self._end_line()
            self._line = None
        shape, start, first = self._open.pop()
        if tag == "a":
            self._end_anchor(shape, start, first)
        elif tag in _HEADINGS and len(self.headings) < 8:
            self.headings.append(" ".join("".join(self._parts[start : start + _MOST_PARTS]).split()))
            if tag != "title" and not self._saw_index_heading and INDEX_TITLE.match(self.headings[-1]):
                self._saw_index_heading = True
                for link in self.rows + self._waiting:
                    link.is_in_banner = True
        if tag in _ROWS:
            self._end_row(shape, start, first)
        elif tag in _CONTAINERS:
            self._finish(shape, start, first, is_row=False)
            self._parts.append(WALL)
            self._is_past_index = self.own_shape is not None
            if tag == "table":
                self._columns = NO_COLUMNS
        elif tag in _BLOCKS and len(self._waiting) > first:
            self._end_block(shape, start, first)
        else:
            self._parts.append(EDGE)

    def close(self) -> None:
        self._finish("", 0, 0, is_row=False)

    def _read_attributes(self, tag: str, attributes: Mapping[str, str]) -> None:
        if tag == "a" and "href" in attributes:
            self._anchor = attributes
            self._is_symlink = "symlink" in attributes.get("class", "")
            self._is_download = "download" in attributes
        elif tag == "base" and "href" in attributes:
            self._resolver.set_base(attributes["href"])
        elif tag == "link" and attributes.get("rel") == "next":
            self._resolver.resolve(attributes.get("href", ""), [], is_next=True)
        elif tag in ("iframe", "frame"):
            self.loads_more = True
        elif tag == "input":
            self.asks_password |= attributes.get("type", "").lower() == "password"
        elif tag == "img" and _FOLDER_ICON.fullmatch(attributes.get("alt", "")):
            self._parts.append("[dir]" + EDGE)
        for key, value in attributes.items():
            if key in ("alt", "title", "class", "aria-label") and "download" in value.lower():
                self._is_download = True
            elif key == "datetime" or (key == "title" and tag != "a" and ":" in value and value[:1].isdecimal()):
                self._parts.append(EXACT_TIME + value.translate(_PLAIN_TEXT) + EXACT_TIME)
            elif (key == "title" or key.startswith("data-")) and (size := _BYTES.fullmatch(value)):
                self._parts.append(EXACT_SIZE + size[1].replace(",", "") + EXACT_SIZE)

    def _end_anchor(self, place: str, start: int, first: int) -> None:
        """Put a LINK in place of the name. Other text stays: an anchor may hold a whole row."""
        anchor, self._anchor = self._anchor, None
        if anchor is None or len(self._waiting) > first:
            return
        pieces = "".join(self._parts[start:]).replace(BREAK, EDGE).split(EDGE)
        texts = [HINT.sub("", piece).strip() if piece != "[dir]" else "" for piece in pieces]
        labels = [text for text in texts if text]
        href = anchor["href"]
        if href[:1].isspace() and (href[-1].isspace() or href not in pieces):  # only a careless name keeps its blank
            href = href.lstrip()
        link = self._resolver.resolve(href.rstrip(), labels, "next" in anchor.get("rel", ""), self._is_download)
        is_in_sentence = bool(start and _AFTER_WORD.search(self._parts[start - 1][-40:]))
        if link is None:  # its words may name a column, but its numbers are no facts of this row
            words = (label for label in labels if not _DIGIT.search(label) or is_file_name(label))
            self._replace(start, EDGE.join(["", *words, ""]))
            if self._resolver.led_up:
                self._upward = start
            elif _ACTION.match(href) and (href or self._resolver.folder.rpartition("/")[2] not in labels):
                self._unfollowed = start
                if not is_in_sentence and (name := next(filter(is_file_name, labels), None)):
                    self.unfollowed_names.append(name)
            return
        link.place, link.is_in_sentence = sys.intern(place), is_in_sentence
        link.is_symlink |= self._is_symlink and not link.is_directory
        earlier = self._waiting[-1] if self._waiting else None
        is_repeat = earlier is not None and _is_same_file(earlier, link) and self._is_near(start)
        if link.is_named:
            pieces = [piece for piece, text in zip(pieces, texts, strict=True) if not is_label_of(text, link.name)]
        elif labels and not is_repeat:
            del pieces[texts.index(labels[0])]
        if earlier and is_repeat:
            best = max(earlier, link, key=lambda link: link.preference)
            best.facts, best.is_named = earlier.facts, link.is_named or earlier.is_named
            self._waiting[-1] = best
        else:
            self._waiting.append(link)
            pieces.insert(0, LINK)
        self._replace(start, EDGE.join(pieces))

    def _is_near(self, start: int) -> bool:
        """Is the last waiting link in the same row as the anchor that starts here?"""
        _, link, since = "".join(self._parts[max(start - _MOST_PARTS, 0) : start]).rpartition(LINK)
        row_start = self._line or next(
            (at for at in reversed(self._open[-12:]) if at[0].endswith(("/tr", "/li"))), None
        )
        return bool(link) and WALL not in since and (row_start is None or row_start[2] < len(self._waiting))

    def _end_line(self) -> None:
        if self._line:
            self._end_row(*self._line)
            self._line = (self._line[0], len(self._parts), len(self._waiting))

    def _end_row(self, shape: str, start: int, first: int) -> None:
        if len(self._waiting) > first:
            self._finish(shape, start, first, is_row=True)
            return
        text = "".join(self._parts[start : start + _MOST_PARTS])
        if self._upward >= start and UPWARDS.search(text):
            self.own_shape, self.shows_unlinked_name = self.own_shape or shape, False
        elif "." in text and not (self.shows_unlinked_name or self._is_past_index):
            self.shows_unlinked_name = any(" " not in field and is_file_name(field) for field in _fields(text))
        if not _DIGIT.search(text):
            if shape.endswith("/tr"):
                self._read_header(text)
        elif WALL not in text:
            facts = read_facts(text, self._calendar)
            is_entry = facts.size is not None or (self._unfollowed >= start and facts.says_size)
            if self._upward >= start or UPWARDS.search(text):
                if self.own_size is None and facts.when and facts.exact:
                    self.own_size = facts.size
            elif facts.when and is_entry:
                self.rows_without_link.append((shape, " ".join(HINT.sub("", text).split())[:200]))
        self._parts.append(BREAK)

    def _read_header(self, text: str) -> None:
        cells = list(enumerate(text.split(CELL)))
        size, scale = next(((at, match[1]) for at, cell in cells if (match := _SIZE_HEADER.search(cell))), (None, None))
        modified = next((at for at, cell in cells if _TIME_HEADER.search(cell)), None)
        if size or modified:
            self._columns = Columns(size, scale, modified)
            self.has_column_names |= bool(size and modified)

    def _end_block(self, shape: str, start: int, first: int) -> None:
        """A block may be a row, part of one, or a list of rows. The smallest with a date and a size is the row."""
        links = self._waiting[first : first + 8]
        main = _main(links)
        if len(self._parts) - start > _MOST_PARTS or sum(_standing(link) == _standing(main) for link in links) > 1:
            self._finish(shape, start, first, is_row=False)
            return
        text = "".join(self._parts[start:])
        facts = self._facts_of_row(text, links.index(main)) if text.strip(_BLANK) else NO_FACTS
        if facts != NO_FACTS and (not main.facts.when or facts.when == main.facts.when):
            main.shape = main.shape if main.facts == facts else shape
            main.facts = facts
        if main.facts.when and main.facts.says_size:
            self._finish(shape, start, first, is_row=True)
        else:
            self._parts.append(EDGE)

    def _finish(self, shape: str, start: int, first: int, is_row: bool) -> None:
        """Share out the text among the links that wait in it."""
        links = self._waiting[first:]
        if not links:
            return
        text = "".join(self._parts[start:])
        gaps = text.split(LINK)
        if is_row and (len(links) == 1 or self._is_one_row(gaps)):
            main = _main(links)
            if not main.facts.when:
                main.facts = self._facts_of_row(text, links.index(main))
            if main.facts.is_symlink:
                links = [main]  # the other is its target
            elif main.url:
                links = _as_one_file(main, links, text)
        else:
            rows = (row for run in text.split(WALL) if LINK in run for row in self._split(run.split(LINK)))
            for link, row in zip(links, rows, strict=True):
                if link.facts == NO_FACTS:
                    link.facts = read_facts(row, self._calendar)
        for link in links:
            link.shape = sys.intern(link.shape or shape)
        self.rows += links
        del self._waiting[first:]
        self._replace(start, BREAK if is_row else WALL)

    def _replace(self, start: int, text: str) -> None:
        """Lines and elements may overlap. One that began within the replaced text now begins after it."""
        self._parts[start:] = [text]
        if self._upward >= start:
            self._upward = -1
        if self._unfollowed >= start:
            self._unfollowed = -1
        here = (start + 1, len(self._waiting))
        if self._line and self._line[1] > start:
            self._line = (self._line[0], *here)
        depth = len(self._open) - 1
        while self._open[depth][1] > start or (self._line and depth and self._open[depth][1] == start):
            self._open[depth] = (self._open[depth][0], *here)
            depth -= 1

    def _is_one_row(self, gaps: list[str]) -> bool:
        if len(gaps) > 9 or any(BREAK in gap or WALL in gap for gap in gaps[1:-1]):
            return False
        return sum(bool(self._calendar.find(gap)) for gap in gaps) < 2

    def _facts_of_row(self, text: str, index: int) -> RowFacts:
        """The link's own line if that has a date, else all of the row."""
        if BREAK not in text and WALL not in text:
            return read_facts(text, self._calendar, self._columns)
        gaps = text.split(LINK)
        before = LINK.join(gaps[: index + 1]).rpartition(WALL)[2]
        after = LINK.join(gaps[index + 1 :]).partition(WALL)[0]
        facts = read_facts(before.rpartition(BREAK)[2] + LINK + after.partition(BREAK)[0], self._calendar)
        if facts.when and facts.says_size:
            return facts
        return read_facts(before + LINK + after, self._calendar, self._columns)

    def _split(self, gaps: list[str]) -> list[str]:
        """A row for each link of a run that has no element around each row."""
        befores, afters = gaps[:-1], gaps[1:]
        lines = [b.rpartition(BREAK)[2] + LINK + a.partition(BREAK)[0] for b, a in zip(befores, afters, strict=True)]
        inner = gaps[1:-1]
        are_lines = sum(BREAK in gap for gap in inner) * 2 >= len(inner)
        find = self._calendar.find
        if are_lines and (any(map(find, lines[:-1] or lines)) or not any(map(find, inner or afters))):
            return lines
        if find(befores[0]) and not find(afters[-1]):
            return [before + LINK for before in befores]
        return [LINK + after for after in afters]


def _fields(text: str) -> list[str]:
    return [field.strip() for field in _FIELD_END.split(HINT.sub("", text[:4000]))]


def _standing(link: Link) -> tuple[bool, int, int]:
    return not link.is_nameless, link.rank, link.leads


def _main(links: list[Link]) -> Link:
    """The link of a row that names its entry."""
    return links[0] if len(links) == 1 else max(links, key=_standing)


def _is_same_file(one: Link, other: Link) -> bool:
    """Two links of one name are two files if each shows it, and nothing says how they differ: `00/a.nc`, `12/a.nc`."""
    if one.name != other.name or one.url == other.url:
        return one.name == other.name
    if one.is_nameless or other.is_nameless:
        return False
    return not (one.is_named and other.is_named and one.leads == other.leads and one.url and other.url)


def _as_one_file(main: Link, links: list[Link], text: str) -> list[Link]:
    """A row may show a file's name in one place, and the way to download it in another."""
    if main.is_nameless:
        label = main.label if main.facts.size is not None and len(main.label.split()) == 1 else None
        if name := next(filter(is_file_name, _fields(text)), label):
            main.name, main.is_named, main.is_nameless = name, True, False
    others = [link for link in links if link is not main and (link.is_nameless or link.name == main.name)]
    usable = (link for link in others if link.leads == Leads.DOWNLOAD or not link.is_nameless)
    best = max([main, *usable], key=lambda link: link.preference)
    if main.leads == Leads.ABOUT:  # a data server offers further views, such as `a.nc.dds`
        others += [link for link in links if not link.is_named and link.name.startswith(main.name + ".")]
    if not main.is_directory:
        main.url, main.leads = best.url, best.leads
    return [link for link in links if all(link is not other for other in others)]
