"""The pages. Each is also served under /api, as JSON."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from flask import Blueprint, Response, abort, current_app, jsonify, make_response, render_template, request, url_for

from sr_poll.config.redaction import redacted
from sr_poll.errors import ConfigError, StateError
from sr_poll.model import printable, to_bytes
from sr_poll.operations import report as reports
from sr_poll.operations.history import MOST_PAGES, Search
from sr_poll.operations.jobs import between, job_as_json, job_counts, with_log
from sr_poll.operations.status import Summary, reading
from sr_poll.operations.words import moment
from sr_poll.store.jobs import STATUSES, Job, LogLine
from sr_poll.store.journal import Arrival, Journal
from sr_poll.store.totals import Period, Totals
from sr_poll.web import charts
from sr_poll.web.board import Board, tally
from sr_poll.web.paging import asked_number, asked_page

JOBS_A_PAGE = 100
JOB_ORDER = ("failed", "running", "pending", "done")
LONGEST_QUERY = 4096
JOB_ID = f"int(max={2**63 - 1})"

pages = Blueprint("page", __name__)


def board() -> Board:
    found: Board = current_app.extensions["board"]
    return found


def known_feed(program: str, label: str) -> Summary:
    return board().find(program, label) or abort(404, f"There is no {label} in sr_{program}.")


def known_job(feed: Summary, id: int) -> tuple[Job, list[LogLine]]:
    return with_log(feed, id) or abort(404, f"{feed.label} has no job {id}. It may have been dropped, or be too old.")


@pages.get("/")
def overview() -> Response:
    feeds = board().feeds()
    counts = tally(feeds)
    return _answer(
        "overview.html",
        lambda: {"counts": counts, "feeds": [feed.as_json() for feed in feeds]},
        feeds=feeds,
        counts=counts,
        last_day=_last_day,
    )


@pages.get("/feed/<program>/<path:label>")
def feed(program: str, label: str) -> Response:
    feed, now = known_feed(program, label), time.time()
    windows: dict[charts.Window, list[Period]] = {}
    files: list[tuple[float, Arrival]] = []
    errors: list[tuple[float, str]] = []
    problems = []
    try:
        with reading(feed) as database:
            journal, totals = Journal(database), Totals(database)
            windows = {window: window.periods(totals, now) for window in (charts.LAST_DAY, charts.LAST_WEEK)}
            files, errors = journal.recent_files(), journal.recent_errors()
    except StateError as error:
        problems = [str(error)] if all(trouble.text != str(error) for trouble in feed.troubles) else []

    def as_json() -> dict[str, Any]:
        return feed.as_json() | {
            **{
                window.name: [
                    each._asdict() | {"start": moment(each.start), "delay_mean": each.delay_mean} for each in periods
                ]
                for window, periods in windows.items()
            },
            "recent_files": [{"at": moment(at), **file._asdict()} for at, file in files],
            "recent_errors": [{"at": moment(at), "text": text} for at, text in errors],
            "problems": problems,
        }

    return _answer("feed.html", as_json, feed=feed, windows=windows, files=files, errors=errors, problems=problems)


@pages.get("/search")
def search() -> Response:
    """`q` is what someone typed, and `file` is exactly the URL of a story."""
    query, file = request.args.get("q", ""), unquote(request.args.get("file", ""), errors="surrogateescape")
    if len(query + file) > LONGEST_QUERY:
        abort(400, f"A name may have at most {LONGEST_QUERY} characters.")
    found, page = Search(board().feeds()), min(asked_number(), MOST_PAGES)
    stories = found.story(file, page, request.args.get("version")) if file else found.find(query, page)
    problems, overdue = sorted(found.problems), found.overdue(query)

    def as_json() -> dict[str, Any]:
        files = [story.as_json() for story in stories]
        missing = [feed.whose | {"file": name} for feed, name in overdue]
        return {"files": files, "overdue": missing, "page": found.page, "more": found.more, "problems": problems}

    values: dict[str, Any] = {"query": query or file, "asked": {name: request.args.get(name) for name in ("q", "file")}}
    values |= {"stories": stories, "found": found, "overdue": overdue}
    return _answer("search.html", as_json, **values, problems=problems)


def search_link(path: str) -> str:
    """Older state may have a key in a file's URL."""
    return url_for("page.search", q=printable(path if redacted(path) == path else path.rpartition("/")[2]))


