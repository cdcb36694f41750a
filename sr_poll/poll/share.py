"""Shares requests between a walk and what is asked out of turn, so that the walk keeps half. Pure decisions."""

from collections.abc import Callable, Iterable

from sr_poll.config.settings import Settings
from sr_poll.poll.busy import Odds

MOST_SAVED = 32
RESERVE = 16  # is kept for the directories that are likely to have news
MOST_AT_ONCE = 32
CHECK_EVERY = 8  # of the walk's requests, so that checks for a rewrite go on however many directories are busy


class Share:
    def __init__(self, settings: Settings) -> None:
        self._sleep = settings.sleep
        # What a server answers in half a second, as what is more urgent has to wait that long.
        self.at_once = max(1, min(MOST_AT_ONCE, (settings.max_requests_per_minute or 10**6) // 120))
        self._saved = RESERVE // 2  # enough for the way down to the first busy directory
        self._since_checks = 0

    def note(self, requests: int, in_turn: bool) -> None:
        self._saved = min(MOST_SAVED, self._saved + (requests if in_turn else -requests))
        self._since_checks += requests * in_turn

    def note_held_up(self) -> None:
        """The walk has no use for its half."""
        self._saved = max(self._saved, self.at_once)

    def to_hurry(
        self,
        likely: Iterable[tuple[Odds, str]],
        next_toward: Callable[[str], tuple[str, float] | None],
        under_way: int,
        clock: float,
    ) -> list[str]:
        """Those with the best odds, and of them those that have waited longest."""
        room = min(self._saved, self.at_once) - under_way
        if room <= 0:
            return []
        due = sorted(
            (odds, step[1], step[0])
            for odds, path in likely
            if odds is not Odds.POSSIBLE or self._saved > RESERVE
            if (step := next_toward(path)) and clock - step[1] >= self._sleep
        )
        return list(dict.fromkeys(path for *_, path in due))[:room]

    def takes_checks(self) -> bool:
        if self._saved < MOST_SAVED and self._since_checks < CHECK_EVERY * self.at_once:
            return False
        self._since_checks = 0
        return True
