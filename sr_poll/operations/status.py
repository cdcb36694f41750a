"""How each feed and worker is doing, read from its state. It needs no config and imports no network library."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sr_poll.config import owner, search
from sr_poll.config.programs import PROGRAMS, Program
from sr_poll.errors import ConfigError, StateError
from sr_poll.model import DAY, HOUR
from sr_poll.operations.words import moment
from sr_poll.store import queue_depth
from sr_poll.store.database import Database
from sr_poll.store.fact_names import AWAY, Fact, in_hand, missing_for
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal, Trouble, of_service, overall, unwritable_mark
from sr_poll.store.outbox import Outbox
from sr_poll.store.queue_depth import Depth
from sr_poll.store.removals import Removals
from sr_poll.store.waiting import Waiting
from sr_poll.system import places
from sr_poll.system.marks import Marks
from sr_poll.system.pidfile import Pidfile

COUNT_HOLDS = 150.0  # seconds for which a count of a queue passes for the present one
RECOUNT_AFTER = 5.0  # where that needs no network
BETWEEN_RUNS = DAY + HOUR  # that work may wait for a config that is no service
OF_PASSES = ("pass", "expect", AWAY)  # the topics that a pause suspends
OF_A_RUN = ("stalled ",)
OF_JOBS = ("jobs", "download ", "retrying ", "move")
QUEUE_GONE, WAITING = "queue gone", "waiting"


class StateOwner(Protocol):
    """Whose state it is. A Config will do, and so will a Summary."""

    @property
    def program(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def feed(self) -> str: ...


class Summary(NamedTuple):
    program: str
    name: str
    feed: str
    pid: int | None
    health: str  # ok, failing, late, paused or stopped
    troubles: list[Trouble]
    role: str | None = None
    paused_until: float | None = None
    good_pass_at: float | None = None
    new_file_at: float | None = None
    new_file: str | None = None
    files_total: int = 0
    backlog: int = 0  # announcements that wait for the broker, `queued` messages, and jobs that wait or run
    held: int = 0  # announcements that nobody is bound to
    failed: int = 0  # jobs that were set aside, and announcements that a plugin or the broker failed on
    missing: tuple[str, ...] = ()  # the names that make it late
    queued: int = 0  # messages in its queue, or taken from there and not finished
    queue_counted: bool = True  # if not, more may wait there
    waiting_since: float | None = None  # the oldest of the backlog
    held_deletions: int = 0  # they wait for an operator

    @property
    def label(self) -> str:
        return f"{self.name}/{self.feed}" if self.feed else self.name

    @property
    def traits(self) -> Program:
        return PROGRAMS[self.program]

    @property
    def whose(self) -> dict[str, object]:
        return {"program": f"sr_{self.program}", "name": self.name, "feed": self.feed}

    def as_json(self) -> dict[str, Any]:
        times = {
            name: moment(getattr(self, name))
            for name in ("good_pass_at", "new_file_at", "paused_until", "waiting_since")
        }
        troubles = [trouble._asdict() | {"since": moment(trouble.since)} for trouble in self.troubles]
        return self._asdict() | times | self.whose | {"troubles": troubles}


class Installed(NamedTuple):
    name: str
    running: bool
    path: str | None


def installed(program: str, name: str) -> Installed:
    pidfile = Pidfile(places.state_dir(program, name))
    if pidfile.pid() is not None:
        return Installed(name, True, pidfile.notes().get("config"))
    return Installed(name, False, next(map(str, search.configs_at(program, f"{program}/{name}")), None))


def known_names(program: str) -> list[str]:
    """The user's configs, and any from some other path that is running, or should be."""
    states = (places.state_root() / program).glob("*")
    return sorted({*search.config_names(program), *(state.name for state in states if _is_a_service(state))})


def _is_a_service(state_dir: Path) -> bool:
    return bool(Pidfile(state_dir).pid()) or (Marks(state_dir).any() and not owner.is_abandoned(state_dir))


def abandoned_names(program: str) -> list[str]:
    """Of states whose config is gone, and whose queue is not."""
    return [state.name for state in (places.state_root() / program).glob("*") if _left_behind(state)]


def everything() -> list[Summary]:
    """Of all programs. A config that was run from some other path stays until it or its state is removed."""
    found = []
    for program in PROGRAMS:
        states = (notes.parent for notes in (places.state_root() / program).glob("*/service.json"))
        kept = (state.name for state in states if not owner.is_orphaned(state))
        for name in sorted({*known_names(program), *kept, *abandoned_names(program)}):
            found += summaries(program, name)
    return found


