"""The one job queue, for a subscriber's retries and the steps of sr_work, and whether a job's owner still lives."""

import fcntl
import json
import os
import time
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from sr_poll.errors import StateError
from sr_poll.model import USUAL_RANK, to_bytes, to_text
from sr_poll.store.database import Database, Row, readable
from sr_poll.store.history import Event, History
from sr_poll.system.files import try_lock

EXCLUSIVE = "EXCLUSIVE"
STATUSES = ("pending", "running", "done", "failed")
DROPPED = "dropped by the operator"  # the last line in the log of a download that was given up
SENT_AGAIN = "jobs that were set aside are being tried again, and have not succeeded yet; see `jobs`"
LONGEST_TEXT = 8000
GIST, GIST_LINES = 200, 3
BATCH = 5000
TRIES_TOLD = 20  # in the history of its file; a move is tried for ever
ALARMING_ATTEMPTS = 3  # as in the index job_ailing
COLUMNS = "id, step, file, params, headline, resource, status, added, attempts, not_before, error, version, url, line"
LINES = "iif(ordered, file, NULL), resource"  # the two lines that a job may stand in
READY = "job INDEXED BY job_ready WHERE status = 'pending' AND NOT blocked"
DUE = "job INDEXED BY job_due WHERE status = 'pending' AND NOT blocked AND not_before = 0"
MISSING_AT = "missing at "  # starts the line of files that their server says it does not have. They have one rank
WAITS_AFTER_A_TRY = "status = 'pending' AND not_before > 0 AND error IS NOT NULL"
ON_FILE = "FROM job INDEXED BY job_open_file WHERE file = ? AND ordered AND finished IS NULL"
FIRST_ON_FILE = f"SELECT min(id) {ON_FILE} AND NOT passable"
ON_RESOURCE = "SELECT id FROM job INDEXED BY job_open_resource WHERE resource = ? AND finished IS NULL"
FIRST_ON_RESOURCE = f"{ON_RESOURCE} ORDER BY rank, id LIMIT 1"


class Owners:
    """Use it inside a write transaction, so that nobody looks between the making of a file and its locking."""

    def __init__(self, state_file: Path) -> None:
        self._directory = state_file.with_name(state_file.name + "-owners")
        self._name = f"{os.getpid()}-{os.urandom(6).hex()}"
        self.descriptor: int | None = None

    def me(self) -> str:
        if self.descriptor is None:
            try:
                self._directory.mkdir(mode=0o700, exist_ok=True)
                self.descriptor = os.open(self._directory / self._name, os.O_CREAT | os.O_RDWR, 0o600)
                fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise StateError(f"cannot lock a file in {self._directory}: {error}") from error
        return self._name

    def living(self) -> set[str]:
        """Also clears away the files of the dead."""
        try:
            return {path.name for path in self._directory.glob("*") if _is_locked(path)}
        except OSError as error:
            raise StateError(f"cannot read {self._directory}: {error}") from error

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        if not try_lock(file.fileno(), shared=True):
            return True
    path.unlink()
    return False


class Job(NamedTuple):
    id: int
    step: str
    file: str | None
    params: dict[str, Any]
    headline: str
    resource: str | None
    status: str
    added: float
    attempts: int  # that failed, since it was added or sent round again
    not_before: float  # 0 once it is due
    error: str | None  # why it last failed or was put off
    version: str | None = None  # of its file
    url: str | None = None  # by which that file's history knows it
    line: str = ""

    @property
    def gist(self) -> str:
        """Of its error, in one line: how it ended, and the end of its output, where a program says why."""
        ending, _, output = (self.error or "").partition("\n")
        last = " · ".join(filter(None, map(str.strip, output.split("\n")[-GIST_LINES:])))
        return f"{ending}: {last if len(last) <= GIST else '…' + last[-GIST:]}" if last else ending


class LogLine(NamedTuple):
    at: float
    event: str  # started, completed, failed or requeued
    text: str


