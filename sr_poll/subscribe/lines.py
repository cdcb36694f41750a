"""Taking messages ahead from the broker when deliveries lag, so that what is behind them in the queue can pass.

A message goes straight to its deliverer, unless its server's line is in use or holds an earlier one about its path.
Then it is committed to that line and acknowledged, and its plugins see it when its turn comes. So it is with every
message while the deliverer is closed.
"""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import NamedTuple

from sr_poll.identity import whole_url
from sr_poll.runtime.context import Context
from sr_poll.runtime.quota import Quota
from sr_poll.store.history import Event
from sr_poll.store.jobs import Owners
from sr_poll.store.waiting import Kept, Spot, Waiting
from sr_poll.subscribe.deliver import Deliverer
from sr_poll.subscribe.inboxes import Inboxes
from sr_poll.subscribe.pace import FEWEST, Pace, by_line
from sr_poll.subscribe.select import Selector
from sr_poll.subscribe.sharing import Sharing
from sr_poll.subscribe.task import State, Task, rank_for
from sr_poll.wire import dump_message, load_message, without_logins

log = logging.getLogger(__name__)

LAG = 1.5  # seconds that a message may wait, here or in the queue, before others are let past it
LOOK_EVERY = 1.0
LONG_QUEUE = 10  # times `prefetch`: it is read ahead without waiting to see how fast we are
READING_LASTS = 0.2  # after the last large batch from the broker
WINDOWS = 2  # of `prefetch`: what all lines together have in hand, unless they are many
MOST_LINES = 500  # that are served at once


class _Turn(NamedTuple):
    """Of a task that is in hand and in a line."""

    id: int
    rank: int
    since: float