def summaries(program: str, name: str, only: str | None = None) -> list[Summary]:
    """One for each feed, or for `only` that one."""
    state_dir = places.state_dir(program, name)
    pidfile = Pidfile(state_dir)
    pid, notes = pidfile.pid(), pidfile.notes()
    found = []
    for feed in notes.get("feeds") or (not notes and _feeds_with_a_queue(program, state_dir)) or [""]:
        if only not in (None, feed):
            continue
        troubles = of_service(state_dir, feed)
        summary = Summary(program, name, feed, pid, "", list(troubles))
        try:
            summary = _with_unseen(_with_state(summary, notes), notes)
        except StateError as error:
            if not troubles:
                summary.troubles.append(Trouble("state", "failing", str(error), time.time()))
        if pid:
            health = _health_while_running(summary)
        elif left := _left_behind(state_dir) or _left_waiting(summary, notes):
            summary, health = summary._replace(troubles=[left, *summary.troubles]), "failing"
        else:  # what its last run noted may be long past
            is_lost = any(trouble.topic == QUEUE_GONE for trouble in summary.troubles)
            health = "failing" if troubles or is_lost else "stopped"
        found.append(summary._replace(health=health))
    return found


def _feeds_with_a_queue(program: str, state_dir: Path) -> list[str]:
    """Of a sender that `setup` has prepared, and that has never run."""
    if PROGRAMS[program].sends:
        from sr_poll.config import queues  # seldom needed, and `status` should start quickly

        with suppress(StateError):
            return list(dict.fromkeys(queue.feed for queue in queues.recall(state_dir).queues if queue.seen))
    return []


def _health_while_running(summary: Summary) -> str:
    if not summary.paused_until:
        return overall(summary.troubles)
    return "paused" if all(trouble.topic.startswith(OF_PASSES) for trouble in summary.troubles) else "failing"


def _left_waiting(summary: Summary, notes: dict[str, Any]) -> Trouble | None:
    """A stop is no trouble, until work has waited through it for too long."""
    if summary.waiting_since is None:
        return None
    since, patience = max(summary.waiting_since, notes.get("ended", 0)), notes.get("stall_after", 0)
    is_a_service = "reloads" in notes and "stall_after" in notes
    if time.time() - since <= (patience if is_a_service else max(patience, BETWEEN_RUNS)):
        return None
    remedy = "`start` it" + (", or `cleanup --force` to give up its queue" if summary.queued else "")
    return Trouble(WAITING, "failing", f"work waits, and it is not running: {remedy}", since)


def _left_behind(state_dir: Path) -> Trouble | None:
    program, name = state_dir.parent.name, state_dir.name
    if not PROGRAMS[program].consumes or not owner.is_abandoned(state_dir):
        return None
    from sr_poll.config import queues  # seldom needed, and `status` should start quickly

    try:
        known = queues.recall(state_dir).queues
        left = [str(queue) for queue in known if queue.seen and not queues.is_read_by_another(state_dir, queue)]
        since = state_dir.stat().st_mtime
    except (StateError, OSError):
        left, since = ["that it had"], time.time()
    if not left and not queues.is_format_1(state_dir):
        return None
    text = (
        f"its config is gone, and nothing reads the queue {', '.join(left) or 'that it had'}. If the config was "
        f"renamed, give {state_dir} the new name too. Else `sr_{program} cleanup {name}` deletes the queue, and "
        f"`sr_{program} dismiss {name}` leaves it to other hosts"
    )
    return Trouble("config", "failing", text, since)


def _in_outboxes(own: Outbox, state_file: Path) -> tuple[int, ...]:
    """How many are ready, held and failed. With several brokers, an announcement counts for each that lacks it."""
    with ExitStack() as opened:
        others = (opened.enter_context(Database(path, read_only=True)) for path in places.broker_outboxes(state_file))
        counts = [(each.backlog(), each.held(), each.failed()) for each in (own, *map(Outbox, others))]
    return tuple(map(sum, zip(*counts, strict=True)))


