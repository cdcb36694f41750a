"""How many tasks a line may give its deliverer: enough to keep the server busy, and so few that any other can pass."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from sr_poll.subscribe.deliver import Deliverer
from sr_poll.subscribe.task import Task

FEWEST = 4
MOST_BYTES = 16 << 20  # of the messages that one line has in hand


def by_line(tasks: Iterable[Task]) -> defaultdict[str, list[Task]]:
    found = defaultdict(list)
    for task in tasks:
        found[task.line].append(task)
    return found


class Pace:
    def __init__(self, deliverer: Deliverer) -> None:
        self._deliverer = deliverer
        self._ended, self._ended_before, self._second = Counter[str](), Counter[str](), 0

    def note_ended(self, tasks: Iterable[Task]) -> None:
        self._turn()
        self._ended.update(task.line for task in tasks if task.line)

    def spare(self, line: str, begun: int) -> int:
        """How many may wait with the deliverer: a second's worth, and more for a server that takes many at once."""
        self._turn()
        return max(FEWEST, self._ended[line], self._ended_before[line], begun // 2)

    def rooms(self, in_hand: Mapping[str, Collection[Task]], most: int) -> dict[str, int]:
        """How many may join those of each line, for the lines that have room."""
        not_begun, rooms = self._deliverer.not_begun() if in_hand else (), {}
        for line, tasks in in_hand.items():
            if sum(len(task.message.body) for task in tasks) >= MOST_BYTES:
                continue
            idle = sum(task in not_begun for task in tasks)
            if (room := min(most - len(tasks), self.spare(line, len(tasks) - idle) - idle)) > 0:
                rooms[line] = room
        return rooms

    def _turn(self) -> None:
        if (second := int(time.monotonic())) != self._second:
            self._ended_before = self._ended if second == self._second + 1 else Counter()
            self._ended, self._second = Counter(), second
