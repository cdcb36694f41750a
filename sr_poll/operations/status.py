"""How each feed and worker is doing, read from its state. It reads no config and imports no network library."""

import time
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from sr_poll.config import owner, search
from sr_poll.config.programs import PROGRAMS, Program
from sr_poll.errors import StateError
from sr_poll.model import HOUR
from sr_poll.operations.words import moment, span
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact, missing_for
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Journal, Trouble, overall, unwritable_mark
from sr_poll.store.outbox import Outbox
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

LONGEST_PASS = HOUR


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
    backlog: int = 0  # announcements that wait for the broker, and jobs that wait or run
    held: int = 0  # announcements that nobody is bound to
    failed: int = 0  # jobs that were set aside, and announcements that a plugin or the broker failed on
    missing: tuple[str, ...] = ()  # the names that make it late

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
        times = {name: moment(getattr(self, name)) for name in ("good_pass_at", "new_file_at", "paused_until")}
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
    """The user's configs, and any that is running from some other path."""
    states = (places.state_root() / program).glob("*")
    return sorted({*search.config_names(program), *(state.name for state in states if Pidfile(state).pid())})


def abandoned_names(program: str) -> list[str]:
    """Of states whose config is gone, and whose queue is not."""
    return [state.name for state in (places.state_root() / program).glob("*") if _left_behind(state)]


def everything() -> list[Summary]:
    """Of all programs. A config that was run from some other path stays until its state is removed."""
    found = []
    for program in PROGRAMS:
        states = (state.parent.name for state in (places.state_root() / program).glob("*/service.json"))
        for name in sorted({*search.config_names(program), *states, *abandoned_names(program)}):
            found += summaries(program, name)
    return found


def summaries(program: str, name: str) -> list[Summary]:
    """One for each feed."""
    state_dir = places.state_dir(program, name)
    pidfile = Pidfile(state_dir)
    pid, notes = pidfile.pid(), pidfile.notes()
    found = []
    for feed in notes.get("feeds") or [""]:
        troubles = [Trouble("worker", "failing", text, since) for text, since in notes.get("troubles", ()) if pid]
        if pid and (reason := notes.get("not_started", {}).get(feed)):
            troubles.append(Trouble("start", "failing", reason, notes["started"]))
        summary = Summary(program, name, feed, pid, "", troubles)
        try:
            summary = _with_state(summary)
        except StateError as error:
            if not troubles:
                troubles.append(Trouble("state", "failing", str(error), time.time()))
        health = overall(summary.troubles) if pid else "stopped"
        if not pid and (left := _left_behind(state_dir)):
            summary, health = summary._replace(troubles=[left, *summary.troubles]), "failing"
        found.append(summary._replace(health="paused" if pid and summary.paused_until else health))
    return found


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


def _with_state(summary: Summary) -> Summary:
    path, now = places.state_file(summary.program, summary.name, summary.feed), time.time()
    if (mark := unwritable_mark(path)).exists():
        summary.troubles.append(
            Trouble("state", "failing", f"cannot write {path}: is the disk full?", mark.stat().st_mtime)
        )
    with Database(path, read_only=True) as database:
        facts, journal, outbox, jobs = Facts(database), Journal(database), Outbox(database), Jobs(database).counts()
        troubles = summary.troubles + journal.troubles()
        if summary.pid and (started := facts.get(Fact.PASS_STARTED_AT)) and now - started > LONGEST_PASS:
            troubles.append(Trouble("pass", "failing", f"a pass has been going for over {span(LONGEST_PASS)}", started))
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
            backlog=outbox.backlog() + jobs["pending"] + jobs["running"],
            held=outbox.held(),
            failed=outbox.failed() + jobs["failed"],
            missing=tuple(name for trouble in troubles for name in facts.get(missing_for(trouble.topic), ())),
        )


def reading(feed: StateOwner) -> Database:
    return Database(places.state_file(feed.program, feed.name, feed.feed), read_only=True)
