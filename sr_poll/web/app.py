"""The web application: the pages, their buttons, /metrics and /healthz."""

import logging
import time
from collections.abc import Callable, Mapping
from socket import gethostname
from typing import Any

from flask import Flask, Response, abort, jsonify, make_response, render_template, request, url_for
from markupsafe import Markup
from prometheus_client import CONTENT_TYPE_LATEST
from werkzeug.exceptions import HTTPException, InternalServerError

from sr_poll.config.redaction import redacted
from sr_poll.errors import Error
from sr_poll.model import printable
from sr_poll.operations import figures, words
from sr_poll.operations.jobs import obstacle, shown_params
from sr_poll.operations.status import Summary
from sr_poll.store.totals import combined
from sr_poll.web import access, buttons, charts, metrics
from sr_poll.web.board import Board, needs_attention, tally
from sr_poll.web.pages import JOB_ID, board, known_feed, known_job, pages, search_link, story_link

log = logging.getLogger(__name__)


def create_app(token: str | None = None, open_monitoring: bool = False) -> Flask:
    """`open_monitoring` serves /metrics and /healthz without the token."""
    app = Flask(__name__)
    app.extensions["board"] = Board()
    app.before_request(lambda: access.admit(token, open_monitoring))
    app.after_request(access.with_headers)
    app.register_blueprint(pages)
    app.register_blueprint(pages, name="api", url_prefix="/api")
    app.get("/metrics")(_metrics)
    app.get("/healthz")(_health)
    app.post("/do/<action>/<program>/<path:label>", endpoint="feed_button")(_press_for_feed)
    app.post(f"/jobs/<program>/<label>/<{JOB_ID}:id>/<action>", endpoint="job_button")(_press_for_job)
    app.register_error_handler(HTTPException, _refusal)
    app.register_error_handler(Error, lambda error: _refusal(InternalServerError(str(error))))
    _set_up_templates(app)
    return app


def _metrics() -> Response:
    return Response(metrics.exposition(board().feeds()), content_type=CONTENT_TYPE_LATEST)


def _health() -> tuple[Response, int]:
    counts = tally(board().feeds())
    well = not (counts["failing"] or counts["late"]) and bool(counts["ok"] or counts["paused"])
    return jsonify(counts), 200 if well else 503


def _press_for_feed(action: str, program: str, label: str) -> Response:
    board().expire()
    feed = known_feed(program, label)
    return _press(feed, action, buttons.for_feed(feed))


def _press_for_job(action: str, program: str, label: str, id: int) -> Response:
    feed = known_feed(program, label)
    job = known_job(feed, id)[0]
    why_not = obstacle(feed, job)
    if why_not and action != "drop":
        abort(409, f"{feed.label}: job {id} cannot run again: {why_not}")
    return _press(feed, action, buttons.for_job(feed, job, why_not))


def _press(feed: Summary, action: str, offered: Mapping[str, Callable[[Summary], str]]) -> Response:
    if action not in offered:
        abort(409, f"{feed.label}: {action} does not apply now")
    try:
        outcome = f"{feed.label}: {offered[action](feed)}"
    except Error as error:
        abort(409, f"{feed.label}: {error}")
    board().expire()
    log.info("%s, for %s", outcome, request.remote_addr)
    return Response(_as_text(outcome), mimetype="text/plain")


def _refusal(error: HTTPException) -> Response:
    text = _as_text(error.description or error.name)
    if request.path.startswith("/api/"):
        response = jsonify(error=text)
    elif request.method == "POST" or error.code in (401, 403):  # a stranger learns nothing, not even the host's name
        response = Response(text, mimetype="text/plain")
    elif access.is_monitoring():
        response = Response(error.name, mimetype="text/plain")
    else:
        response = make_response(render_template("refusal.html", error=error))
    response.status_code = error.code or 500
    response.headers.extend(header for header in error.get_headers() if header[0] != "Content-Type")
    return response


def _set_up_templates(app: Flask) -> None:
    environment = app.jinja_env
    environment.finalize = _as_text
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(moment=words.moment, span=words.span, ago=words.ago, clock=_clock)
    environment.filters.update(number="{:,}".format)
    environment.filters.update(size=words.size, delay=figures.delay, about=figures.about, combined=combined)
    environment.filters.update(volume=figures.volume, caveats=figures.caveats)
    environment.tests.update(in_trouble=needs_attention)
    environment.globals.update(
        link=_link,
        search_link=search_link,
        story_link=story_link,
        buttons=buttons,
        charts=charts,
        shown_params=shown_params,
        obstacle=obstacle,
    )
    environment.globals.update(legend=figures.LEGEND)
    app.context_processor(lambda: {"now": time.time(), "host": gethostname()})


def _as_text(value: Any) -> Any:
    """Applied to all that a template prints, so that no name hides behind control characters and no secret shows."""
    return printable(redacted(value)) if isinstance(value, str) and not isinstance(value, Markup) else value


def _link(endpoint: str, feed: Summary | None, **values: Any) -> str:
    whose: dict[str, Any] = {"program": feed.program, "label": printable(feed.label)} if feed else {}
    return url_for(endpoint, **whose, **values)


def _clock(instant: float) -> str:
    return time.strftime("%b %d %H:%M:%S", time.gmtime(instant))
