"""What one program says became of one version of a file."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from sr_poll.config.programs import Program
from sr_poll.operations.words import moment
from sr_poll.store.evidence import Evidence
from sr_poll.store.history import Event
from sr_poll.store.items import MOVE
from sr_poll.store.jobs import DROPPED, Job, LogLine
from sr_poll.store.name_query import path_in
from sr_poll.store.outbox import AFTER_ERROR
from sr_poll.store.receipts import DOWNLOADED, SENT, Receipt
from sr_poll.store.record import Absence, FileHistory

DELETE = "delete"
OF_THE_OUTBOX = ("arrived", "changed", "deleted", "announced", "not announced", "overtaken", "no longer listed")
HANDING_ON = ("announced", "stored", "moved")
NOT_DELIVERED = ("rejected", "skipped", "passed on")
OF_DOWNLOADS = {"stored": "downloaded", "skipped": "not downloaded", "passed on": "not downloaded"}
WITHHELD = ("too old", "too young", "not done", "settling")  # the states of a file that a poller keeps back
ABSENCES = {
    Absence.SEEN_ONCE: "its deletion is announced if the next listing lacks it too",
    Absence.HELD: "its deletion is held, as many went at once: see `deletions`",
    Absence.CONFIRMED: "its deletion is confirmed, and is announced if the next listing lacks it too",
}


class Line(NamedTuple):
    at: float
    text: str
    job: int | None = None  # if it is still there to look at
    hearsay: bool = False  # another program did it, and may have it on record too
    hands_on: bool = False  # the next program may have it from then on
    to: str = ""  # where it was put

    def as_json(self) -> dict[str, object]:
        return {"at": moment(self.at), "text": self.text, **({"job": self.job} if self.job else {})}


class Answer(NamedTuple):
    file: str
    state: str  # a word or two, for programs
    text: str
    events: tuple[Line, ...] = ()  # oldest first
    job: int | None = None  # the one that it waits for, or that has failed

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"events": [line.as_json() for line in self.events]}


def answers(evidence: Evidence, url: str, traits: Program, outage: Sequence[str]) -> list[Answer]:
    """`outage` holds the troubles that keep announcements from leaving."""
    logged = evidence.events
    events = sorted([*logged, *_unlogged(evidence, traits)], key=lambda event: event.at)
    announcing = [event for event in events if event.event in OF_THE_OUTBOX]
    handling = [event for event in events if event.event not in OF_THE_OUTBOX]
    found = []
    if traits.processes and (handling or evidence.item or evidence.jobs):
        found = [_processing(evidence, url, handling)]
    elif handling or evidence.jobs:
        found = _delivering(evidence, url, handling, traits)
    if announcing or evidence.file:
        found.append(_announcing(evidence.file, url, announcing, outage, traits))
    if sighting := evidence.withheld:
        found.append(Answer(url, sighting.verdict or "", sighting.reason, (Line(sighting.since, "listed"),)))
    is_listed = traits.finds_files and (not evidence.file or evidence.file.is_listed)
    return [answer._replace(file=path_in(answer.file)) for answer in found] if is_listed else found


def _unlogged(evidence: Evidence, traits: Program) -> Iterator[Event]:
    """What the rows show, and the history does not."""
    told = {event.event for event in evidence.events}
    if file := evidence.file:
        known = file.known
        if traits.finds_files:
            yield Event(
                known.arrived_at, "deleted" if known.removal else "changed" if known.changed else "arrived", "", ""
            )
        if file.left_at is not None and told.isdisjoint(("announced", "not announced")):
            note = "" if file.hold is not None else file.note or ""
            yield Event(file.left_at, "announced" if file.was_announced else "not announced", "", "", text=note)
        if file.gone_at and (traits.watches or not known.details) and not (known.removal or file.note):
            yield Event(file.gone_at, "no longer listed", "", "")
    if (receipt := evidence.receipt) and told.issubset(OF_THE_OUTBOX):
        yield _as_event(receipt)
    for job in evidence.jobs:
        yield from (_from_log(job, line) for line in evidence.logs.get(job.id, ()) if line.event != "started")


def _as_event(receipt: Receipt) -> Event:
    url, to = receipt.whole_url, "" if receipt.target == receipt.url else receipt.target
    if receipt.outcome.startswith(DOWNLOADED):
        word, text = "stored", receipt.outcome.removeprefix(DOWNLOADED).lstrip(", ")
    elif receipt.outcome.startswith(SENT):
        word, text = "sent", receipt.outcome.removeprefix(SENT).strip()
    else:
        word, text = "applied" if receipt.holds_a_file else "skipped", receipt.outcome
    return Event(receipt.at, word, "", url, to=to, text=text, published=receipt.published)


def _from_log(job: Job, line: LogLine) -> Event:
    word = {"completed": "done", "requeued": "will retry"}.get(line.event, line.event)
    word = "dropped" if line.text == DROPPED else word
    return Event(line.at, word, "", "", text=line.text.partition("\n")[0], step=job.step, job=job.id)


def _announcing(
    file: FileHistory | None, url: str, events: Sequence[Event], outage: Sequence[str], traits: Program
) -> Answer:
    if file and file.hold == AFTER_ERROR:
        state, text = "failed", f"not announced yet, and will be tried again: {file.note}"
    elif file and file.hold:
        when = "with the next run, once one is" if traits.is_a_command else "once one is"
        state, text = "held", f"held, because no queue is bound to {file.hold}; it goes out {when}"
    elif file and file.waiting:
        state, text = "waiting", ": ".join(["waiting for the broker", *outage])
    else:
        ends = [event for event in events if event.event in ("announced", "not announced", "overtaken")]
        last = next((event for event in reversed(ends) if event.event == "announced"), ends[-1])
        state = "announced" if last.event == "announced" else "not announced"
        what, how = (last.event, last.text) if last.version and last.event == "announced" else (_words(last), "")
        text = ", ".join(filter(None, [f"{what} at {moment(last.at)}", how]))
    if events and events[-1].event == "no longer listed":
        text += f"; gone from the server since {moment(events[-1].at)}"
    if file and file.absence:
        text += f"; {ABSENCES[Absence(file.absence)]}"
    elif file and file.known.removal and file.waiting:
        text = f"its deletion is {text}"
    name = next((event.url or event.to for event in events if event.version), url)
    return Answer(name, state, text, _lines(events))


def _delivering(evidence: Evidence, url: str, events: Sequence[Event], traits: Program) -> list[Answer]:
    """How its delivery stands, and then any deletion that is owed. A poller's rejection is told here too."""
    url = next((event.url for event in events if event.url), url)
    found = [_waiting(job, url) for job in evidence.jobs if job.status != "done"]
    found.sort(key=lambda answer: any(job.id == answer.job and job.step == DELETE for job in evidence.jobs))
    is_open = any(job.status != "done" and job.step != DELETE for job in evidence.jobs)
    own = [event for event in events if event.step != DELETE]
    ends = [event for event in own if event.event not in ("queued", "will retry", "failed")]
    if not is_open and (own or not found):
        carried_out = [event for event in ends if event.event not in (*NOT_DELIVERED, "dropped", "superseded", "kept")]
        carried_out.sort(key=lambda event: bool(event.to))
        passed_on = [event for event in ends if event.event == "passed on"]  # whatever came of a repeat of it
        outcome = _outcome(last := (carried_out or passed_on or ends or events)[-1], url, traits)
        kept = [f"; now kept as {event.to}" for event in events if event.event == "kept" and event.at > last.at]
        found.insert(0, outcome._replace(text=outcome.text + "".join(kept[-1:])))
    published = next((event.published for event in events if event.published), None)
    heard = [Line(published, "announced to it", hearsay=True)] if published else []
    return [found[0]._replace(events=(*heard, *_lines(events, evidence.job_ids))), *found[1:]]


