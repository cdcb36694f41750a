"""What passes remember of dated directories, so that `once` from cron treats them as a service does."""

from collections.abc import Callable

from sr_poll.config.model import Config
from sr_poll.config.wildcards import is_wild
from sr_poll.model import HOUR
from sr_poll.poll.targets import Past, Target, Timing, dated_texts, targets
from sr_poll.poll.walk import Walk
from sr_poll.runtime.expect import awaits_an_earlier_day
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts

MOST_MISSING = 2000


class Lingering:
    def __init__(self, config: Config, facts: Facts) -> None:
        self._config, self._facts, settings = config, facts, config.settings
        self._dated = [directory.pattern for directory in config.directories if dated_texts(directory)]
        self._linger = settings.linger + settings.file_age_min
        # How far back a new feed takes files. A day's default would hand it all of yesterday.
        self._backlog = self._linger if "linger" in config.origins else HOUR + settings.file_age_min
        self._pasts: dict[str, Past] = {}

    def targets(self, now: float, thorough: bool, everything: bool) -> list[Target]:
        covered, stored = self._facts.get(Fact.COVERED), self._facts.get("pasts", {})
        ours_from = min(now, now if covered is None else covered) - self._backlog
        for pattern in self._dated:
            past = Past(*stored.get(pattern, [ours_from]))
            # `baseline --before` may have set `covered` back.
            self._pasts[pattern] = past._replace(ours_from=min(past.ours_from, ours_from))
        passed_at = None if everything else self._facts.get("passed_at")
        is_awaited = any(awaits_an_earlier_day(self._facts, line, now) for line in self._config.expectations)
        timing = Timing(now, passed_at, thorough, self._config.settings.sleep, self._linger, is_awaited)
        return targets(self._config, timing, covered, self._pasts)

    @property
    def has_dates(self) -> bool:
        return bool(self._dated)

    @property
    def is_sorting_out(self) -> bool:
        return not all(past.sorted_out for past in self._pasts.values())

    def save(self, walk: Walk, started: float, fine: bool, had_files: Callable[[str], bool]) -> None:
        """A directory that was missing has not been covered: it is asked for until it is listed, within `history`."""
        if not self._dated:
            return
        missing = {pattern: set(past.missing) for pattern, past in self._pasts.items()}
        # Not every directory that a wildcard matches has every date.
        wild = {each for each in walk.targets if is_wild(each.expanded)}
        lost = {each for path, missed in walk.missing.items() for each in missed if each not in wild or had_files(path)}
        for target in (each for each in walk.targets if each.dated):
            if target in lost or (target in wild and target.is_due and target not in walk.found):
                missing[target.directory.pattern].update(target.instants[target.is_current :])
            elif target in walk.covered and (fine or target not in wild):
                missing[target.directory.pattern].difference_update(target.instants)
        oldest, pasts = started - self._config.settings.history, {}
        for pattern, past in self._pasts.items():
            owed = sorted(instant for instant in missing[pattern] if instant >= max(oldest, past.ours_from))
            pasts[pattern] = Past(past.ours_from, past.sorted_out or fine, owed[-MOST_MISSING:])
        self._facts.set("pasts", pasts)
        if fine:
            self._facts.set("passed_at", started)
