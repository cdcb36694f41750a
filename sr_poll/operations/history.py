"""What became of a file: by one program's record, and through every poller, subscriber and worker."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sr_poll.config.programs import ALL, PROGRAMS
from sr_poll.errors import StateError
from sr_poll.operations.status import Summary, reading
from sr_poll.operations.words import moment
from sr_poll.store import items
from sr_poll.store.database import Database
from sr_poll.store.jobs import DROPPED, NOT_TAKEN, Job, Jobs
from sr_poll.store.journal import Journal
from sr_poll.store.outbox import AFTER_ERROR
from sr_poll.store.receipts import DOWNLOADED, Receipt, Receipts
from sr_poll.store.record import ANNOUNCED_ELSEWHERE, FileHistory, Record

MOST = 20
MOST_NAMES = 10
ESCAPE = re.compile(r"\\(?:[nrt]|x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U000[1-9a-f][0-9a-f]{4})")


class Event(NamedTuple):
    at: float
    text: str
    hearsay: bool = False  # another program did it, and may have it on record too


class Answer(NamedTuple):
    file: str
    state: str  # a word or two, for programs
    text: str
    events: tuple[Event, ...] = ()  # oldest first

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"events": [{"at": moment(each.at), "text": each.text} for each in self.events]}


def path_in(name_or_url: str) -> str:
    """A URL is taken as it is shown in our logs, not escaped: `#` and `?` are part of the name."""
    scheme, colon, rest = name_or_url.partition(":")
    if colon and rest.startswith("//"):
        return "/" + rest[2:].partition("/")[2]
    return rest if scheme == "file" and rest.startswith("/") else name_or_url


def fits(path: str, wanted: str) -> bool:
    """`wanted` is a bare name, or the end of a path."""
    return f"/{path}".endswith("/" + wanted.lstrip("/"))


def on_record(program: str, database: Database, name_or_url: str, prefix: bool = False) -> list[Answer]:
    """`prefix` also finds the names that start with the given one."""
    wanted = path_in(name_or_url)
    name = posixpath.basename(wanted)
    if PROGRAMS[program].processes:
        return [_processing(file) for file in items.stories(database, name, MOST) if fits(file.path, wanted)]
    answers = []
    if PROGRAMS[program].consumes:
        for receipt in Receipts(database).named(name, 10 * MOST, prefix):
            if prefix or fits(receipt.url, wanted) or fits(receipt.target, wanted):
                answers.append(_downloading(receipt))
        jobs = Jobs(database)
        answers += [_attempts(jobs, job) for job in jobs.find(name=name, limit=MOST) if fits(job.file or "", wanted)]
    record = Record(database)
    exact = record.story(*wanted.rsplit("/", 1)) if wanted.startswith("/") else None
    files = [exact] if exact else record.stories(name, 10 * MOST, prefix)
    answers += [_announcing(database, file) for file in files if prefix or fits(f"{file.directory}/{name}", wanted)]
    return answers[:MOST]


def _downloading(receipt: Receipt) -> Answer:
    stored = receipt.outcome.startswith(DOWNLOADED)
    text = f"downloaded to {receipt.target}{receipt.outcome.removeprefix(DOWNLOADED)}" if stored else receipt.outcome
    heard = [Event(receipt.published, "announced", hearsay=True)] if receipt.published else []
    state = "downloaded" if stored else "not downloaded"
    return Answer(receipt.url, state, f"{text} at {moment(receipt.at)}", (*heard, Event(receipt.at, text)))


def _announcing(database: Database, file: FileHistory) -> Answer:
    known = file.known
    events = [Event(known.arrived_at, "arrived" if not known.changed else "changed")]
    if file.hold == AFTER_ERROR:
        state, text = "failed", f"not announced yet, and will be tried again: {file.note}"
    elif file.hold:
        state, text = "held", f"held, because no queue is bound to {file.hold}; it goes out once one is"
    elif file.waiting:
        reasons = [trouble.text for trouble in Journal(database).troubles() if trouble.topic == "post_broker"]
        state, text = "waiting", ": ".join(["waiting for the broker", *reasons])
    else:
        assert file.left_at is not None
        state = "announced" if not file.note or file.note.startswith(ANNOUNCED_ELSEWHERE) else "not announced"
        text = f"{file.note or 'announced'} at {moment(file.left_at)}"
        events.append(Event(file.left_at, file.note or "announced"))
    if file.gone_at and not known.details and not file.note:
        text += f"; gone from the server since {moment(file.gone_at)}"
        events.append(Event(file.gone_at, "no longer listed"))
    return Answer(f"{file.directory}/{known.name}", state, text, tuple(sorted(events)))


def _attempts(jobs: Jobs, job: Job) -> Answer:
    log, when = jobs.log(job.id), f" at {moment(job.not_before)}" if job.not_before else ""
    text = {
        "pending": f"will be tried again{when}: {job.error}",
        "running": "being downloaded",
        "failed": f"set aside: {job.error}",
        "done": "done after a retry",
    }[job.status]
    is_dropped = bool(log) and log[-1].text == DROPPED
    if is_dropped or (job.step == "delete" and job.status == "done"):
        text = log[-1].text
    elif log and job.status == "done" and log[-1].text.startswith((NOT_TAKEN, "rejected", "matched by no")):
        text = "not downloaded: the rules did not take it when it was tried again"
    elif job.step == "delete":
        waiting = f"will be deleted from the server{when}, if it stays as it is"
        text = f"not deleted from the server: {text}" if job.attempts and job.status != "running" else waiting
    events = tuple(Event(line.at, f"{line.event} {line.text}".strip()) for line in log)
    return Answer(job.file or "", "dropped" if is_dropped else job.status, f"job {job.id}: {text}", events)


def _processing(file: items.ItemHistory) -> Answer:
    newest = {job.step: job.status for job, _ in sorted(file.jobs)} | dict.fromkeys(file.dropped, "dropped")
    state = next(
        (status for status in ("failed", "running", "pending", "dropped") if status in newest.values()), "done"
    )
    steps = ", ".join(f"{step} {status}" for step, status in newest.items())
    events = [Event(line.at, f"{job.step}: {line.event} {line.text}".strip()) for job, log in file.jobs for line in log]
    return Answer(file.path, state, steps or "no step is left to run on it", tuple(sorted(events, key=lambda e: e.at)))


class FileTrace(NamedTuple):
    name: str
    stops: list[tuple[Summary, Answer]]  # pollers, then subscribers, then workers

    @property
    def events(self) -> list[tuple[Event, Summary, str]]:
        """What, where and to which path, oldest first."""
        polled_here = any(feed.traits.polls for feed, _ in self.stops)
        events = [
            (event, feed, answer.file)
            for feed, answer in self.stops
            for event in answer.events
            if not (event.hearsay and polled_here and not feed.traits.relays)
        ]
        return sorted(events, key=lambda each: each[0].at)

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "stops": [feed.whose | answer.as_json() for feed, answer in self.stops],
            "events": [
                feed.whose | {"at": moment(event.at), "file": file, "text": event.text}
                for event, feed, file in self.events
            ],
        }


class Search:
    def __init__(self, feeds: Iterable[Summary], query: str) -> None:
        """By whole name, path or URL; failing that, by the start of a name."""
        self._feeds = sorted(feeds, key=lambda feed: ALL.index(feed.program))
        self.problems: set[str] = set()
        spellings = {
            path for path in map(path_in, (query, query.strip(), _unescaped(query))) if posixpath.basename(path)
        }
        self.files = self._follow(sorted(spellings))
        similar = [] if self.files else self._names_starting(spellings)
        self.files += self._follow(similar[:MOST_NAMES])
        self.more = len(similar) > MOST_NAMES

    def _follow(self, paths: Sequence[str]) -> list[FileTrace]:
        traces = {path: FileTrace(posixpath.basename(path), []) for path in paths}
        # A worker knows a file by the name that it was stored under, in a directory of its own.
        stored_as = {path: {trace.name} for path, trace in traces.items()}

        def look(feed: Summary, database: Database) -> None:
            for path, trace in traces.items():
                for wanted in sorted(stored_as[path]) if feed.traits.processes else [path]:
                    trace.stops.extend((feed, answer) for answer in on_record(feed.program, database, wanted))
                receipts = Receipts(database).named(trace.name)
                stored_as[path].update(posixpath.basename(receipt.target) for receipt in receipts)

        if paths:
            self._in_each_state(look)
        return [trace for trace in traces.values() if trace.stops]

    def _names_starting(self, starts: set[str]) -> list[str]:
        names: set[str] = set()

        def look(feed: Summary, database: Database) -> None:
            for start in starts:
                answers = on_record(feed.program, database, start, prefix=True)
                names.update(posixpath.basename(answer.file) for answer in answers)

        if starts:
            self._in_each_state(look)
        return sorted(names)

    def _in_each_state(self, look: Callable[[Summary, Database], None]) -> None:
        for feed in self._feeds:
            try:
                with reading(feed) as database:
                    look(feed, database)
            except StateError as error:
                self.problems.add(str(error))


def _unescaped(shown: str) -> str:
    """Undo `printable`, so that a name can be searched for as the page shows it."""

    def character(escape: re.Match[str]) -> str:
        char = escape[0].encode().decode("unicode_escape")
        return chr(0xDC00 + ord(char)) if "\x80" <= char <= "\xff" else char

    return ESCAPE.sub(character, shown)
