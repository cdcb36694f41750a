"""Which directories a pass lists, and under which rules. Pure decisions."""

from collections.abc import Sequence
from typing import NamedTuple

from sr_poll.config import patterns
from sr_poll.config.model import Config, Directory, Rule
from sr_poll.config.rules import Matcher
from sr_poll.model import MINUTE


class Choice(NamedTuple):
    rule: Rule
    rename: str | None  # with its dates expanded


class Target:
    """One expansion of a `directory`, with its rules as they stood at each time that it stands for."""

    def __init__(self, directory: Directory, expanded: str, instants: Sequence[float]) -> None:
        self.expanded = expanded
        self.dated = patterns.is_dated(directory.pattern)
        dated_rules = [rule for rule in directory.rules if patterns.is_dated(rule.pattern)]
        self._dated_rules = {id(rule) for rule in dated_rules}
        newest_of: dict[tuple[str, ...], float] = {}
        for instant in instants:
            newest_of.setdefault(tuple(patterns.expand(rule.pattern, instant) for rule in dated_rules), instant)
        self._versions = [
            (Matcher(directory.rules, instant), {id(rule): _choice(rule, instant) for rule in directory.rules})
            for instant in newest_of.values()
        ]

    def choose(self, url: str, name: str) -> Choice | None:
        """Just after midnight, a dated `accept` still takes yesterday's names; a dated `reject` of today's holds."""
        refusal = None
        for matcher, choices in self._versions:
            if found := matcher.match(url, name):
                rule = found[0]
                if rule.accept or id(rule) in self._dated_rules:
                    return choices[id(rule)]
                refusal = refusal or choices[id(rule)]
        return refusal


def _choice(rule: Rule, instant: float) -> Choice:
    return Choice(rule, rule.rename and patterns.expand(rule.rename, instant))


def targets(config: Config, now: float, covered: float | None) -> list[Target]:
    """What the patterns stand for now, and have stood for since `linger` before the last complete pass."""
    settings = config.settings
    caught_up_from = now if covered is None else min(now, max(covered, now - settings.history))
    start = caught_up_from - settings.linger - settings.file_age_min
    found = []
    for directory in config.directories:
        instants_of: dict[str, list[float]] = {}
        for instant in _instants(directory, start, now):
            instants_of.setdefault(patterns.expand(directory.pattern, instant), []).append(instant)
        found += [Target(directory, expanded, instants) for expanded, instants in instants_of.items()]
    return found


def _instants(directory: Directory, start: float, now: float) -> list[float]:
    """Newest first, and at least one in each period of the finest pattern."""
    texts = [directory.pattern, *(text for rule in directory.rules for text in (rule.pattern, rule.rename or ""))]
    steps = [step for text in texts if (step := patterns.step(text))]
    if not steps:
        return [now]
    step = max(MINUTE, min(steps))
    return [now - back * step for back in range(int((now - start) / step) + 1)] + [start]


def memory(config: Config) -> float:
    """How long to remember what is gone: `history`, and as long as another date pattern may come back to it."""
    offsets = [offset for directory in config.directories for offset in patterns.offsets(directory.pattern)]
    return config.settings.history + max([0, *offsets]) - min([0, *offsets])
