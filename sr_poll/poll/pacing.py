"""What a pass asks out of turn: it learns from each look, keeps that in the state, and counts the requests."""

import math
from collections.abc import Callable

from sr_poll.config.settings import Settings
from sr_poll.model import MINUTE
from sr_poll.poll.busy import Busy
from sr_poll.poll.clock import Clock
from sr_poll.poll.lingering import Lingering
from sr_poll.poll.reader import Reader
from sr_poll.poll.share import Share
from sr_poll.poll.walk import TICK, Look, Walk
from sr_poll.store.activity import Activities
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts


class Pacing:
    def __init__(
        self, settings: Settings, database: Database, reader: Reader, lingering: Lingering, clock: Clock
    ) -> None:
        self._settings, self._reader, self._lingering, self._clock = settings, reader, lingering, clock
        self._facts, self._activities = Facts(database), Activities(database)
        was_long = self._facts.get("pass_was_long")  # None until a walk has ended
        self._was_long = bool(was_long)
        self.busy = Busy(*self._activities.load(), was_long is not None, clock.now())
        self.share = Share(settings)
        self.begin()

    def begin(self) -> None:
        self._started, self._next_tick = self._clock.steady(), -math.inf
        self._minute = self._clock.now() // MINUTE  # for which the walk has its dates
        self._questions = self._reader.questions  # those that have been counted

    @property
    def is_long(self) -> bool:
        """Whether this pass outlasts `sleep`, or the last one did."""
        return not self._settings.schedule and (self._was_long or self._has_outlasted_sleep())

    def note(self, look: Look) -> None:
        self.count(1, in_turn=not look.hurried)
        if look.below:
            parent, files = (look.view.visit.path, len(look.view.files)) if look.view else (None, 0)
            self.busy.note_below(parent, look.below, files, self._clock.now())
            if look.hurried and not look.again:  # it may be on the way to a busy one
                self._next_tick = -math.inf

    def count(self, listings: int, in_turn: bool) -> None:
        """And the questions since the last count."""
        self.share.note(listings + self._reader.questions - self._questions, in_turn)
        self._questions = self._reader.questions

    def tick(self) -> bool:
        """Whether it is time to see what is due."""
        if self._clock.steady() < self._next_tick:
            return False
        self._next_tick = self._clock.steady() + TICK
        return True

    def to_hurry(self, walk: Walk) -> list[str]:
        """Directories that are likely to have news, and have not been listed for `sleep`."""
        if not self.is_long:
            return []
        now = self._clock.now()
        if self._lingering.has_dates and now // MINUTE != self._minute:
            self._minute = now // MINUTE
            self.busy.note_below(None, walk.renew(self._lingering.targets(now, False, False)), 0, now)
        if walk.is_held_up:
            self.share.note_held_up()
        return self.share.to_hurry(self.busy.likely(now), walk.next_toward, walk.hurried, self._clock.steady())

    def save(self) -> None:
        self._activities.save(*self.busy.take_changes())

    def end(self, is_there: Callable[[str], bool]) -> None:
        """After a walk that was seen through."""
        self._was_long = self._has_outlasted_sleep()
        self._facts.set("pass_was_long", self._was_long)
        self.busy.end_walk(is_there, self._clock.now())
        self.save()

    def _has_outlasted_sleep(self) -> bool:
        return self._clock.steady() - self._started > self._settings.sleep
