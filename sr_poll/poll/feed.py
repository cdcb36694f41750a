"""sr_poll: each feed a routine, with passes at their times and the announcer beside them."""

import logging
import math
import time
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.schedule import next_on_schedule
from sr_poll.config.urls import split_url
from sr_poll.errors import Error, StateError
from sr_poll.model import DAY, MINUTE
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.clock import Clock
from sr_poll.poll.drop_box import with_markers
from sr_poll.poll.failover import Failover
from sr_poll.poll.posts import Posts
from sr_poll.poll.result import PassResult
from sr_poll.poll.scan import Lister, Scan
from sr_poll.poll.walk import TICK
from sr_poll.poll.whole_listing import WholeListing
from sr_poll.remote.lending import host_of
from sr_poll.remote.pool import Pool
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.runtime.deletions import HELD_DELETIONS, tell_of_held
from sr_poll.runtime.expect import Expectations
from sr_poll.runtime.routines import Routine, Steps
from sr_poll.runtime.shared import Shared
from sr_poll.runtime.stalls import OPAQUE_TIMES, Stall, Stillness
from sr_poll.store.fact_names import STANDBY, Fact
from sr_poll.store.facts import Facts
from sr_poll.store.record import Known, Record

log = logging.getLogger(__name__)

SHORTEST_SLEEP = 0.1
LONGEST_WAIT = 5.0  # between looks at the wall clock
EXPECT_EVERY = 2.0  # during a pass
PROBLEMS_SHOWN = 3
STATEMENTS = 24  # enough for the busy loops, and little for hundreds of feeds to keep
UNREACHABLE = backoff.Backoff(1, 8)
STOP_GRACE = 3.0


