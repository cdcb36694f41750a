"""Spares a batch of fresh files a question each, where the listing shows only minutes.

A rewrite at the same size can hide within its minute. The exact times of a few files show what the server's clock has
reached at least. So one answer about each of the others, and not two, tells whether it has held still since.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from sr_poll.model import MINUTE, SECOND, Entry
from sr_poll.poll import change
from sr_poll.poll.clock import Clock
from sr_poll.poll.questions import Questions, Subject

FEWEST = 5
COARSE = 1 << 30  # from here, a rounded size hides a fast writer


class Voucher(NamedTuple):
    lead: float  # the server's clock is at least this far ahead of the monotonic one


def may_grow_unseen(entry: Entry) -> bool:
    return entry.precision not in (SECOND, MINUTE) or (not entry.size_exact and (entry.size or COARSE) >= COARSE)


def vouch_for(batch: Sequence[Subject], questions: Questions, settle: float, clock: Clock) -> Voucher | None:
    """Of files that are listed at one minute, in the order of their names. None if each must be asked about."""
    spare, listed_at, ours = math.floor(settle) - SECOND, clock.now(), clock.now() - clock.steady()
    count, lead = max(FEWEST, math.isqrt(len(batch))), -math.inf
    while count < len(batch) and spare >= 0:
        sample = [batch[(len(batch) - 1) * number // (count - 1)] for number in range(count)]
        questions.ask(sample)
        answers = [(entry, questions.reply(entry.name).agreed) for entry, _ in sample]
        shifts = {answer and change.zone_shift(entry, answer) for entry, answer in answers}
        if len(shifts) > 1 or shifts.pop() is None:
            return None
        times = [answer.mtime for _, answer in answers if answer and answer.mtime]
        lead = max(lead, max(times) - clock.steady())
        reached = lead + clock.steady() + spare  # files up to this time will prove older
        has_caught_up = reached >= math.floor(listed_at) and lead <= ours + SECOND
        if has_caught_up or reached >= times[0] // MINUTE * MINUTE + MINUTE - SECOND or _has_the_last(times, spare):
            return Voucher(lead)
        count = 2 * count - 1  # which takes in those that were asked about
    return None


def _has_the_last(times: Sequence[float], spare: float) -> bool:
    """Whether the batch looks written in the order of its names, or all at once."""
    in_order = all(time >= latest - spare for time, latest in zip(times, accumulate(times, max), strict=True))
    last = max(times)
    return in_order or sum(time >= last - spare for time in times) > len(times) * 3 / 4