def _outcome(event: Event, url: str, traits: Program) -> Answer:
    state = OF_DOWNLOADS.get(event.event) if traits.downloads else None
    if event.event in ("dropped", "superseded"):
        return Answer(url, event.event, f"job {event.job}: {event.text}")
    when = "" if event.event == "rejected" else f" at {moment(event.at)}"
    return Answer(url, state or event.event, _words(event) + when)


def _waiting(job: Job, url: str) -> Answer:
    when = f" at {moment(job.not_before)}" if job.not_before else ""
    text = {
        "pending": f"will be tried again{when}: {job.error}" if job.error else f"will be tried{when}",
        "running": f"being {job.step}ed",
        "failed": f"set aside: {job.error}",
    }[job.status]
    if job.step == DELETE:
        verb = "moved aside on" if job.params.get("move_to") else "deleted from"
        waiting = f"will be {verb} the server{when}, if it stays as it is"
        text = f"not {verb} the server: {text}" if job.attempts and job.status != "running" else waiting
    return Answer(url, job.status, f"job {job.id}: {text}", job=job.id)


def _processing(evidence: Evidence, url: str, events: Sequence[Event]) -> Answer:
    item, jobs, events = evidence.item, sorted(evidence.jobs), list(_without_overtaken(events))
    steps: dict[str, str] = {}
    for event in events:
        # A failure stands when its job is cleared away, unless an operator has given up on it.
        if event.step and (event.event != "dropped" or event.text == DROPPED):
            steps[event.step] = event.event if event.event in ("done", "failed", "dropped") else ""
    if item:
        steps |= {step: "dropped" for step, id in item.jobs.items() if id not in evidence.job_ids and not item.version}
        steps |= {step: "done" for step in item.done if step not in steps}
    steps |= {job.step: job.status for job in jobs}
    state = next((each for each in ("failed", "running", "pending", "dropped") if each in steps.values()), "done")
    causes = {job.step: f" ({_behind(other)})" for job in jobs if (other := evidence.ahead.get(job.id))}
    causes |= {job.step: f" ({job.gist})" for job in jobs if job.error and job.attempts}
    text = ", ".join(f"{step} {status}{causes.get(step, '')}" for step, status in steps.items() if status)
    if state == "done" and events and (events[-1].event in ("abandoned", "dropped") or "" in steps.values()):
        state, text = "not processed", "; ".join(filter(None, [text, events[-1].text]))
    path = item.path if item else next((event.to for event in reversed(events) if event.to), url)
    job = next((job.id for job in jobs if job.status == state != "done"), None)
    shown = [event for event in events if (event.step, event.event) != (MOVE, "done") or not event.version]
    return Answer(path, state, text or "no step is left to run on it", _lines(shown, evidence.job_ids), job)


