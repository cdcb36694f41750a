"""Which names a search asks for. Many are tried at once, as one text in which each is ended by a NUL."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from sr_poll.identity import QUERY_MARK, server_pattern
from sr_poll.model import to_bytes, to_text

END = "\0"
_SHOWN_ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U000[1-9a-f][0-9a-f]{4})")
_NO_NAME_HAS = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
_WILDCARD = re.compile(r"(\*+|\?|\[[!^]?[^\]/]+\])")
_QUERY_MARK = re.compile(QUERY_MARK + r"\Z")
_IN_A_NAME = r"[^/\0]"


def folded(text: str) -> str:
    """The same in any case, and however its accents are composed."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def words_of(names: bytes) -> bytes:
    """What `NameQuery.may_fit` reads: far less than the names, as files share directories and events share files."""
    parts = [name.rpartition("/") for name in set(folded(to_text(names)).split(END))]
    bases = {name for _, _, name in parts}
    bases.update([without_mark(name) for name in bases if "?" in name])
    words = {f"/{name}" for name in bases} | {f"{directory}/" for directory, _, _ in parts}
    return to_bytes(joined(list(words)))


def joined(names: Sequence[str]) -> str:
    return END.join(names) + END


def path_in(name_or_url: str) -> str:
    """A URL is taken as it is shown in our logs, not escaped: `#` and `?` are part of the name."""
    scheme, colon, rest = name_or_url.partition(":")
    if colon and rest.startswith("//"):
        return "/" + rest[2:].partition("/")[2]
    return rest if scheme == "file" and rest.startswith("/") else name_or_url


def without_mark(url: str) -> str:
    return _QUERY_MARK.sub("", url)


def is_a_glob(text: str) -> bool:
    return bool(_WILDCARD.search(text))


class Like(NamedTuple):
    """Patterns for SQL that let all matches through. SQLite knows only the cases of ASCII."""

    is_a_path: bool  # and not a base name
    loose: str  # for LIKE, where a letter that has a second spelling stands for anything
    strict: str | None  # for GLOB, on names in ASCII and lower case, if any of those can fit


class NameQuery:
    """`whole`: a base name, the end of a path, or a URL. Otherwise a glob for one of those, or any part.

    Without a slash it is about base names. A URL with a server fits only the files of that server.
    """

    def __init__(self, text: str, whole: bool) -> None:
        self.whole = whole
        plain = {text, text.strip(), _unescaped(text), unquote(text.strip(), errors="surrogateescape")}
        self._spellings = sorted(each for each in plain if each.strip("/") and not _NO_NAME_HAS.search(each))
        spellings = set(map(folded, self._spellings))
        self._patterns = [re.compile(self._pattern(each)) for each in spellings]
        self._clues = [self._clue(each) for each in spellings]

    @property
    def base_names(self) -> set[str]:
        """As they were typed, for the tables that have an index of names."""
        names = {each.rpartition("/")[2] for each in self._spellings}
        return names | {without_mark(name) for name in names}

    @property
    def likes(self) -> set[Like]:
        """For those tables too."""
        return {_like(folded(path_in(each))) for each in self._spellings}

    def may_fit(self, words: bytes) -> bool:
        """Whether any of the names with these `words_of` can."""
        return any(
            all(piece in words for piece in pieces) and (not name or name.search(to_text(words)))
            for pieces, name in self._clues
        )

    def fits(self, *names: str) -> bool:
        return bool(self.places(joined(names)))

    def places(self, names: str) -> list[int]:
        """The positions of those that fit."""
        text, found = END + folded(names), set()
        for pattern in self._patterns:
            place, counted = 0, 1
            for match in pattern.finditer(text):
                place += text.count(END, counted, match.end())
                counted = match.end()
                found.add(place)
        return sorted(found)

    def _clue(self, spelling: str) -> tuple[list[bytes], re.Pattern[str] | None]:
        """Texts that are among the words of a name that fits, and for a glob a pattern for its base name."""
        path = path_in(spelling)
        directory, slash, name = path.rpartition("/")
        if self.whole:
            pieces = [directory + slash, f"/{without_mark(name)}{END}"]
        elif is_a_glob(path):
            pieces = [part for piece in _WILDCARD.split(path)[::2] for part in piece.rpartition("/")[::2]]
        else:
            pieces = [directory + slash, slash + name]
        host = spelling.removesuffix(path).rpartition("/")[2].rpartition("@")[2].partition(":")[0]
        is_a_pattern = is_a_glob(path) and not (self.whole or slash)
        return list(map(to_bytes, [*pieces[::-1], host])), re.compile(self._pattern(path)) if is_a_pattern else None

    def _pattern(self, spelling: str) -> str:
        """It ends within the name that it fits, or at that name's end."""
        path = path_in(spelling)
        scheme, _, server = spelling.removesuffix(path).partition("://")
        start = END + server_pattern(scheme, server) if server else ""
        end = rf"(?=(?:{QUERY_MARK})?\0)"
        if self.whole:
            return start + re.escape("/" + path.lstrip("/")) + end
        if is_a_glob(path):
            return start + "".join(_glob(path if path.startswith(("/", "*")) else "/" + path)) + end
        return start + re.escape(path) + ("" if "/" in path else f"(?={_IN_A_NAME}*+\0)")


def _glob(text: str) -> Iterator[str]:
    """Each `*` but the last takes the first way that fits, so that no pattern takes long. It also crosses directories
    if the pattern has a slash of its own.
    """
    anything = r"[^\0]" if "/" in text[1:] else _IN_A_NAME
    # A search finds the piece after a first `*` by itself, and far faster.
    first, *rest = re.split(r"\*+", text.lstrip("*") or "/*")
    yield from _piece(first)
    for number, piece in enumerate(rest, 1):
        last = number == len(rest)
        yield f"{anything}*{''.join(_piece(piece))}" if last else f"(?>{anything}*?{''.join(_piece(piece))})"


def _piece(text: str) -> Iterator[str]:
    for number, part in enumerate(_WILDCARD.split(text)):
        if number % 2 == 0:
            yield re.escape(part)
        elif part == "?":
            yield _IN_A_NAME
        else:
            negated = part[1] in "!^" and len(part) > 3
            ranges = re.findall(r"(.)(?:-(.))?", part[1 + negated : -1], re.DOTALL)
            members = "".join(f"{re.escape(low)}-{re.escape(max(low, high))}" for low, high in ranges)
            yield rf"[^/\0{members}]" if negated else rf"(?!/)[{members}]"


def _like(path: str) -> Like:
    def has_one_spelling(char: str) -> bool:
        return char.isascii() or (char.isprintable() and char.upper() == char == unicodedata.normalize("NFD", char))

    loose = "".join(char if has_one_spelling(char) else "%" for char in _WILDCARD.sub("%", path))
    strict = path.replace("[!", "[^")
    strict = "*" * ("/" in path) + strict if is_a_glob(path) else f"*{strict.replace('[', '[[]')}*"
    return Like("/" in path, re.sub("%+", "%", f"%{loose}%"), strict if _WILDCARD.sub("", path).isascii() else None)


def _unescaped(shown: str) -> str:
    """Undo `printable`, so that a name can be searched for as the page shows it."""

    def character(escape: re.Match[str]) -> str:
        char = escape[0].encode().decode("unicode_escape")
        return chr(0xDC00 + ord(char)) if "\x80" <= char <= "\xff" else char

    return _SHOWN_ESCAPE.sub(character, shown)