def _with_state(summary: Summary, notes: dict[str, Any]) -> Summary:
    path, now = places.state_file(summary.program, summary.name, summary.feed), time.time()
    if (mark := unwritable_mark(path)).exists():
        summary.troubles.append(
            Trouble("state", "failing", f"cannot write {path}: is the disk full?", mark.stat().st_mtime)
        )
    with Database(path, read_only=True) as database:
        facts, journal, outbox, jobs = Facts(database), Journal(database), Outbox(database), Jobs(database).counts()
        has_jobs = jobs["failed"] or jobs["pending"] or jobs["running"]
        over = () if summary.pid else (OF_A_RUN if has_jobs else OF_A_RUN + OF_JOBS)  # and nobody runs to end them
        troubles = summary.troubles + [each for each in journal.troubles() if not each.topic.startswith(over)]
        depth = _depth(summary)
        if depth and depth.lost and not summary.pid:
            troubles.insert(0, _queue_lost(summary, depth))
        instances = range(1, notes.get("instances", 1) + 1) if summary.pid else ()
        parts = [facts.get(in_hand(instance), (0, None)) for instance in instances] + ([depth[:2]] if depth else [])
        parts.append((Waiting(database).count(), Waiting(database).since()))
        queued, (unsent, held, failed) = sum(messages for messages, _ in parts), _in_outboxes(outbox, path)
        times = [Jobs(database).waiting_since(), *(oldest for _, oldest in parts)]
        if (since := facts.get(Fact.OUTBOX_SINCE)) and (head := outbox.ready(0, 1)):
            times.append(max(since, head[0].seen_at))
        missing = (name for trouble in troubles for name in facts.get(missing_for(trouble.topic), ()))
        newest = journal.recent_files(1)
        paused_until = facts.get(Fact.PAUSED_UNTIL, 0)
        return summary._replace(
            troubles=troubles,
            role=facts.get(Fact.ROLE) if summary.pid else None,
            paused_until=paused_until if paused_until > now else None,
            good_pass_at=facts.get(Fact.GOOD_PASS_AT),
            new_file_at=newest[0][0] if newest else None,
            new_file=newest[0][1].name if newest else None,
            files_total=facts.get(Fact.FILES_TOTAL, 0),
            backlog=unsent + queued + jobs["pending"] + jobs["running"],
            held=held,
            held_deletions=Removals(database).count_held(),
            failed=failed + jobs["failed"],
            missing=tuple(dict.fromkeys(missing)),
            queued=queued,
            queue_counted=bool(depth and depth.is_younger_than(COUNT_HOLDS)),
            waiting_since=min(filter(None, times), default=None),
        )


def _queue_lost(summary: Summary, depth: Depth) -> Trouble:
    text = (
        f"the queue {depth.lost} is gone from the broker, so announcements are being lost. `start` it, and then have "
        "the poller run `sr_poll replay NAME --missing`; or give it up with `cleanup`"
    )
    return Trouble(QUEUE_GONE, "failing", text, depth.at)


def _with_unseen(summary: Summary, notes: dict[str, Any]) -> Summary:
    """Only a stage's config tells which files it would take."""
    if summary.pid or not summary.traits.processes or "config" not in notes:
        return summary
    from sr_poll.config.load import load  # `status` should start quickly
    from sr_poll.store.items import Items
    from sr_poll.work.stage import Stage
    from sr_poll.work.unseen import unseen

    try:
        stage = Stage(load(summary.program, notes["config"]))
    except ConfigError:
        return summary._replace(queue_counted=False)
    with reading(summary) as database:
        since, is_all = unseen(stage, Items(database))
    return summary._replace(
        backlog=summary.backlog + len(since),
        queue_counted=is_all,
        waiting_since=min(filter(None, [summary.waiting_since, *since.values()]), default=None),
    )


def _depth(summary: Summary) -> Depth | None:
    """The last count of its queue, or a new one if the broker is the embedded one."""
    state_dir = places.state_dir(summary.program, summary.name)
    if not summary.traits.consumes or not state_dir.exists():
        return Depth(0, None, time.time())
    last = queue_depth.load(state_dir, summary.feed)
    if summary.pid and last and last.is_younger_than(RECOUNT_AFTER):
        return last
    from sr_poll.config.settings import Settings  # `status` should start quickly
    from sr_poll.subscribe.unread_queues import count

    return count(state_dir, Settings(), lambda queue: queue.scheme == "local", summary.feed) or last


def reading(feed: StateOwner) -> Database:
    return Database(places.state_file(feed.program, feed.name, feed.feed), read_only=True)
