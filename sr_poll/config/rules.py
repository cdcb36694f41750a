"""Which rule decides a file: the first whose pattern matches its URL or, if the pattern has no slash, its name."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]
from typing import NamedTuple

from sr_poll.config.model import Rule
from sr_poll.config.patterns import compile_pattern
from sr_poll.config.regex import Find, Match, Regex
from sr_poll.model import Announcement

_FEW_RULES = 3  # so few are tried faster than they are looked up
_LONGEST_CLUE = 64


class _Compiled(NamedTuple):
    position: int
    rule: Rule
    match: Find
    fits_names: bool


class Matcher:
    """A pattern's clue is the rarest literal text that it needs. One search for all clues leaves few rules."""

    def __init__(self, rules: Sequence[Rule], instant: float) -> None:
        self._without_clue: list[_Compiled] = []
        by_clue: dict[str, list[_Compiled]] = {}
        regexes = [compile_pattern(rule.pattern, instant) for rule in rules]
        literals = [_literals(regex) if len(rules) > _FEW_RULES else set() for regex in regexes]
        sharers = Counter(text for texts in literals for text in texts)
        for position, (rule, regex, texts) in enumerate(zip(rules, regexes, literals, strict=True)):
            compiled = _Compiled(position, rule, regex.match, rule.sees_names and "/" not in regex.pattern)
            clue = min(texts, key=lambda text: (len(text) == 1, sharers[text], -len(text), text), default="")
            (by_clue.setdefault(clue, []) if clue else self._without_clue).append(compiled)
        self._find_clue = re.compile(_longest_of(by_clue)).search if by_clue else None
        # The search gives the longest clue at a place, which stands for the clues that it starts with too.
        self._implied = {
            clue: [compiled for end in range(len(clue)) for compiled in by_clue.get(clue[: end + 1], ())]
            for clue in by_clue
        }

    def match(self, url: str, name: str) -> tuple[Rule, Match] | None:
        candidates = self._without_clue
        if self._find_clue:
            text = url if url.endswith(name) else url + name
            clue = self._find_clue(text)
            if clue:
                clues = set()
                while clue:
                    clues.add(clue[0])
                    clue = self._find_clue(text, clue.start() + 1)
                candidates = candidates.copy()
                for each in clues:
                    candidates += self._implied[each]
                candidates.sort()
        for _, rule, match, fits_names in candidates:
            if found := match(url) or (fits_names and match(name)):
                return rule, found
        return None


def _literals(regex: Regex) -> set[str]:
    """Texts that every match holds."""
    parsed = _parser.parse(regex.pattern)
    if parsed.state.flags & re.IGNORECASE:
        return set()
    runs = groupby(parsed.data, key=lambda item: item[0] is _parser.LITERAL)
    return {"".join(chr(code) for _, code in run)[-_LONGEST_CLUE:] for literal, run in runs if literal}


def _longest_of(texts: Collection[str]) -> str:
    """A regular expression for the longest of the texts, shaped as a tree so that a search reads each place once."""
    branches = [
        re.escape(first) + _longest_of([text[1:] for text in group])
        for first, group in groupby(sorted(filter(None, texts)), key=lambda text: text[0])
    ]
    if branches and "" in texts:
        branches.append("")
    return f"(?:{'|'.join(branches)})" if len(branches) > 1 else "".join(branches)


def reshaped_literally(path: str, rule: Rule) -> list[str]:
    """As in sr3: a count that would take the name strips nothing, and a flattened name keeps its directories."""
    pieces = path.split("/")
    name = pieces[-1]
    if isinstance(rule.strip, int):
        pieces = pieces[rule.strip :] or pieces
    else:
        stripped = rule.strip.without_first_match(path)
        pieces = stripped.split("/") if name in stripped else [name]
    return [*pieces[:-1], name if rule.flatten == "/" else rule.flatten.join(pieces)]


def as_served(file: Announcement, rule: Rule, last: Rule, whole_path: str) -> Announcement:
    """For a poll's `post_base_url`, whose server may have the files in another tree.

    As in sr3, a count that stands at the config's `last` rule also tells subscribers where to store the file.
    """
    if isinstance(last.strip, int) and last.strip:
        *directories, name = (file.rename or whole_path).lstrip("/").split("/")
        file = file._replace(rename="/".join(["", *directories[last.strip :], name]))
    if not rule.strip and rule.flatten == "/":
        return file
    return file._replace(path="/".join(reshaped_literally(file.path.lstrip("/"), rule)), fetch_path=None)
