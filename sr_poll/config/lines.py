"""One option as it was written, and the reader of .conf files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sr_poll.config.model import Origin
from sr_poll.config.urls import without_passwords
from sr_poll.errors import ConfigError
from sr_poll.model import printable

LARGEST_FILE = 4 << 20
COMMAND_LINE = Origin("command line")

_LINE = re.compile(r"-*([A-Za-z_][\w.-]*)(?:\s+(.*))?", re.DOTALL)
_WORD = re.compile(r"""(?P<key>[\w.-]+=)?(?P<quote>["'])(?P<quoted>.*?)(?P=quote)(?!\S)|(?P<bare>(?:\\[ \t]|\S)+)""")
_STRAY_QUOTE = re.compile("([\\w.-]+=)?[\"'\u201c\u201d\u2018\u2019]")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s|$)")


class Line(NamedTuple):
    name: str
    text: str
    origin: Origin
    given_words: tuple[str, ...] | None = None  # YAML and the shell have already dealt with quotes and comments

    def words(self, may_start_with_hash: bool = False) -> list[str]:
        if self.given_words is not None:
            return list(self.given_words)
        words: list[str] = []
        for found in _WORD.finditer(self.text):
            bare = found["bare"]
            if bare is None:
                words.append((found["key"] or "") + found["quoted"])
            elif bare[0] == "#" and (words or not may_start_with_hash):
                break
            elif _STRAY_QUOTE.match(bare):
                raise ValueError('a quote is not closed, or is a curly one; put the whole value between two "')
            else:
                words.append(re.sub(r"\\([ \t])", r"\1", bare))
                if bare == "#":
                    break
        return words

    @property
    def plugin_value(self) -> str:
        """Plugins do their own parsing, so quotes stay, and so does a `#` that is part of a word."""
        return self.text if self.given_words is not None else " ".join(_COMMENT.split(self.text)[0].split())


class Group(NamedTuple):
    """Lines whose order-sensitive options hold only for the rules among them."""

    lines: list["Line | Group"]


def given(name: str, value: str, origin: Origin) -> Line:
    return Line(name, value, origin, (value,) if value else ())


def refuse(origin: Origin, cause: str) -> ConfigError:
    return ConfigError(printable(f"{origin}: {without_passwords(cause)}"))


@contextmanager
def blaming(origin: Origin, name: str) -> Iterator[None]:
    """Turn a parser's ValueError into an error that names the place."""
    try:
        yield
    except ValueError as error:
        raise refuse(origin, f"{name}: {error}") from None


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise refuse(Origin(str(path)), f"cannot be read: {error.strerror}") from error
    if len(text) > LARGEST_FILE:
        raise refuse(Origin(str(path)), f"larger than {LARGEST_FILE >> 20} MiB, so hardly a config; check the path")
    if "\0" in text:
        raise refuse(Origin(str(path)), "this is UTF-16 or no text at all; save it as UTF-8")
    return text


def written_lines(text: str, file: str) -> Iterator[tuple[str, Origin]]:
    """All but blank lines and comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if (content := line.strip()) and not content.startswith("#"):
            yield content, Origin(file, number)


def read_conf(path: Path) -> Iterator[Line]:
    for text, origin in written_lines(read_text(path), str(path)):
        found = _LINE.fullmatch(re.sub("^sum=", "sum ", text))  # as Sarracenia's manual prints it
        if not found or re.match(r"[=:](\s|$)", found[2] or ""):
            raise refuse(origin, "this is not an option; write a name, a blank and the value, with no = or : between")
        yield Line(found[1], found[2] or "", origin)
