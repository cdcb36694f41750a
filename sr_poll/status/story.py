"""What became of a file, as far as a program's own record tells."""

import posixpath
from typing import NamedTuple

from sr_poll.status.words import moment
from sr_poll.store import items
from sr_poll.store.database import Database
from sr_poll.store.jobs import Job, Jobs
from sr_poll.store.journal import Journal
from sr_poll.store.outbox import AFTER_ERROR
from sr_poll.store.receipts import DOWNLOADED, Receipts
from sr_poll.store.record import Record, Story

MOST = 20


class Answer(NamedTuple):
    file: str
    state: str  # a word or two, for programs
    text: str
    events: tuple[tuple[float, str], ...] = ()  # oldest first

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"events": [{"at": moment(at), "text": text} for at, text in self.events]}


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
    if program == "work":
        return [_processing(story) for story in items.stories(database, name, MOST) if fits(story.path, wanted)]
    answers = []
    if program != "poll":
        for receipt in Receipts(database).named(name, 10 * MOST, prefix):
            if prefix or fits(receipt.url, wanted) or fits(receipt.target, wanted):
                stored = receipt.outcome.startswith(DOWNLOADED)
                text = receipt.outcome.replace(DOWNLOADED, f"downloaded to {receipt.target}", int(stored))
                events = [(receipt.published, "announced")] if receipt.published else []
                state = "downloaded" if stored else "not downloaded"
                answers.append(
                    Answer(receipt.url, state, f"{text} at {moment(receipt.at)}", (*events, (receipt.at, text)))
                )
        jobs = Jobs(database)
        answers += [_attempts(jobs, job) for job in jobs.find(name=name, limit=MOST) if fits(job.file or "", wanted)]
    record = Record(database)
    exact = record.story(*wanted.rsplit("/", 1)) if wanted.startswith("/") else None
    stories = [exact] if exact else record.stories(name, 10 * MOST, prefix)
    answers += [announcing(database, story) for story in stories if prefix or fits(f"{story.directory}/{name}", wanted)]
    return answers[:MOST]


def announcing(database: Database, story: Story) -> Answer:
    known = story.known
    events = [(known.arrived_at, "arrived" if not known.changed else "changed")]
    if story.hold == AFTER_ERROR:
        state, text = "failed", f"not announced yet, and will be tried again: {story.note}"
    elif story.hold:
        state, text = "held", f"held, because no queue is bound to {story.hold}; it goes out once one is"
    elif story.waiting:
        reasons = [trouble.text for trouble in Journal(database).troubles() if trouble.topic == "post_broker"]
        state, text = "waiting", ": ".join(["waiting for the broker", *reasons])
    else:
        assert story.left_at is not None
        elsewhere = (story.note or "").startswith("announced")
        state = "announced" if elsewhere or not story.note else "not announced"
        text = f"{story.note or 'announced'} at {moment(story.left_at)}"
        events.append((story.left_at, story.note or "announced"))
    if story.gone_at and not known.details and not story.note:
        text += f"; gone from the server since {moment(story.gone_at)}"
        events.append((story.gone_at, "no longer listed"))
    return Answer(f"{story.directory}/{known.name}", state, text, tuple(sorted(events)))


def _attempts(jobs: Jobs, job: Job) -> Answer:
    log, when = jobs.log(job.id), f" at {moment(job.not_before)}" if job.not_before else ""
    text = {
        "pending": f"will be tried again{when}: {job.error}",
        "running": "being downloaded",
        "failed": f"set aside: {job.error}",
        "done": "done after a retry",
    }[job.status]
    if job.step == "delete" and job.status == "done":
        text = log[-1].text
    elif job.step == "delete":
        waiting = f"will be deleted from the server{when}, if it stays as it is"
        text = f"not deleted from the server: {text}" if job.attempts and job.status != "running" else waiting
    events = tuple((line.at, f"{line.event} {line.text}".strip()) for line in log)
    return Answer(job.file or "", job.status, f"job {job.id}: {text}", events)


def _processing(story: items.Story) -> Answer:
    newest = {job.step: job.status for job, _ in sorted(story.jobs)} | dict.fromkeys(story.dropped, "dropped")
    state = next(
        (status for status in ("failed", "running", "pending", "dropped") if status in newest.values()), "done"
    )
    steps = ", ".join(f"{step} {status}" for step, status in newest.items())
    events = [(line.at, f"{job.step}: {line.event} {line.text}".strip()) for job, log in story.jobs for line in log]
    return Answer(story.path, state, steps or "no step is left to run on it", tuple(sorted(events, key=lambda e: e[0])))
