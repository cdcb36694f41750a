"""The loop of whatever consumes messages: receive, select, order, deliver, commit, acknowledge.

A message is acknowledged only when its task is carried out, or a durable retry exists. One thread at a time decides,
and calls the plugins. What carrying out means is its deliverer's business.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from sr_poll.broker.base import Broker, Delivery
from sr_poll.errors import Postponed, StateError
from sr_poll.hooks import HookFile
from sr_poll.hooks.deadlines import has_own_plugins
from sr_poll.model import MINUTE, MISSING
from sr_poll.runtime.announcer import LOGGED_BY_NAME
from sr_poll.runtime.context import Context
from sr_poll.runtime.quota import Quota
from sr_poll.runtime.relay import queue_ready_made
from sr_poll.runtime.stalls import Stall, Stillness
from sr_poll.store.fact_names import STANDBY, Fact, in_hand
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Arrival
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.additions import Additions
from sr_poll.subscribe.deliver import Deliverer, TargetLocked, attempt
from sr_poll.subscribe.expect import note_stored
from sr_poll.subscribe.inboxes import Inboxes
from sr_poll.subscribe.lines import Lines
from sr_poll.subscribe.order import PathOrder
from sr_poll.subscribe.pace import Pace, by_line
from sr_poll.subscribe.repeats import REPEAT, Repeats
from sr_poll.subscribe.reporter import Reporter
from sr_poll.subscribe.retries import Retries
from sr_poll.subscribe.select import BEFORE_RULES, ON_MESSAGE, Selector
from sr_poll.subscribe.stand_ins import StandIns
from sr_poll.subscribe.task import State, Task

log = logging.getLogger(__name__)

AFTER_WORK = "after_work"
TICK = 0.2
IDLE_TICK = 1.0  # as a sender has a pipeline for each of its customers
IDLE_AFTER = 10  # ticks with nothing to do
LONGEST_ROUND = 0.25
RETRIES_OF_A_LINE, RETRIES_AT_ONCE = 100, 1000
RELOAD_GRACE = 1.0  # for what is under way. A large download that is broken off resumes
STARTED_TOGETHER = 50  # and selected together, which takes a third less time than one by one
PARK_AFTER = 10 * MINUTE  # well within RabbitMQ's consumer_timeout
FIRST_CONNECTION = 5.0  # the longest that a start waits for it
CONNECTION_TRIES = 12  # for `once`; most fail at once, within the link's wait

Event = tuple[Broker, Delivery] | list[Task]  # a message has come, or a deliverer hands tasks back


class Pipeline:
    def __init__(
        self, context: Context, events: SimpleQueue[Event], deliverers: Sequence[Deliverer], reporter: Reporter
    ) -> None:
        """The first deliverer takes the messages, and any others the follow-ups. `events.put` is their `Done`."""
        config, control = context.config, context.control
        self._context, self._control, self._settings = context, control, config.settings
        self._events, self._reporter = events, reporter
        self._deliverers, self._step = {each.step: each for each in deliverers}, deliverers[0].step
        inbox = Inboxes(config, context.credentials, context.health, control.instance, lambda *came: events.put(came))
        self._jobs = context.resources.enter_context(closing(Jobs(context.database)))
        self._inbox = context.resources.enter_context(closing(inbox))
        self._receipts, self._repeats = Receipts(context.database), Repeats(context.database)
        self._pace = Pace(deliverers[0])
        self._retries = Retries(config, self._jobs, context.health, self._step, deliverers[0].line_of)
        self._selector, self._order = Selector(config, context.hooks), PathOrder()
        self._lines = Lines(context, inbox, self._selector, deliverers[0], self._jobs.owners, self._pace)
        self._is_in_order = config.traits.passes_on  # all tasks, so none need wait for another about its path
        self._open: dict[Task, None] = {}  # all that are in hand, in the order in which they came
        self._unselected = deque[Task]()
        may_ask_plugins = has_own_plugins(config) or any(map(context.hooks.has, (BEFORE_RULES, ON_MESSAGE)))
        self._batch = context.hooks.batch(BEFORE_RULES, ON_MESSAGE) if may_ask_plugins else STARTED_TOGETHER
        self._batch_after_work = context.hooks.batch(AFTER_WORK)
        self.additions = Additions(context.database, self._retries)
        self._selecting: set[Task] = set()  # several, only if a plugin takes long over one
        self._behind_selecting: list[Task] = []  # they are about the same paths as those
        self._ready: list[Task] = []  # WAITING for nothing: all earlier tasks about the same target are finished
        self._busy: list[Task] = []  # WAITING for another process
        self._quota, self._beyond_quota = Quota(config.settings), deque[tuple[Broker, Delivery]]()
        self._handed_back = deque[Task]()
        self._screened: list[Task] = []
        self._ended: list[Task] = []
        self._sent_back: set[Task] = set()  # they wait behind one that has gone back to its line, and must follow it
        self._tick_at, self._idle_ticks = 0.0, 0
        self._retries_until = time.time() if control.once else None  # `once` tries each job once
        self.delivered = self._failures = self._concluded = 0
        self._moves = 0  # messages received and tasks ended
        self._locked_out: set[Task] = set()  # those that have been busy, and have not ended
        self._all_still, self._locked_still = Stillness(), Stillness()
        self._facts = Facts(context.database)
        self._stand_ins = StandIns(config.settings.plugin_wait if has_own_plugins(config) else 0)
        context.resources.callback(self._stand_ins.close)
        control.listen(lambda: events.put([]))

    def connect(self) -> None:
        """Before it is said to be up, or it would miss what is announced next. A silent broker is left to `run`."""
        deadline = time.monotonic() + min(FIRST_CONNECTION, self._settings.stall_after / 2)
        with self._context.surviving():
            while not (self._inbox.has_tried or self._control.stopping.is_set()) and time.monotonic() < deadline:
                self._inbox.keep_connected(patience=TICK)

    def run(self, housekeeping: Callable[[], None]) -> bool:
        """Until it is stopped, or `once` has nothing left to do. False if `once` failed in any of that."""
        control, inbox = self._control, self._inbox
        self._context.watchdog.watch("the worker", self._progress)
        self._context.watchdog.checks += [self._check_work, self._check_locked]
        self._check_work()  # or what an earlier run had in hand would still be counted
        if control.once:
            self._jobs.recover(time.time())
            self._jobs.hasten(0)
        self._stand_ins.start(lambda: self._attend(housekeeping))
        while not control.stopping.is_set():
            self._attend(housekeeping)
            if self._quota.is_spent and not self._open:
                log.info("%s: message_count_max is reached", self._context.config.label)
                control.completed = True
                break
            if control.once and inbox.failures > CONNECTION_TRIES:
                self._failures += 1
                break
            # In this order: a delivery that comes meanwhile is either still in the queue or among the events.
            if control.once and self._is_idle() and inbox.is_drained() and self._events.empty():
                break
        self._wind_down()
        with suppress(StateError):
            self._retries.finish()
        return not (control.once and (self._failures or inbox.may_have_missed))

    def _attend(self, housekeeping: Callable[[], None]) -> None:
        with self._context.surviving():
            if self._control.stopping.is_set():
                return self._round(stopping=True)
            if time.monotonic() >= self._tick_at:
                self._tick()
                housekeeping()
            elif self._control.once and not self._open:
                self._take_retries()
            self._round()
        return None

    def _progress(self) -> object:
        return self._moves, self._deliverers[self._step].progress(list(self._open))

    def _check_work(self) -> Stall | None:
        """On the watchdog's thread, so that what waits is counted while ours is stuck too."""
        with suppress(StateError):
            self._facts.set(in_hand(self._control.number), self._inbox.in_hand())
            self._facts.set(Fact.ROLE, STANDBY if self._inbox.is_standby else None)
        is_looping = time.monotonic() - self._tick_at < 1  # if not, whether it is stuck is told from its stack
        progress = self._progress() if self._open and is_looping else object()
        return self._all_still.stall(progress, self._settings.stall_after, "files wait, and none of them moves")

    def _check_locked(self) -> Stall | None:
        """One file can wait for another process while all others move."""
        task = min(list(self._locked_out), key=lambda task: task.received, default=None)
        progress = (task, self._deliverers[self._step].progress([task])) if task else object()
        text = f"{task and task.placement.target} is locked by another process, which does not get on with it"
        return self._locked_still.stall(progress, self._settings.stall_after, text)

    def _is_idle(self) -> bool:
        due = 0 if self._open else None if self._deliverers[self._step].is_closed else self._jobs.next_due()
        has_work = self._open or self._beyond_quota or self._lines.has_work
        return not has_work and (due is None or due > (self._retries_until or 0))

    def _wind_down(self) -> None:
        """What has not begun goes back to the broker, or stays a job. What has gets `timeout` to end."""
        self._finish_open_tasks(RELOAD_GRACE if self._control.is_reloading else self._settings.timeout)
        for deliverer in self._deliverers.values():
            deliverer.close()
        self._finish_open_tasks(5)

    def _finish_open_tasks(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._open and time.monotonic() < deadline:
            with self._context.surviving():
                self._try_the_busy_again()
                self._round(stopping=True)

    def _tick(self) -> None:
        self._tick_at = time.monotonic() + TICK
        self._try_the_busy_again()
        # With no task to attend to, waiting for the connection is as good as any other wait.
        self._inbox.keep_connected(patience=TICK / 10 if self._open else TICK)
        self._retries.look_around(time.time(), probe=not self._control.once)
        self._take_retries()
        self._lines.look_around(self._open, self._concluded, self._order.is_alone)
        for task in self._open:
            if task.began and task.tag is not None and time.monotonic() - task.began > PARK_AFTER:
                self._park(task)
        with self._stand_ins:
            heartbeat_in = self._context.heartbeat()
        is_busy = self._open or self._beyond_quota or self._lines.in_use or self._jobs.next_due() is not None
        self._idle_ticks = 0 if is_busy or not self._inbox.is_connected else self._idle_ticks + 1
        if self._idle_ticks > IDLE_AFTER:  # a wait longer than `stall_after` would pass for a stall
            self._tick_at = time.monotonic() + max(TICK, min(IDLE_TICK, heartbeat_in, self._settings.stall_after))

    def _round(self, stopping: bool = False) -> None:
        self._stand_ins.give_way()
        self._select(())
        self._move_on(stopping)
        wait = TICK if stopping else max(0.0, self._tick_at - time.monotonic())
        if self._handed_back or self._ended or (self._control.once and not self._open):
            wait = min(wait, 0.01)
        with suppress(Empty):
            self._handle(self._events.get(timeout=wait))
            deadline = time.monotonic() + LONGEST_ROUND
            while time.monotonic() < deadline:
                self._handle(self._events.get_nowait())
        while self._beyond_quota and self._quota.room(1) and not stopping:
            self._quota.spend(self._receive(*self._beyond_quota.popleft()))
        self._select(())
        self._move_on(stopping)
        if self._handed_back or self._screened:
            self._finish()
        if self._ended:
            self._conclude()
        if self._lines.in_use and not self._control.stopping.is_set():
            self._lines.commit(self._open)
            self._select(self._lines.take())

    def _move_on(self, stopping: bool) -> None:
        self._start_the_ready()
        for deliverer in self._deliverers.values():
            deliverer.tick(stopping)

    def _handle(self, event: Event) -> None:
        if self._idle_ticks:
            self._tick_at, self._idle_ticks = min(self._tick_at, time.monotonic() + TICK), 0
        if isinstance(event, list):
            self._handed_back += event
        elif self._quota.is_limited:
            self._beyond_quota.append(event)
        elif not self._control.stopping.is_set():
            self._receive(*event)
            if len(self._ready) >= STARTED_TOGETHER:
                self._start_the_ready()

    # A task's way, in order.

    def _receive(self, broker: Broker, delivery: Delivery) -> bool:
        """Whether its file is wanted."""
        if task := self._inbox.receive(broker, delivery):
            is_held = False
            try:
                if delivery.keeps_coming_back:
                    self._park(task)
                elif self._lines.in_use:
                    is_held = self._lines.holds(task)
            finally:
                if not is_held:
                    self._select((task,), may_wait=not self._quota.is_limited)
        return task is not None and task.state is not State.IGNORED

    def _take_retries(self) -> None:
        if self._deliverers[self._step].is_closed:
            return
        now = self._retries_until or time.time()
        due = self._retries.due(now, self._room_for_retries, paced=not self._control.once)
        for task in due:
            if self._step_of(task) != self._step:
                self._open[task] = None
                self._ready.append(task)
        self._select([task for task in due if self._step_of(task) == self._step])

    def _room_for_retries(self, lines: Sequence[str]) -> dict[str, int]:
        in_hand = by_line(task for task in self._open if task.job)
        most = max(1, min(RETRIES_OF_A_LINE, RETRIES_AT_ONCE // len(lines)))
        return self._pace.rooms({line: in_hand[line] for line in lines}, most)

    def _select(self, tasks: Sequence[Task], may_wait: bool = False) -> None:
        """They wait in `_unselected`, where a stand-in finds them. With `may_wait`, for the rest of a batch too."""
        for task in tasks:
            self._open[task] = None
            self._moves += 1
        self._unselected += tasks
        while len(self._unselected) >= (self._batch if may_wait else 1):
            batch: list[Task] = []
            while self._unselected and len(batch) < self._batch:
                task = self._unselected.popleft()
                if self._selecting and self._selector.overlaps(task, [*self._selecting, *self._behind_selecting]):
                    self._behind_selecting.append(task)
                else:
                    batch.append(task)
            self._select_together(batch)

    def _select_together(self, tasks: Sequence[Task]) -> None:
        if fresh := [task for task in tasks if task.state is State.RECEIVED]:
            self._selecting.update(fresh)
            with attempt(*fresh):
                with self._stand_ins:
                    added = self._selector.select(fresh)
                if added:  # before any of the batch is acknowledged
                    self.additions.add_beside(added)
            self._selecting.difference_update(fresh)
            if self._behind_selecting:
                self._unselected.extendleft(reversed(self._behind_selecting))
                self._behind_selecting = []
        for task in tasks:
            if task.state is not State.WAITING:
                self._ended.append(task)
            elif self._is_in_order or self._order.join(task, task.original and ascii(task.original.thing)):
                self._ready.append(task)

    def _start_the_ready(self) -> None:
        """They share one question to the state. If that fails, they wait for the next round."""
        repeats = self._repeats.among(task for task in self._ready if self._step_of(task) == self._step)
        ready, self._ready = self._ready, []
        for task in ready:
            task.is_a_repeat = task in repeats
            self._deliver(task)

    def _deliver(self, task: Task) -> None:
        started = False
        with attempt(task):
            if self._control.stopping.is_set() or task in self._sent_back:
                raise CancelledError
            is_for_followers = task.announcement.replay == MISSING and self._context.config.relays
            if task.is_a_repeat and not is_for_followers:
                task.end(State.SKIPPED, REPEAT)
            elif not is_for_followers and self._is_duplicate(task):
                task.end(State.SKIPPED, "dropped as a duplicate")
            else:
                deliverer = self._deliverers[self._step_of(task)]
                task.state, started = State.DELIVERING, True
                try:
                    return deliverer.start(task)
                except TargetLocked:
                    task.state = State.WAITING
                    self._locked_out.add(task)
                    return self._busy.append(task)
        return (self._handed_back if started else self._ended).append(task)

    def _finish(self) -> None:
        while self._handed_back:
            batch = self._next_to_screen()
            with self._stand_ins:
                self._screen(batch)
            self._screened += batch
        handed_back, self._screened = self._screened, []
        for step, deliverer in self._deliverers.items():
            if tasks := [task for task in handed_back if self._step_of(task) == step]:
                try:
                    deliverer.finish(tasks)
                    assert all(task.state is not State.DELIVERING for task in tasks), "a task was left unfinished"
                except Exception as error:
                    for task in tasks:
                        task.fail(task.error or error, task.outage)
        self._ended += handed_back

    def _next_to_screen(self) -> list[Task]:
        if self._batch_after_work == 1:
            return [self._handed_back.popleft()]
        by_product: dict[object, Task] = {}
        while self._handed_back and len(by_product) < self._batch_after_work:
            task = self._handed_back[0]
            if by_product.setdefault(self._deliverers[self._step_of(task)].product_of(task), task) is not task:
                break
            self._handed_back.popleft()
        return list(by_product.values())

    def _screen(self, tasks: Sequence[Task]) -> None:
        files: dict[Task, HookFile] = {}
        for task in tasks:
            with attempt(task):
                if file := self._deliverers[self._step_of(task)].screen(task):
                    file.origin, file.is_retry, files[task] = task.announcement, task.is_retry, file
        if files and self._context.hooks.has(AFTER_WORK):
            with attempt(*files):
                self._context.hooks.filter(AFTER_WORK, list(files.values()))
        for task, file in files.items():
            if error := task.error or (file.refusal if file.has_failed else None):
                task.fail(error)
                continue
            if self._context.config.relays:
                task.reposts = [*task.reposts, *(each.announcement for each in (file, *file.added) if not each.refusal)]
            with attempt(task):
                self._deliverers[self._step_of(task)].after_work(task, file)

    def _conclude(self) -> None:
        """Commit what became of each task, and only then acknowledge. If the commit fails, they wait for the next."""
        stopping = self._control.stopping.is_set()
        # What a stop cut short is left unacknowledged, and so goes to another worker.
        kept = [task for task in self._ended if not (stopping and task.state is State.FAILED)]
        if any(isinstance(task.error, CancelledError) for task in kept):
            self._lines.take_in(self._open)
        if recalled := [task for task in kept if task.error and self._lines.is_recalled(task)]:
            kept = [task for task in kept if not self._lines.is_recalled(task)]
        messages = [task for task in kept if self._step_of(task) == self._step]
        delivered = [task for task in messages if task.state is State.DELIVERED]
        with self._context.database.transaction():
            self._deliverers[self._step].commit(messages, time.time())
            self._commit(kept, messages, delivered)
            if self._lines.in_use:
                self._lines.record(kept, recalled)
        self._inbox.acknowledge(kept)
        ended, self._ended = self._ended, []
        if self._lines.in_use:
            self._lines.forget(ended, recalled)
        self._moves += len(ended)
        self._concluded += len(kept)
        self._pace.note_ended(kept)
        self._locked_out.difference_update(ended if self._locked_out else ())
        self._failures += sum(not isinstance(task.error, Postponed | None) for task in kept)
        self._failures += sum(task.outage is not None for task in recalled)
        self._tell(messages, delivered)
        self._sent_back.update(each for task in recalled for each in self._order.beside(task) if not each.job)
        self._sent_back.difference_update(ended if self._sent_back else ())
        for task in ended:
            del self._open[task]
            self._ready += self._order.leave(task)
        if self._settings.report_back:
            with self._stand_ins:
                self._reporter.add_ended(messages)
            self._reporter.send()
        if any(task.job is not None for task in ended) and not stopping:
            self._take_retries()

    def _commit(self, tasks: Sequence[Task], messages: Sequence[Task], delivered: Sequence[Task]) -> None:
        database, now = self._context.database, time.time()
        done = [task for task in messages if task.state not in (State.FAILED, State.IGNORED)]
        told = [task for task in tasks if task.version and task.state is not State.FAILED]
        for task in done:
            task.reposts = [each if each.version else each._replace(version=task.version) for each in task.reposts]
        obeyed = (task for task in done if task.state in (State.DELIVERED, State.APPLIED) or task.reposts)
        relayed = [task for task in done if task.state is State.PASSED_ON and task.reposts]
        arrivals = [_arrival(task, self._repeats.is_replayed(task), now) for task in (*delivered, *relayed)]
        versions = [task.original.remembered(now) for task in obeyed if task.original]
        with database.transaction():
            self._context.history.add([task.event(self._deliverers[self._step_of(task)].event, now) for task in told])
            for task in tasks:
                (self._retries.failed if task.state is State.FAILED else self._retries.succeeded)(task, now)
            self._retries.supersede(delivered, now)
            self._repeats.add((task for task in done if task.state in (State.DELIVERED, State.APPLIED)), now)
            self._receipts.remember_versions(versions)
            queue_ready_made(database, (repost for task in done for repost in task.reposts), now)
            self._context.health.arrived(arrivals)
            if self._context.config.expectations:
                note_stored(database, done, now)

    def _tell(self, messages: Sequence[Task], delivered: Sequence[Task]) -> None:
        label, verb = self._context.config.label, f"{self._step}ed"
        self.delivered += sum(bool(task.reposts) for task in messages) if self._is_in_order else len(delivered)
        if len(delivered) > LOGGED_BY_NAME and not log.isEnabledFor(logging.DEBUG):
            log.info("%s: %s %d files, up to %s", label, verb, len(delivered), _shown(delivered[-1]))
        else:
            for task in delivered:
                log.info("%s: %s %s", label, verb, _shown(task))
        if any(task.reposts for task in messages):
            self._context.wake_announcer()

    def _park(self, task: Task) -> None:
        self._retries.park(task, time.time())
        self._inbox.acknowledge([task])

    def _try_the_busy_again(self) -> None:
        self._ready += self._busy
        self._busy = []

    def _is_duplicate(self, task: Task) -> bool:
        original = None if task.is_anew else task.original
        return bool(original and self._receipts.is_duplicate(original.thing, original.version, time.time()))

    def _step_of(self, task: Task) -> str:
        return task.job.step if task.job else self._step


def _arrival(task: Task, is_replayed: bool, now: float) -> Arrival:
    file = task.announcement
    size, delay = task.result.size if task.result.path else file.size, now - file.published if file.published else None
    return Arrival(_shown(task), size, delay, kind="repeat" if is_replayed else "new")


def _shown(task: Task) -> str:
    return task.result.path or task.announcement.url