class Feed:
    def __init__(
        self, config: Config, pool: Pool, credentials: Credentials, control: Control, shared: Shared, routine: Routine
    ) -> None:
        """Opens the state and loads the plugins, or raises."""
        self._context = context = Context(config, control, credentials, statements=STATEMENTS, shared=shared)
        self._routine, context.on_wake = routine, routine.wake
        routine.is_in_plugin = context.hooks.is_in_a_call
        with ExitStack() as unless_started:
            unless_started.enter_context(context)
            self._set_up(context, pool)
            context.start()
            unless_started.pop_all()

    def _set_up(self, context: Context, pool: Pool) -> None:
        config, database, credentials, hooks = context.config, context.database, context.credentials, context.hooks
        self._config, self._control, self._health, settings = config, context.control, context.health, config.settings
        self._database, self._facts = database, Facts(database)
        address = FeedAddress(settings, credentials)
        self._source: Lister | Posts
        if hooks.polls(address.scheme):
            listing = WholeListing(config, database, pool, credentials, hooks)
            self._source = Posts(config, database, hooks, Clock(), self._queue_posts, listing)
        else:
            scan = Scan(config, database, pool.site(settings.destination, settings), credentials, hooks, Clock())
            self._routine.server = host_of(split_url(settings.destination))
            address = scan.reader.address  # which learns the login directory
            self._source = Lister(config, database, scan, Clock(), context.wake_announcer)
        self._expectations = Expectations(context)
        self._failover = None
        if settings.failover or settings.vip:
            self._failover = context.resources.enter_context(closing(Failover(context)))
        else:
            if self._facts.get(Fact.ROLE):
                self._facts.set(Fact.ROLE, None)
            self._health.fine("failover")
        context.add_announcer(with_markers(config, address.announcement), self._failover)
        self._failures, self._tell_of_cache_at = 0, -math.inf
        self._pass_at = time.monotonic()
        self._scheduled_at = next_on_schedule(self._config.settings)
        self._asked_now = self._facts.get(Fact.PASSES_ASKED, 0)
        self._asked_while_resting = False
        self._clock_lead = time.time() - time.monotonic()
        self._steps = 0  # taken in passes
        self._pass_began: float | None = None
        self._fruitless = Stillness()
        self._is_up_to_date = False  # whether `expect` has been checked since the start, a rest or a jump of the clock
        self._expect_at, self._recorded = 0.0, 0

    @property
    def announced(self) -> int:
        return self._context.announced

    def run(self) -> Steps[bool]:
        with self._context as context:
            context.watchdog.watch("the feed", lambda: self._steps, self._routine)
            context.watchdog.checks.append(self._check_pass)
            if self._failover:
                self._failover.start()
            listed = yield from self._run_once() if self._control.once else self._run_until_stopped()
            self._routine.server = None
            return (yield from context.finishing()) and listed

    def _run_once(self) -> Steps[bool]:
        if self._failover and not self._failover.wait_for_role():
            return False
        if self._is_resting():
            log.info("%s: no pass, as this feed is paused or on standby", self._config.label)
            return True
        with self._context.surviving():
            fine = yield from self._guarded_pass()
            while (due := self._next_look()) is not None:
                yield 0 if self._control.stopping.is_set() else min(due - time.monotonic(), LONGEST_WAIT)
                if self._control.stopping.is_set():
                    return False
                fine &= self._look_again()
            fine &= self._expectations.check(time.time()) & tell_of_held(self._context)
        return fine

    def _run_until_stopped(self) -> Steps[bool]:
        if self._scheduled_at is not None:
            self._pass_at = float("inf")
        while not self._control.stopping.is_set():
            idle = 0.0
            try:
                with self._context.surviving():
                    idle = yield from self._see_to_what_is_due()
            except Exception as error:
                self._crashed(error)
                idle = LONGEST_WAIT
            yield min(idle, self._context.heartbeat())
        return True

    def _see_to_what_is_due(self) -> Steps[float]:
        """Returns how long there is nothing to do."""
        asked_now, resting = self._facts.get(Fact.PASSES_ASKED, 0), self._is_resting()
        if self._heed_the_clock() or resting:
            self._is_up_to_date = False
        if self._scheduled_at and (coming := next_on_schedule(self._config.settings)):
            self._scheduled_at = min(self._scheduled_at, coming)  # the clock may have been set back
        on_schedule = self._scheduled_at is not None and time.time() >= self._scheduled_at
        if asked_now != self._asked_now or (not resting and (on_schedule or time.monotonic() >= self._pass_at)):
            if asked_now != self._asked_now and isinstance(self._source, Lister):
                self._source.thorough = True
            self._asked_now, self._asked_while_resting = asked_now, resting
            yield from self._guarded_pass()
            self._routine.wake()  # the pass may have taken a wake that was for a command
        self._look_again()
        if not self._is_standby():
            tell_of_held(self._context)
        if self._is_standby():
            self._health.fine("pass")
            self._health.fine(HELD_DELETIONS)
            self._expectations.stand_by()
        elif not (resting or self._heed_the_clock()):
            self._expectations.check(time.time())
            self._is_up_to_date = True
        times = [self._next_look()]
        if not resting:
            times += [self._pass_at, self._scheduled_at and self._scheduled_at - time.time() + time.monotonic()]
        elif not self._failover:
            times.append(self._facts.get(Fact.PAUSED_UNTIL, 0) - time.time() + time.monotonic())
        return min(
            [
                1 if resting and self._failover else LONGEST_WAIT,
                *(at - time.monotonic() for at in times if at is not None),
            ]
        )

    def _expect_meanwhile(self) -> None:
        """In a long pass. After a time in which nobody looked, the pass first gets a while to find what came then."""
        if time.monotonic() >= self._expect_at and isinstance(self._source, Lister):
            self._expect_at = time.monotonic() + EXPECT_EVERY
            self._expectations.note_news(self._source.recorded - self._recorded)
            self._recorded = self._source.recorded
            if not (self._is_resting() or self._has_clock_jumped()):
                self._expectations.check(time.time())

    def _has_clock_jumped(self) -> bool:
        return abs(time.time() - time.monotonic() - self._clock_lead) > LONGEST_WAIT

    def _heed_the_clock(self) -> bool:
        """Whether it has jumped, as after a suspend. Nothing is then called late before a pass has looked."""
        has_jumped = self._has_clock_jumped()
        before, self._clock_lead = self._clock_lead, time.time() - time.monotonic()
        if has_jumped:
            self._expectations.skip(self._clock_lead - before)
            if self._scheduled_at is None:
                self._pass_at = time.monotonic()
        return has_jumped

    def _check_pass(self) -> Stall | None:
        """A `do_poll` has no deadline. A long pass is fine while it finds files."""
        patience = OPAQUE_TIMES * self._config.settings.stall_after
        progress = (self._pass_began, self.announced) if self._pass_began else object()
        return self._fruitless.stall(progress, patience, "a pass goes on and on, and announces nothing")

    def _is_standby(self) -> bool:
        return self._failover is not None and self._facts.get(Fact.ROLE) == STANDBY

    def _is_resting(self) -> bool:
        standby = self._failover is not None and not self._failover.may_poll()
        return standby or self._facts.get(Fact.PAUSED_UNTIL, 0) > time.time()

    def _must_stop(self) -> bool:
        self._steps += 1
        return self._control.stopping.is_set() or self._is_held_back()

    def _is_held_back(self) -> bool:
        """A pass that `now` asked of a resting feed is seen through."""
        return not self._asked_while_resting and self._is_resting()

    def _next_look(self) -> float | None:
        """Files that were settling when the feed was paused wait until it is resumed."""
        due = self._source.next_look()
        return None if due is None or self._is_held_back() else due

    def _guarded_pass(self) -> Steps[bool]:
        started, result = time.monotonic(), PassResult(unreachable=True)
        try:
            self._pass_began = started
            with self._polling():
                if isinstance(self._source, Lister):
                    tick = TICK * self._context.shared.leisure
                    self._recorded = self._source.recorded
                    self._expect_at = started + (
                        EXPECT_EVERY if self._is_up_to_date else self._config.settings.stall_after
                    )
                    result = yield from self._source.pass_in_steps(
                        self._must_stop, self._routine.wake, tick, self._expect_meanwhile
                    )
                else:
                    result = self._source.make_pass(self._must_stop)
            self._report(result, time.monotonic() - started)
            self._database.rest()
        except Exception as error:
            result.problems.append(str(error))
            if isinstance(error, StateError):
                raise
            self._crashed(error)
        finally:
            self._pass_began = None
            self._plan_next_pass(started, result)
        return result.complete and not result.problems

    def _look_again(self) -> bool:
        """If it is time to."""
        if (due := self._next_look()) is None or due > time.monotonic():
            return True
        with self._polling():
            result = self._source.look_again()
        if result.problems:
            self._health.failing("pass", result.problems[0])
            self._pass_at = min(self._pass_at, time.monotonic() + UNREACHABLE.longest)
        self._expectations.note_news(result.new)
        return not result.problems

    def _polling(self) -> AbstractContextManager[None]:
        return self._failover.polling() if self._failover else nullcontext()

    def _plan_next_pass(self, started: float, result: PassResult) -> None:
        self._scheduled_at = next_on_schedule(self._config.settings)
        on_schedule = self._scheduled_at is not None
        self._pass_at = float("inf") if on_schedule else started + max(self._config.settings.sleep, SHORTEST_SLEEP)
        if not result.complete:  # paused midway: the rest is due as soon as it is resumed
            self._pass_at = started
        self._failures = self._failures + 1 if result.problems else 0
        if result.unreachable or (result.problems and on_schedule):
            retry = UNREACHABLE if result.unreachable else backoff.FILE
            delay = retry.delay(self._failures) * self._context.shared.leisure  # all may be of one server that is down
            self._pass_at = min(self._pass_at, time.monotonic() + delay)

    def _report(self, result: PassResult, seconds: float) -> None:
        label, problems = self._config.label, result.problems
        summary = "%s: pass over %d files in %d directories took %.2f s: %d to announce"
        level = logging.INFO if result.new or (self._control.once and not problems) else logging.DEBUG
        log.log(level, summary, label, result.files, result.directories, seconds, result.new)
        self._expectations.note_news(result.new)
        # No failure: a cache that is purged at each change has old listings that are right.
        if time.monotonic() >= self._tell_of_cache_at and (
            words := result.oldest_copy(self._config.settings.sleep + MINUTE)
        ):
            self._tell_of_cache_at = time.monotonic() + DAY
            log.warning("%s: %s", label, words)
        if problems:
            more = len(problems) - PROBLEMS_SHOWN
            self._health.failing("pass", "; ".join(problems[:PROBLEMS_SHOWN]) + (f"; {more} more" if more > 0 else ""))
        elif result.complete:
            self._health.fine("pass")
            self._health.passed()

    def _crashed(self, error: Exception) -> None:
        if not isinstance(error, Error):
            log.exception("%s: the pass failed", self._config.label)
        self._health.failing("pass", str(error))

    def _queue_posts(self, directory: str, files: list[Known]) -> None:
        Record(self._database).append(directory, files, time.time())
        self._context.wake_announcer()


