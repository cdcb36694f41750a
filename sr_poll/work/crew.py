"""The jobs that are running in this worker, and the leases that they run under."""

import selectors
import signal
from collections.abc import Callable

from sr_poll.store.items import MOVE
from sr_poll.store.jobs import Job
from sr_poll.work.attempt import Attempt, Move, claim_key
from sr_poll.work.claims import Claims
from sr_poll.work.gate import Cleared
from sr_poll.work.handover import NotMoved
from sr_poll.work.outcomes import Outcomes
from sr_poll.work.planner import Planner
from sr_poll.work.provenance import Provenance
from sr_poll.work.slot import Slot


class Crew:
    def __init__(
        self,
        planner: Planner,
        claims: Claims,
        outcomes: Outcomes,
        provenance: Provenance,
        selector: selectors.BaseSelector,
        wake: Callable[[], None],
    ) -> None:
        self._planner, self._claims, self._outcomes, self._provenance = planner, claims, outcomes, provenance
        self._stage, self._selector, self._wake = planner.stage, selector, wake
        self._slots: list[Slot] = []
        self._idle: list[Slot] = []
        self._renew_at = self._deadline = 0.0
        self.attempts: list[Attempt] = []
        self.moves: list[Move] = []

    @property
    def free(self) -> int:
        return self._stage.settings.workers - len(self.attempts) - len(self.moves)

    def files(self) -> set[str | None]:
        return {attempt.job.file for attempt in self.attempts} | {move.job.file for move in self.moves}

    def next_due(self) -> float:
        return min([self._renew_at, *(attempt.alarm for attempt in self.attempts)])

    def start(self, job: Job, cleared: Cleared, now: float) -> None:
        lease, item = cleared
        if job.step == MOVE:
            assert item
            to = self._planner.destination(item)
            if to is None:
                self._outcomes.interrupted(job, "its steps were sent round again", now)
            else:
                self.moves.append(Move(job, item, self._wake))
                self.moves[-1].start(to, lease, self._claims, self._provenance, self._planner.deliveries)
            return
        self.attempts.append(
            Attempt(job, self._stage.steps[job.step], self._idle.pop() if self._idle else self._new_slot())
        )
        self.attempts[-1].start(lease, now)

    def collect(self, ready: set[object], now: float) -> None:
        """Record what has ended. `ready` holds the slots that have something to say."""
        for slot in self._idle:
            if slot in ready:
                slot.poll()  # its keeper has died
        for attempt in list(self.attempts):
            if (attempt.slot in ready or now >= attempt.alarm) and (ending := attempt.poll(now)):
                self.attempts.remove(attempt)
                self._idle.append(attempt.slot)
                if attempt.interrupted:
                    self._outcomes.interrupted(attempt.job, attempt.interrupted, now)
                else:
                    self._outcomes.ended(attempt.job, attempt.step, ending, now)
                self.release_if_finished(claim_key(attempt.job))
        for move in [move for move in self.moves if move.outcome.done()]:
            self.moves.remove(move)
            try:
                self._outcomes.moved(move.job, move.item, move.outcome.result(), now)
            except NotMoved as error:
                self._outcomes.not_moved(move.job, str(error), now)
            self.release_if_finished(claim_key(move.job))

    def release_if_finished(self, key: str) -> None:
        """A file's lease is kept from its first step to its move, so that no other worker starts on it in between."""
        if key in self._claims.held and not self._planner.jobs.any_open(key):
            self._claims.release(key)

    def renew_if_due(self, now: float) -> None:
        seconds = self._claims.seconds
        if 0 < self._renew_at - now <= seconds:
            return
        for key in self._claims.held.keys() - {claim_key(attempt.job) for attempt in self.attempts}:
            self.release_if_finished(key)
        lost = self._claims.renew()
        for attempt in self.attempts:
            if now >= self._deadline or claim_key(attempt.job) in lost:
                attempt.interrupt("its lease was lost", now, signal.SIGKILL)
        # If we hang, the keepers kill the scripts a little before their leases run out.
        self._renew_at, self._deadline = now + seconds / 4, now + seconds * 0.9
        for slot in self._slots:
            slot.extend(self._deadline)

    def close(self) -> None:
        for slot in self._slots:
            slot.close()

    def _new_slot(self) -> Slot:
        ownership = self._planner.jobs.owners.descriptor
        assert ownership is not None
        self._slots.append(Slot(self._stage.config, self._selector, ownership, self._deadline))
        return self._slots[-1]
