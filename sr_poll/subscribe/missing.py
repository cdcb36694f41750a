"""A server that keeps saying that files are missing is asked for them slowly, and faster again as they turn up."""

import time
from dataclasses import dataclass, field

from sr_poll.store.jobs import Job, Jobs

BURST = 100
A_SECOND = 5.0
FOR_EACH_FOUND = 4  # more tries


@dataclass
class _Allowance:
    tries: float = BURST
    at: float = field(default_factory=time.monotonic)
    takes_newest: bool = True
    after: int = 0  # the job that was last tried in turn


class MissingFiles:
    """Every other try is for the newest, which a mirror may just have been late with. The rest go in turn."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._lines: dict[str, _Allowance] = {}

    def take(self, now: float, most: int, line: str) -> list[Job]:
        allowance, taken, clock = self._lines.setdefault(line, _Allowance()), list[Job](), time.monotonic()
        allowance.tries, allowance.at = min(BURST, allowance.tries + (clock - allowance.at) * A_SECOND), clock
        while len(taken) < most and allowance.tries >= 1:
            if not (job := self._jobs.take_missing(now, line, None if allowance.takes_newest else allowance.after)):
                break
            if not allowance.takes_newest:
                allowance.after = job.id
            allowance.tries, allowance.takes_newest = allowance.tries - 1, not allowance.takes_newest
            taken.append(job)
        return taken

    def note_found(self, line: str) -> None:
        if allowance := self._lines.get(line):
            allowance.tries += FOR_EACH_FOUND