class _Member:
    """A feed from its start to its end. One that cannot start fails alone, and is tried again."""

    def __init__(self, config: Config, pool: Pool, credentials: Credentials, control: Control, shared: Shared) -> None:
        self._config, self._control = config, control
        self.routine = shared.routine(f"feed {config.label}")
        self._parts = config, pool, credentials, control, shared, self.routine
        self.went_well: Future[bool] = Future()
        self.feed = self._open()

    def start(self) -> None:
        self.routine.start(self._run())

    def _open(self) -> Feed | Error:
        try:
            return Feed(*self._parts)
        except Error as error:
            return error

    def _run(self) -> Steps[None]:
        try:
            feed = yield from self._opened()
            self.went_well.set_result(feed is not None and (yield from feed.run()))
        except GeneratorExit:
            raise
        except BaseException as error:
            self.went_well.set_exception(error)

    def _opened(self) -> Steps[Feed | None]:
        control, failures = self._control, 0
        while isinstance(self.feed, Error):
            failures += 1
            log.error("%s: cannot start: %s", self._config.label, self.feed)
            control.not_started(self._config.feed, str(self.feed))
            if not (control.once or control.stopping.is_set()):
                yield backoff.FILE.delay(failures + 3)
            if control.once or control.stopping.is_set():
                return None
            self.feed = self._open()
        if failures:
            control.not_started(self._config.feed, None)
        return self.feed