def story_link(url: str, version: str | None = None) -> str:
    """Its bytes are escaped once more, as they need not be UTF-8."""
    if redacted(url) != url:
        return search_link(url)
    anchor = version and f"v{version}"
    return url_for("page.search", file=quote(to_bytes(url), safe="/:@"), version=version, _anchor=anchor)


@pages.get("/jobs")
@pages.get("/jobs/<program>/<label>")
def jobs(program: str = "", label: str = "") -> Response:
    status = request.args.get("status")
    if status not in (None, *STATUSES):
        abort(400, f"The status is one of {', '.join(STATUSES)}.")
    only = known_feed(program, label) if program else None
    problems, counted = [], []
    for feed in [only] if only else [feed for feed in board().feeds() if feed.traits.has_jobs]:
        try:
            counted.append((feed, job_counts(feed)))
        except StateError as error:
            problems.append(str(error))
    counts = {name: sum(its[name] for _, its in counted) for name in STATUSES}
    shown = [status] if status else JOB_ORDER
    paging = asked_page(sum(counts[name] for name in shown), JOBS_A_PAGE)
    rows, first = [], paging.first
    for name in shown:
        if first < counts[name] and first + JOBS_A_PAGE > 0:
            rows += between([feed for feed, its in counted if its[name]], name, max(0, first), first + JOBS_A_PAGE)
        first -= counts[name]

    def as_json() -> dict[str, Any]:
        records = [feed.whose | job_as_json(feed.program, job) for feed, job in rows]
        return {"counts": counts, "jobs": records, "page": paging.number, "pages": paging.last, "problems": problems}

    values = {"only": only, "status": status, "counts": counts, "rows": rows, "paging": paging, "problems": problems}
    return _answer("jobs.html", as_json, **values)


@pages.get(f"/jobs/<program>/<label>/<{JOB_ID}:id>")
def job(program: str, label: str, id: int) -> Response:
    feed = known_feed(program, label)
    job, log = known_job(feed, id)
    return _answer("job.html", lambda: feed.whose | job_as_json(program, job, log), feed=feed, job=job, log=log)


@pages.get("/report")
@pages.get("/report/<program>/<path:label>")
def report(program: str = "", label: str = "") -> Response:
    """Each feed's totals, or one feed's days."""
    only, as_csv = known_feed(program, label) if program else None, "csv" in request.args
    asked: dict[str, Any] = {name: request.args.get(name) or None for name in ("since", "until")}
    try:
        days = reports.chosen_days(**asked)
    except ConfigError as error:
        abort(400, str(error))
    found, problems = [], []
    for feed in [only] if only else sorted(board().feeds(), key=lambda feed: (feed.program, feed.label)):
        try:
            found.append(reports.report(feed, days, by_day=bool(only or as_csv or request.blueprint == "api")))
        except StateError as error:
            if as_csv:
                raise  # a file cannot say what it lacks
            problems.append(str(error))
    if as_csv:
        response = Response(reports.as_csv(found).encode("utf-8-sig"), mimetype="text/csv")
        response.headers["Content-Disposition"] = f"attachment; filename=report-{reports.as_day(days.stop - 1)}.csv"
        return response

    def as_json() -> dict[str, Any]:
        return {"days": [line for each in found for line in each.as_json()], "problems": problems}

    values = {"only": only, "asked": asked, "days": days, "found": found, "problems": problems}
    return _answer("report.html", as_json, reports=reports, **values)


def _answer(template: str, as_json: Callable[[], dict[str, Any]], **values: Any) -> Response:
    if request.blueprint == "api":
        return jsonify(redacted(as_json()))
    return make_response(render_template(template, **values))


def _last_day(feed: Summary, now: float) -> list[Period]:
    if feed.new_file_at and feed.new_file_at >= charts.GLANCE.first(now):
        with suppress(StateError), reading(feed) as database:
            return charts.GLANCE.periods(Totals(database), now)
    return []