class Jobs:
    """Every method is atomic, safe between threads and processes, and joins an outer transaction.

    What becomes of a job that has a version is told in the history of that version.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self.owners, self.transaction = Owners(database.path), database.transaction

    def add(
        self,
        step: str,
        *,
        file: str | None = None,
        params: Mapping[str, Any] | None = None,
        headline: str,
        resource: str | None = None,
        now: float,
        not_before: float = 0,
        status: str = "pending",
        error: str | None = None,
        group: str | None = None,
        ordered: bool = True,
        version: str | None = None,
        url: str | None = None,
        line: str = "",
        rank: int = USUAL_RANK,
    ) -> int:
        """`params` must fit in JSON. `error` counts as a first failed attempt. A running job is ours.

        A job that is not `ordered` neither waits for other jobs on its file nor holds them up. One that is lends
        them its `rank`.
        """
        path = None if file is None else to_bytes(file)
        with self._database.transaction():
            id = self._database.insert(
                "INSERT INTO job (step, file, name, params, headline, resource, ordered, label, status, added,"
                " finished, attempts, not_before, owner, error, version, url, line, rank, blocked)"
                " VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,"
                f" coalesce(({FIRST_ON_FILE}), ({ON_RESOURCE} AND rank <= ?)) IS NOT NULL)",
                *(step, path, path and _base_name(path), json.dumps(dict(params or {})), _shown(headline), resource),
                *(ordered and path is not None, group, status, now, now if status in ("done", "failed") else None),
                *(error is not None, not_before, self.owners.me() if status == "running" else None),
                *(error and _shown(error), version, url and to_bytes(url), line, rank),
                *(path if ordered else None, resource, rank),
            )
            if ordered and path is not None:
                self._lend_ranks(path)
            if error is not None:
                self._note(id, now, "failed", error)
                self._tell(id, now, "failed" if status == "failed" else "will retry", error)
            elif not ordered:
                self._tell(id, now, "queued")
            if status == "running":
                self._note(id, now, "started")
        return id

    def due_lines(self, now: float) -> list[str]:
        """Those with a job that may run now."""
        self._make_due(now)
        return self._distinct("line", DUE)

    def take(self, now: float, limit: int = 1, line: str = "") -> list[Job]:
        """Make the first jobs of a line that may run now ours: by rank, and then by age."""
        taken: list[Job] = []
        with self._database.transaction():
            self._make_due(now)
            running = self._database.query(f"SELECT {LINES} FROM job WHERE status = 'running'")
            files, resources = {file for file, _ in running}, {resource for _, resource in running}
            while len(taken) < limit and EXCLUSIVE not in resources and (candidate := self._first_due(line)):
                id, file, resource = candidate
                in_use = (file is not None and file in files) or (resource is not None and resource in resources)
                if in_use or self._is_behind(id, file, resource):
                    self._database.execute("UPDATE job SET blocked = 1 WHERE id = ?", id)
                elif resource == EXCLUSIVE and resources:
                    break  # nothing later may start, or it would starve
                else:
                    taken.append(self._start(id, now))
                    files.add(file)
                    resources.add(resource)
        return taken

    def take_missing(self, now: float, line: str, after: int | None = None) -> Job | None:
        """The newest that is due in a line of missing files, or else the next past an id, going round at the end."""
        due = f"FROM {DUE} AND line = ?1 AND rank = {USUAL_RANK}"
        next_one = f"SELECT coalesce((SELECT min(id) {due} AND id > ?2), (SELECT min(id) {due}))"
        with self._database.transaction():
            sql, values = (f"SELECT max(id) {due}", []) if after is None else (next_one, [after])
            ((id,),) = self._database.query(sql, line, *values)
            return None if id is None else self._start(id, now)

    def line_up(self, id: int, line: str, rank: int) -> None:
        """Move a job that is not `ordered`."""
        self._database.execute("UPDATE job SET line = ?, rank = ? WHERE id = ?", line, rank, id)

    def complete(self, id: int, now: float, output: str = "", remark: str = "") -> None:
        """Of a job that is not `ordered`, its caller tells what came of it. The `remark` is for the file's story."""
        with self._database.transaction():
            self._tell(id, now, "done", remark, only="ordered AND finished IS NULL")
            self._end(id, now, "completed", output, "status = 'done', finished = ?, error = NULL", now)

    def requeue(
        self, id: int, now: float, not_before: float, reason: str, *, counts: bool = True, group: str | None = None
    ) -> None:
        """`counts` says whether this was a failed attempt. `group` replaces the job's group."""
        change = "status = 'pending', not_before = ?, attempts = attempts + ?, label = ?, error = ?"
        with self._database.transaction():
            if counts:
                self._tell(id, now, "will retry", reason, only=f"finished IS NULL AND attempts < {TRIES_TOLD}")
            self._end(id, now, "requeued", reason, change, not_before, counts, group, _shown(reason))

    def fail(self, id: int, now: float, reason: str) -> None:
        change = "status = 'failed', finished = ?, attempts = attempts + 1, error = ?"
        with self._database.transaction():
            self._tell(id, now, "failed", reason, only="finished IS NULL")
            self._end(id, now, "failed", reason, change, now, _shown(reason))

    def drop(self, id: int, reason: str = "") -> None:
        """Remove a job that there is no longer any reason to run. That is told if it has failed, or with a `reason`."""
        with self._database.transaction():
            self._tell(id, time.time(), "dropped", reason, only="true" if reason else "attempts")
            for row in self._database.query(f"SELECT {LINES} FROM job WHERE id = ?", id):
                self._database.execute("DELETE FROM job WHERE id = ?", id)
                self._unblock(*row)

    def supersede(self, id: int, now: float, reason: str) -> None:
        """End a job that waits or was set aside, and keep its log."""
        with self._database.transaction():
            self._database.execute("UPDATE job SET finished = NULL WHERE id = ?", id)
            self._tell(id, now, "dropped" if reason == DROPPED else "superseded", reason)
            self.complete(id, now, reason)

    def recover(self, now: float) -> int:
        """Requeue the running jobs of owners that have died. Returns how many."""
        with self._database.transaction():
            living = self.owners.living()
            running = self._database.query("SELECT id, owner, label FROM job WHERE status = 'running'")
            orphans = [(id, group) for id, owner, group in running if owner not in living]
            for id, group in orphans:
                self.requeue(id, now, 0, "its worker died", counts=False, group=group)
        return len(orphans)

    def hasten(self, now: float, group: str | None = None) -> int:
        """Make jobs that wait for a later time due now. Returns how many."""
        among, values = ("job", []) if group is None else ("job INDEXED BY job_label", [group])
        wanted = "status = 'pending' AND not_before > ?" + " AND label = ?" * len(values)
        return self._database.execute(f"UPDATE {among} SET not_before = 0 WHERE {wanted}", now, *values)

    def hasten_next(self, now: float, group: str, after: int) -> int:
        """Make the group's first waiting job past this id due, going round at the end. Returns its id, or 0."""
        first = "SELECT min(id) FROM job INDEXED BY job_label WHERE label = ? AND status = 'pending' AND not_before > ?"
        ((id,),) = self._database.query(
            f"SELECT coalesce(({first} AND id > ?), ({first}), 0)", group, now, after, group, now
        )
        self._database.execute("UPDATE job SET not_before = 0 WHERE id = ? AND status = 'pending'", id)
        return int(id)

    def groups(self) -> list[str]:
        """Those that have pending jobs."""
        return self._distinct("label", "job INDEXED BY job_label WHERE status = 'pending'")

    def retry(self, ids: Iterable[int] | None, now: float, any_status: bool = False) -> int:
        """Send these failed jobs, or all of them, round again, each in its old place in line. Returns how many."""
        change = "status = 'pending', finished = NULL, attempts = 0, not_before = 0, blocked = 0, passable = 0"
        wanted = "status != 'running'" if any_status else "status = 'failed'"
        return self._order(ids, wanted, change, now, "sent round again")

    def try_now(self, ids: Iterable[int] | None, now: float) -> int:
        """End the wait of these jobs, or of all that wait for another try. Returns how many."""
        wanted = WAITS_AFTER_A_TRY if ids is None else "status = 'pending'"
        return self._order(ids, wanted, "not_before = 0", now, "to be tried now")

    def any_waits_after_a_try(self) -> bool:
        return bool(self._database.query(f"SELECT 1 FROM {READY} AND {WAITS_AFTER_A_TRY} LIMIT 1"))

    def next_due(self, *, grouped: bool = True) -> float | None:
        """When a job that waits for no other is next due. In the past if one is due already.

        Without `grouped`, only jobs that are in no group count.
        """
        ((due,),) = self._database.query(f"SELECT min(not_before) FROM {READY} AND (? OR label IS NULL)", grouped)
        return None if due is None else float(due)

    def any_open(self, file: str) -> bool:
        """Whether an ordered job on it is pending or running."""
        return bool(self._database.query(f"SELECT 1 {ON_FILE} LIMIT 1", to_bytes(file)))

    def let_pass(self, id: int) -> None:
        """Later jobs on its file need not wait for it any more. They still never run beside it."""
        with self._database.transaction():
            self._database.execute("UPDATE job SET passable = 1 WHERE id = ?", id)
            for row in self._database.query(f"SELECT {LINES} FROM job WHERE id = ?", id):
                self._unblock(*row)

    def is_passable(self, id: int) -> bool:
        return bool(self._database.query("SELECT 1 FROM job WHERE id = ? AND passable", id))

    def waits_for_a_retry(self, resource: str) -> bool:
        """Whether the first job in its line has failed a try."""
        return bool(self._database.query(f"SELECT 1 FROM job WHERE id = ({FIRST_ON_RESOURCE}) AND attempts", resource))

    def ahead_of(self, job: Job) -> Job | None:
        """The other job that has its resource, or is first in line for it."""
        running = "SELECT id FROM job WHERE status = 'running' AND resource = ?"
        ((id,),) = self._database.query(f"SELECT coalesce(({running}), ({FIRST_ON_RESOURCE}))", *[job.resource] * 2)
        return None if id in (None, job.id) else self.get(id)

    def holding_up_files(self, resource: str) -> list[Job]:
        """Those in its line that may not be passed."""
        sql = (
            f"SELECT {COLUMNS} FROM job INDEXED BY job_holding WHERE resource = ? AND finished IS NULL AND NOT passable"
        )
        return list(map(_job, self._database.query(sql, resource)))

    def any_in_group(self, group: str) -> bool:
        """Whether one is pending or running."""
        either = (f"SELECT 1 FROM job WHERE label = ?1 AND status = '{status}'" for status in ("pending", "running"))
        return bool(self._database.query(" UNION ALL ".join(either) + " LIMIT 1", group))

    def unfinished(self, step: str, files: Collection[str]) -> list[Job]:
        """Those on any of these files that wait or were set aside."""
        counts = self.counts()
        names = {(_base_name(to_bytes(file)),) for file in files} if counts["pending"] or counts["failed"] else set()
        rows = self._database.execute_rows(
            f"SELECT {COLUMNS} FROM job INDEXED BY job_name"
            " WHERE step = ?1 AND status IN ('pending', 'failed') AND name IN (VALUES {rows})",
            list(names),
            step,
        )
        return [job for job in map(_job, rows) if job.file in files]

    def unfinished_files(self) -> list[str]:
        """Of those that run, wait or were set aside."""
        sql = "SELECT file FROM job WHERE status IN ('pending', 'running', 'failed') AND file IS NOT NULL"
        return [to_text(file) for (file,) in self._database.query(sql)]

    def in_trouble(self) -> tuple[int, Job | None]:
        """How many were set aside or keep failing, and the oldest of them."""
        ((ailing, oldest),) = self._database.query(
            f"SELECT count(*), min(id) FROM job INDEXED BY job_ailing WHERE attempts >= {ALARMING_ATTEMPTS}"
            " AND finished IS NULL"
        )
        ((failed,),) = self._database.query("SELECT min(id) FROM job WHERE status = 'failed'")
        return ailing + self.counts()["failed"], self.get(failed or oldest or 0)

    def waiting_since(self) -> float | None:
        """When the first of those that wait or run was added."""
        first = (f"(SELECT min(id) FROM job WHERE status = '{status}')" for status in ("pending", "running"))
        ((added,),) = self._database.query(f"SELECT min(added) FROM job WHERE id IN ({', '.join(first)})")
        return None if added is None else float(added)

    def any_sent_again(self) -> bool:
        """Whether a job that was set aside has been sent round again, and has not ended yet."""
        if self._database.query("SELECT 1 FROM job_resent CROSS JOIN job ON id = job WHERE finished IS NULL LIMIT 1"):
            return True
        if self._database.query("SELECT 1 FROM job_resent LIMIT 1"):
            ended = "NOT EXISTS (SELECT 1 FROM job WHERE id = job_resent.job AND finished IS NULL)"
            self._database.execute(f"DELETE FROM job_resent WHERE {ended}")
        return False

    def failure_in(self, step: str) -> str | None:
        """Why a job of that step failed, which is to be tried again."""
        sql = "SELECT error FROM job WHERE status IN ('pending', 'running') AND attempts AND step = ? LIMIT 1"
        return next((error or "it failed" for (error,) in self._database.query(sql, step)), None)

    def counts(self) -> dict[str, int]:
        counts: dict[str, int] = dict(self._database.query("SELECT status, jobs FROM job_count"))
        return {status: counts[status] for status in STATUSES}

    def find(
        self, status: str | None = None, step: str | None = None, name: str | None = None, limit: int | None = 100
    ) -> list[Job]:
        """Newest first. `name` is a job's whole `file`, or the last part of it."""
        wanted: dict[str, Any] = {"status": status, "step": step}
        if name is not None:
            wanted |= {"name": _base_name(to_bytes(name)), "file": to_bytes(name) if "/" in name else None}
        wanted = {column: value for column, value in wanted.items() if value is not None}
        table = "job" if name is None else "job INDEXED BY job_name"
        where = " AND ".join([f"{column} = ?" for column in wanted] or ["1"])
        sql = f"SELECT {COLUMNS} FROM {table} WHERE {where} ORDER BY id DESC LIMIT ?"
        return [_job(row) for row in self._database.query(sql, *wanted.values(), -1 if limit is None else limit)]

    def unfinished_on(self, versions: Collection[str]) -> list[Job]:
        """Those that run, wait or were set aside."""
        sql = f"SELECT {COLUMNS} FROM job INDEXED BY job_version WHERE (finished IS NULL OR status = 'failed')"
        rows = self._database.execute_rows(sql + " AND version IN (VALUES {rows})", [(each,) for each in versions])
        return list(map(_job, rows))

    def unfinished_without_file(self) -> list[Job]:
        sql = f"SELECT {COLUMNS} FROM job WHERE status IN ('pending', 'running', 'failed') AND file IS NULL"
        return list(map(_job, self._database.query(sql)))

    def newest(self, status: str, limit: int) -> list[tuple[float, int]]:
        """When each was added, and its id."""
        return self._database.query(
            "SELECT added, id FROM job WHERE status = ? ORDER BY id DESC LIMIT ?", status, limit
        )

    def get(self, id: int) -> Job | None:
        rows = self._database.query(f"SELECT {COLUMNS} FROM job WHERE id = ?", id)
        return _job(rows[0]) if rows else None

    def log(self, id: int) -> list[LogLine]:
        """Its last 40 lines, oldest first."""
        rows = self._database.query("SELECT at, event, text FROM job_log WHERE job = ? ORDER BY line", id)
        return [LogLine(*row) for row in rows]

    def forget(self, before: float, batches: int | None = None) -> bool:
        """Drop the jobs that were done before then, in batches. Returns whether some may be left."""
        old = f"SELECT id FROM job INDEXED BY job_finished WHERE status = 'done' AND finished < ? LIMIT {BATCH}"
        for _ in count() if batches is None else range(batches):
            if self._database.execute(f"DELETE FROM job WHERE id IN ({old})", before) < BATCH:
                return False
        return True

    def close(self) -> None:
        """Give up what is still running, as the end of the process would."""
        self.owners.close()

    def _order(self, ids: Iterable[int] | None, wanted: str, change: str, now: float, text: str) -> int:
        """Change jobs as an operator asks, and say so in their logs."""
        values = [] if ids is None else [json.dumps(list(ids))]
        wanted += " AND id IN (SELECT value FROM json_each(?))" * len(values)
        with self._database.transaction():
            rows = self._database.query(f"SELECT id, {LINES} FROM job WHERE {wanted}", *values)
            unpaced = f"line = replace(line, '{MISSING_AT}', '')"
            self._database.execute(f"UPDATE job SET {change}, {unpaced} WHERE {wanted}", *values)
            for id, file, _ in rows:
                self._lend_ranks(file)
                self._note(id, now, "requeued", text)
                self._tell(id, now, "queued", text)
        return len(rows)

    def _lend_ranks(self, file: bytes | None) -> None:
        """So that a file's order and a resource's agree, or two jobs could wait for each other."""
        sql = "SELECT id, rank FROM job INDEXED BY job_open_file WHERE file = ? AND ordered AND finished IS NULL"
        best = None
        for id, rank in sorted(self._database.query(sql, file), reverse=True):
            if (best := rank if best is None else min(best, rank)) < rank:
                self._database.execute("UPDATE job SET rank = ?, blocked = 0 WHERE id = ?", best, id)

    def _make_due(self, now: float) -> None:
        self._database.execute(
            "UPDATE job INDEXED BY job_ready SET not_before = 0"
            " WHERE status = 'pending' AND NOT blocked AND not_before > 0 AND not_before <= ?",
            now,
        )

    def _distinct(self, column: str, rows: str) -> list[str]:
        """One probe of the index for each value, where DISTINCT would read every job."""
        least = f"SELECT min({column}) FROM {rows} AND {column}"
        found = self._database.query(
            f"WITH RECURSIVE seen (value) AS ({least} IS NOT NULL"
            f" UNION ALL SELECT ({least} > seen.value) FROM seen WHERE value IS NOT NULL)"
            " SELECT value FROM seen WHERE value IS NOT NULL"
        )
        return [value for (value,) in found]

    def _first_due(self, line: str) -> Row | None:
        rows = self._database.query(f"SELECT id, {LINES} FROM {DUE} AND line = ? ORDER BY rank, id LIMIT 1", line)
        return rows[0] if rows else None

    def _is_behind(self, id: int, file: bytes | None, resource: str | None) -> bool:
        ((on_file, on_resource),) = self._database.query(
            f"SELECT ({FIRST_ON_FILE}), ({FIRST_ON_RESOURCE})", file, resource
        )
        return (on_file or id) < id or on_resource not in (None, id)

    def _start(self, id: int, now: float) -> Job:
        self._database.query("UPDATE job SET status = 'running', owner = ? WHERE id = ?", self.owners.me(), id)
        (row,) = self._database.query(f"SELECT {COLUMNS} FROM job WHERE id = ?", id)
        self._note(id, now, "started")
        return _job(row)

    def _end(self, id: int, now: float, event: str, text: str, change: str, *values: Any) -> None:
        with self._database.transaction():
            for file, resource in self._database.query(
                f"SELECT {LINES} FROM job WHERE id = ? AND finished IS NULL", id
            ):
                self._database.query(f"UPDATE job SET owner = NULL, {change} WHERE id = ?", *values, id)
                self._note(id, now, event, text)
                self._unblock(file, resource)

    def _unblock(self, file: bytes | None, resource: str | None) -> None:
        next_ones = f"VALUES (({FIRST_ON_FILE})), (({FIRST_ON_RESOURCE})) UNION ALL SELECT id {ON_FILE} AND passable"
        self._database.query(f"UPDATE job SET blocked = 0 WHERE id IN ({next_ones})", file, resource, file)

    def _tell(self, id: int, now: float, event: str, text: str = "", only: str = "true") -> None:
        """A step's output stays in the job's own log."""
        sql = f"SELECT version, url, step FROM job WHERE id = ? AND version IS NOT NULL AND {only}"
        for version, url, step in self._database.query(sql, id):
            told = Event(now, event, version, to_text(url), text=text.partition("\n")[0], step=step, job=id)
            History(self._database).add([told])

    def _note(self, id: int, now: float, event: str, text: str = "") -> None:
        self._database.query(
            "INSERT INTO job_log VALUES (?, (SELECT coalesce(max(line), 0) + 1 FROM job_log WHERE job = ?), ?, ?, ?)",
            *(id, id, now, event, _shown(text)),
        )


def _job(row: Row) -> Job:
    id, step, file, params, *rest, url, line = row
    return Job._make((id, step, file and to_text(file), json.loads(params), *rest, url and to_text(url), line))


def _base_name(path: bytes) -> bytes:
    return path.rpartition(b"/")[2]


def _shown(text: str) -> str:
    return readable(text[:LONGEST_TEXT])