def run(config: Config, control: Control, _offer: Offer | None = None) -> bool:
    credentials, shared = Credentials(), Shared(len(config.members))
    with closing(Pool(credentials)) as pool:
        members: list[_Member] = []
        for each in config.members:
            members.append(member := _Member(each, pool, credentials, control, shared))
            if isinstance(member.feed, Feed):
                member.start()  # at once, while its state is open
            if control.stopping.is_set():
                break
        failed = [member for member in members if isinstance(member.feed, Error)]
        if len(failed) == len(members) and isinstance(members[0].feed, Error):
            raise members[0].feed
        for member in failed:
            member.start()
        control.ready(lambda: f"{sum(m.feed.announced for m in members if isinstance(m.feed, Feed)):,} announced")
        running = [member.went_well for member in members]
        while (progress := wait(running, 0.5, FIRST_EXCEPTION)).not_done:
            if control.once and not control.stopping.is_set():
                wait(running, 0.5)  # the other feeds make their pass all the same
            elif any(feed.exception() for feed in progress.done):
                control.stop()  # the worker ends with that error, and its supervisor replaces it
            if control.stopping.is_set():
                for member in failed:
                    member.routine.wake()
                if wait(running, STOP_GRACE).not_done:
                    pool.close()  # a server that hangs must not hold up the stop
        results = [feed.result() for feed in running]
        return all(results) and len(members) == len(config.members)