def _without_overtaken(events: Sequence[Event]) -> Iterator[Event]:
    """A file that is moved aside gets new jobs. How the old ones end says nothing once those have succeeded."""
    done_by: dict[str, int] = {}
    for event in events:
        if event.event == "done" and event.job:
            done_by[event.step] = max(event.job, done_by.get(event.step, 0))
        if event.event not in ("dropped", "will retry") or not event.job or event.job >= done_by.get(event.step, 0):
            yield event


def _behind(other: Job) -> str:
    failure = f", which waits to retry: {other.gist}" if other.attempts and other.status == "pending" else ""
    return f"behind job {other.id}, {other.headline}{failure}"


def _lines(events: Sequence[Event], jobs: Collection[int] = ()) -> tuple[Line, ...]:
    return tuple(
        Line(
            each.at, _words(each), each.job if each.job in jobs else None, hands_on=each.event in HANDING_ON, to=each.to
        )
        for each in events
    )


def _words(event: Event) -> str:
    word, to, text = event.event, event.to, event.text
    if word in (*NOT_DELIVERED, "not announced", "overtaken", "abandoned") or (word == "removed" and not to):
        return text
    if word == "announced":
        return text if text.startswith(word) else ", ".join(filter(None, [f"{word} as {to}" if to else word, text]))
    if word == "applied":
        return f"{text}: {to}" if to else text
    if not to:
        return ": ".join(filter(None, [event.step, word, text]))
    start = {"stored": "downloaded to", "received": "received as", "kept": "kept as", "removed": "removed"}
    return ", ".join(filter(None, [f"{start.get(word, f'{word} to')} {to}", "" if text == word else text]))
