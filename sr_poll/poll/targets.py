"""Which directories a pass lists, and under which rules. Pure decisions."""

import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from sr_poll.config import patterns
from sr_poll.config.model import Config, Directory, Rule
from sr_poll.config.rules import Matcher
from sr_poll.model import DAY, HOUR, MINUTE, SECOND

LONGEST_REST = 10 * MINUTE
RECENT = 48  # periods. Beyond them, patterns are so fine that their cost counts


class Choice(NamedTuple):
    rule: Rule
    rename: str | None  # with its dates expanded
    ours_from: float | None = None  # set while a file from before this time is not ours to announce


class Past(NamedTuple):
    """What is remembered of one `directory` that has dates in it or in its rules."""

    ours_from: float  # periods that had ended by then are older than the feed
    sorted_out: bool = False  # what they held at first has been recorded, so all that is new in them is news
    missing: Sequence[float] = ()  # the instants of directories that were not there when they were last asked for


class Timing(NamedTuple):
    now: float
    passed_at: float | None  # the start of the last pass with no problem; None to list everything
    thorough: bool  # list all that is recent, due or not
    sleep: float
    linger: float
    is_last_awaited: bool = False  # `expect` waits for files of the period before this one

    def is_due(self, instant: float, rank: int, name: str) -> bool:
        """Of the period that ended at `instant`, with `rank` later ones. Its name spreads the work over the passes."""
        age, last = self.now - instant, self.passed_at
        if last is None or age < HOUR or (self.thorough and rank < RECENT) or (self.is_last_awaited and rank == 1):
            return True
        if last <= instant or last <= instant + self.linger + SECOND <= self.now:
            return True  # for the first time since it ended, or for the last time
        # Each rest is twice the one before, so that their ends coincide and no gap is longer than the rest itself.
        doublings = int(age // HOUR).bit_length() - 3
        is_overdue = age > self.linger and rank >= RECENT
        rest = (LONGEST_REST - self.sleep) * 2.0 ** (doublings if is_overdue else min(doublings, 0))
        phase = zlib.crc32(ascii(name).encode())
        return rest <= 0 or (self.now + phase) // rest != (last + phase) // rest


class Target:
    """One expansion of a `directory`, with its rules as they stood at each time that it stands for."""

    def __init__(
        self, directory: Directory, expanded: str, instants: Sequence[float], rank: int, timing: Timing, past: Past
    ) -> None:
        """`instants` has the newest first."""
        self.directory, self.expanded, self.instants = directory, expanded, instants
        self._timing, self._past = timing, past
        self.dated = patterns.is_dated(directory.pattern)
        self.is_current = instants[0] == timing.now
        self.is_older_than_the_feed = not past.sorted_out and instants[-1] < past.ours_from  # in part, at least
        self.is_due = timing.is_due(instants[0], rank, expanded)

    @property
    def is_being_filled(self) -> bool:
        """Whether it stands for the present, unlike one that has ended or has an offset of a whole period."""
        pattern = self.directory.pattern
        return self.is_current and min(patterns.offsets(pattern), default=0) > -(patterns.step(pattern) or DAY)

    def choose(self, url: str, name: str) -> Choice | None:
        """After midnight, a dated `accept` still takes yesterday's names; a dated `reject` of today's holds."""
        refusal = None
        for matcher, choices in self._versions:
            if found := matcher.match(url, name):
                rule = found[0]
                if rule.accept or id(rule) in self._dated_rules:
                    return choices[id(rule)]
                refusal = refusal or choices[id(rule)]
        return refusal

    @cached_property
    def _dated_rules(self) -> dict[int, Rule]:
        return {id(rule): rule for rule in self.directory.rules if patterns.is_dated(rule.pattern)}

    @cached_property
    def _versions(self) -> list[tuple[Matcher, dict[int, Choice]]]:
        rules, newest_of = self.directory.rules, dict[str, float]()
        for instant in self.instants:
            texts = (patterns.expand(rule.pattern, instant) for rule in self._dated_rules.values())
            newest_of.setdefault("\n".join(texts), instant)
        return [
            (Matcher(rules, instant), {id(rule): self._choice(rule, instant) for rule in rules})
            for rank, (text, instant) in enumerate(newest_of.items())
            # Each version costs a match for every file that is not taken. A directory that rests tries them all.
            if rank < 2 or not self.is_current or self._timing.is_due(instant, rank, text)
        ]

    def _choice(self, rule: Rule, instant: float) -> Choice:
        past = self._past
        is_older = not past.sorted_out and instant < past.ours_from
        return Choice(rule, rule.rename and patterns.expand(rule.rename, instant), past.ours_from if is_older else None)


def dated_texts(directory: Directory) -> list[str]:
    texts = [directory.pattern, *(text for rule in directory.rules for text in (rule.pattern, rule.rename or ""))]
    return [text for text in texts if patterns.is_dated(text)]


def targets(config: Config, timing: Timing, covered: float | None, pasts: Mapping[str, Past]) -> list[Target]:
    """What the patterns stand for now, and have stood for since `linger` before the last complete pass."""
    settings, now = config.settings, timing.now
    caught_up_from = now if covered is None else min(now, covered)
    farthest = now - max(timing.linger, settings.history + HOUR + settings.file_age_min)
    found = []
    for directory in config.directories:
        past = pasts.get(directory.pattern) or Past(now, sorted_out=True)
        start = max(farthest, caught_up_from - timing.linger, min(now - timing.linger, past.ours_from))
        instants_of: dict[str, list[float]] = {}
        for instant in [now, *sorted({*_ends(directory, start, now), *past.missing}, reverse=True)]:
            if instant <= now:
                instants_of.setdefault(patterns.expand(directory.pattern, instant), []).append(instant)
        for rank, (expanded, instants) in enumerate(instants_of.items()):
            found.append(Target(directory, expanded, instants, rank, timing, past))
    return found


def _ends(directory: Directory, start: float, now: float) -> set[float]:
    """The last second of each period that has ended since `start`."""
    texts = dated_texts(directory)
    periods = {
        (max(MINUTE, patterns.step(text) or DAY), offset) for text in texts for offset in patterns.phases(text, now)
    }
    return {
        number * step - offset - SECOND
        for step, offset in periods
        for number in range(int((start + offset) // step) + 1, int((now + offset) // step) + 1)
    }


def memory(config: Config) -> float:
    """How long to remember what is gone: `history`, and as long as another date pattern may come back to it."""
    offsets = [offset for directory in config.directories for offset in patterns.offsets(directory.pattern)]
    return config.settings.history + max([0, *offsets]) - min([0, *offsets])