class Lines:
    """One thread uses it. While it is not `in_use`, nothing is asked of it for each message."""

    def __init__(
        self, context: Context, inbox: Inboxes, selector: Selector, deliverer: Deliverer, owners: Owners, pace: Pace
    ) -> None:
        self._context, self._inbox, self._selector, self._deliverer = context, inbox, selector, deliverer
        self._owners, self._pace, self._waiting = owners, pace, Waiting(context.database)
        settings = context.config.settings
        self._window = settings.prefetch
        is_limited = settings.message_rate_max or settings.message_count_max
        self._takes_ahead = context.config.traits.delivers and not is_limited  # messages alone keep their order
        self._quota = Quota(replace(settings, message_count_max=0))  # for what came while the deliverer was closed
        self._sharing = Sharing(context, owners)
        self._arrivals: dict[Task, Kept] = {}  # for a line, and not committed yet
        self._arriving: set[str] = set()  # their paths
        self._is_wide_arriving = False
        self._turns: dict[Task, _Turn] = {}
        self._recalled: dict[int, Task] = {}  # their plugins have seen them
        self._lagging: set[str] = set()
        self._marked: dict[str, float] = {}  # lines that count as lagging until then, even with nothing in them
        self._look_at, self._concluded, self._was_full = 0.0, 0, False
        self._reading_until = self._asked_at = 0.0
        self.in_use = deliverer.is_closed or self._waiting.since() is not None

    @property
    def has_work(self) -> bool:
        return bool(self._arrivals or (self.in_use and not self._deliverer.is_closed and self._waiting.heads(1)))

    def holds(self, task: Task) -> bool:
        """Whether a message that has just come is for a line. If so, it is ours from now on."""
        try:
            spot, version, url, is_wanted = self._glance(task)
        except Exception:  # the selector will say why
            return False
        is_behind = self._is_wide_arriving or spot.path in self._arriving or (spot.other and self._arrivals)
        is_held_up = self._deliverer.is_closed or spot.line in self._lagging
        if not (is_wanted and (is_held_up or is_behind or self._waiting.touches(spot))):
            return False
        self._arrivals[task] = _kept(task, spot, version, url)
        self._arriving.add(spot.path)
        self._is_wide_arriving |= spot.other is not None
        return True

    def commit(self, tasks: Collection[Task]) -> None:
        """Those of the open `tasks` that are not durable go first: after a crash they would come behind later ones."""
        if self._arrivals and self._sharing.has_room():
            self._keep(tasks, self._arrivals)
            if 4 * len(self._arrivals) >= self._window:
                self._reading_until = time.monotonic() + READING_LASTS
            self._arrivals, self._arriving, self._is_wide_arriving = {}, set(), False

    def take_in(self, tasks: Collection[Task]) -> None:
        """Give each of the open tasks a place that it can go back to."""
        if self._direct(tasks):
            self._keep(tasks, {})

    def take(self) -> list[Task]:
        """Those whose turn has come. One that is WAITING has been selected before."""
        if self._deliverer.is_closed:
            return []
        heads, in_hand, now = self._waiting.heads(MOST_LINES), by_line(self._turns), time.monotonic()
        # Reading a long queue comes first, as what is urgent may be at its end.
        share = 0 if now < self._reading_until else WINDOWS * self._window // max(1, len({*heads, *in_hand}))
        share = min(self._window, max(2 * FEWEST, share))
        self._marked = {line: until for line, until in self._marked.items() if until > now}
        self._lagging = {*heads, *self._marked, *(line for line, tasks in in_hand.items() if len(tasks) >= share)}
        ahead = {line: [task for task in in_hand[line] if self._turns[task].rank <= heads[line]] for line in heads}
        if not (rooms := self._pace.rooms(ahead, share)):
            return []
        with self._context.database.transaction():
            taken = [self._take(line, heads[line], room) for line, room in rooms.items()]
        return [self._task(id, kept, now) for of_a_line in taken for id, kept in of_a_line.items()]

    def look_around(self, tasks: Collection[Task], concluded: int, may_recall: Callable[[Task], bool]) -> None:
        """Several times a second, with the open tasks and the number that have ended so far."""
        is_queue_long = time.monotonic() >= self._look_at and self._look_further(concluded)
        is_queue_long = is_queue_long or (self._takes_ahead and self._is_flooded())
        direct, late_from = self._direct(tasks), time.time() - LAG
        late = direct if is_queue_long else [task for task in direct if task.received < late_from]
        if late and self._takes_ahead and self._sharing.has_room():
            is_held_up = is_queue_long or 2 * len(late) >= self._window
            not_begun = () if is_held_up else self._deliverer.not_begun()
            if is_held_up or len(late := [task for task in late if task in not_begun]) > FEWEST:
                self._keep(tasks, {})
                self._marked |= dict.fromkeys((task.line for task in late), time.monotonic() + LAG)
                self._lagging.update(self._marked)
        if self._turns:
            self._recall(may_recall)
        was_in_use = self.in_use
        is_needed = self._deliverer.is_closed or self._marked or self._arrivals
        self.in_use = bool(is_needed) or self._waiting.since() is not None
        if was_in_use and not self.in_use:
            self._recalled.clear()

    def is_recalled(self, task: Task) -> bool:
        return isinstance(task.error, CancelledError) and task in self._turns

    def record(self, ended: Sequence[Task], recalled: Sequence[Task]) -> None:
        """In the transaction that commits what became of them."""
        self._waiting.remove([self._turns[task].id for task in ended if task in self._turns])
        self._waiting.release([self._turns[task].id for task in recalled])

    def forget(self, ended: Sequence[Task], recalled: Sequence[Task]) -> None:
        """Once that is committed."""
        self._recalled.update((self._turns[task].id, task) for task in recalled)
        while len(self._recalled) > 2 * WINDOWS * self._window:
            del self._recalled[next(iter(self._recalled))]
        for task in ended:
            self._turns.pop(task, None)

    def _take(self, line: str, rank: int, most: int) -> dict[int, Kept]:
        taken = self._waiting.take(line, rank, self._quota.room(most), self._owners.me())
        self._quota.spend(len(taken))
        return taken

    def _look_further(self, concluded: int) -> bool:
        """Whether the queue holds more than we get through in a moment."""
        done, self._concluded, self._look_at = concluded - self._concluded, concluded, time.monotonic() + LOOK_EVERY
        if self.in_use:
            with self._context.database.transaction():
                for owner in self._waiting.owners() - self._owners.living():
                    self._waiting.recover(owner)
            self._sharing.look_around(concluded)
        if self._context.control.once or 2 * done < self._window:  # if it is slower, its tasks are late
            self._was_full = False
            return False
        was_full, self._was_full = self._was_full, 2 * self._inbox.in_hand()[0] >= self._window
        backlog = self._backlog()
        return was_full and self._was_full if backlog is None else backlog > 2 * LAG * done / LOOK_EVERY

    def _is_flooded(self) -> bool:
        """Between two looks: whether a window that has just filled is the start of a very long queue."""
        if self.in_use or self._context.control.once or time.monotonic() < self._asked_at + LOOK_EVERY:
            return False
        return 2 * self._inbox.in_hand()[0] >= self._window and (self._backlog() or 0) > LONG_QUEUE * self._window

    def _backlog(self) -> int | None:
        self._asked_at = time.monotonic()
        return self._inbox.backlog()

    def _keep(self, tasks: Collection[Task], arrivals: dict[Task, Kept]) -> None:
        """Invariant 3: they are acknowledged only once they are committed."""
        direct, now = {task: _kept(task, *self._glance(task)[:3]) for task in self._direct(tasks)}, time.time()
        with self._context.database.transaction():
            ids = self._waiting.add_in_hand(list(direct.values()), self._owners.me())
            self._waiting.add(list(arrivals.values()))
            self._context.history.add([_queued(kept, now) for kept in (*direct.values(), *arrivals.values())])
        for id, (task, kept) in zip(ids, direct.items(), strict=True):
            task.line = kept.spot.line
            self._turns[task] = _Turn(id, kept.spot.rank, time.monotonic() - (now - task.received))
        if not self.in_use:
            log.info("%s: deliveries lag, so messages are taken ahead from the queue", self._context.config.label)
        self.in_use = True
        self._inbox.acknowledge([*direct, *arrivals])

    def _recall(self, may_recall: Callable[[Task], bool]) -> None:
        """What has waited long with the deliverer goes back to its line, where others can pass it."""
        not_begun, late_from = self._deliverer.not_begun(), time.monotonic() - LAG
        for line, tasks in by_line(self._turns).items():
            idle = sorted((task for task in tasks if task in not_begun), key=lambda task: self._turns[task].rank)
            surplus = idle[self._pace.spare(line, len(tasks) - len(idle)) :]
            self._deliverer.recall(
                [task for task in surplus if self._turns[task].since < late_from and may_recall(task)]
            )

    def _direct(self, tasks: Collection[Task]) -> list[Task]:
        """Those that only the broker would bring again."""
        return [task for task in tasks if task.placement.target and not (task.job or task in self._turns)]

    def _task(self, id: int, kept: Kept, now: float) -> Task:
        task = self._recalled.pop(id, None)
        if task and task.received == kept.received:  # else another instance has ended it, and its id is used again
            task.state, task.error, task.outage, task.began = State.WAITING, None, None, None
        else:
            task = Task(load_message(kept.message), kept.received, again=kept.again, line=kept.spot.line)
        self._turns[task] = _Turn(id, kept.spot.rank, now)
        return task

    def _glance(self, task: Task) -> tuple[Spot, str, str, bool]:
        """Its spot, its version, its URL, and whether the rules want it."""
        file, version, paths = self._selector.glance(task)
        url = whole_url(file)
        spot = Spot(self._deliverer.line_of(file), rank_for(file, task.received), *(paths or [url]))
        return spot, version, url, bool(paths)


def _kept(task: Task, spot: Spot, version: str, url: str) -> Kept:
    return Kept(spot, task.received, task.again, version, url, dump_message(without_logins(task.message)))


def _queued(kept: Kept, now: float) -> Event:
    text = f"taken ahead from the broker, to wait in the line for {kept.spot.line}"
    return Event(now, "queued", kept.version, kept.url, text=text)
