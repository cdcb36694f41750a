"""The page over states that are written here."""

import base64
import configparser
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from html import unescape

import pytest
import yaml
from lxml import html
from prometheus_client.parser import text_string_to_metric_families

from sr_poll.config.programs import SERVICES
from sr_poll.errors import ConfigError, StateError
from sr_poll.model import DAY, HOUR, printable
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Arrival, Journal
from sr_poll.store.receipts import Receipt, Receipts
from sr_poll.store.record import Known, Record
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile
from sr_poll.web import access, board
from sr_poll.web.app import create_app
from tests.rig.commands import run
from tests.rig.processes import CHECKOUT

TOKEN = "0123456789abcdef0123"
FROM_THE_PAGE = {"Origin": "http://localhost"}


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(board, "FRESH_FOR", 0)
    return create_app().test_client()


@pytest.fixture
def state():
    """Makes a state, and holds its lock if it is to pass for running."""
    locks, databases = [], []

    def make(program, name, running=True):
        pidfile = Pidfile(places.state_dir(program, name))
        locks.append(pidfile.claim())
        pidfile.write_notes({"feeds": []})
        if not running:
            os.close(locks.pop())
        databases.append(Database(places.state_file(program, name)))
        return databases[-1]

    yield make
    for database in databases:
        database.close()
    for lock in locks:
        os.close(lock)


def page(client, path, **query):
    response = client.get(path, query_string=query)
    assert response.status_code == 200, response.text
    return html.fromstring(response.text)


def text_of(element):
    return " ".join(element.text_content().split())


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name, sample.labels["config"], sample.labels.get("state")): sample.value
        for family in families
        for sample in family.samples
    }


def record(database, *names, directory="/out"):
    Record(database).set_origin("sftp://host", False)
    Record(database).queue(directory, [Known(name, 4, True, None, 0, None, time.time()) for name in names])


def test_trouble_comes_first(client, state):
    now = time.time()
    state("poll", "a-fine")
    state("poll", "b-stopped", running=False)
    Jobs(state("work", "c-jobs")).add("step", headline="step", now=now, status="failed", error="exit 1")
    Journal(state("poll", "d-late")).note_trouble("expect", "late", "no file since noon", now)
    Journal(state("subscribe", "e-failing")).note_trouble("login", "failing", "530 Login incorrect", now - 3 * HOUR)
    overview = page(client, "/")
    order = ["e-failing", "d-late", "c-jobs", "b-stopped", "a-fine"]
    assert overview.xpath("//a[@class='name']/text()") == order
    assert overview.xpath("//h1/text()") == ["3 need attention"]
    assert "for 3h 530 Login incorrect" in text_of(overview)
    assert [feed["name"] for feed in client.get("/api/").json["feeds"]] == order


def test_healthz_is_200_only_while_something_runs_and_nothing_is_wrong(client, state):
    state("poll", "spare", running=False)
    assert client.get("/healthz").status_code == 503
    assert page(client, "/").xpath("//h1/text()") == ["Nothing is running"]
    journal = Journal(state("poll", "radar"))
    assert client.get("/healthz").status_code == 200
    journal.note_trouble("expect", "late", "nothing came", time.time())
    response = client.get("/healthz")
    assert (response.status_code, response.json["late"]) == (503, 1)


def test_charts_put_arrivals_in_their_window_and_to_scale(client, state):
    journal, now = Journal(state("poll", "radar")), time.time()
    journal.note_arrivals([Arrival("old", 1, 600)] * 7, now - 3 * DAY)
    journal.note_arrivals([Arrival("a", 1, 10), Arrival("b", 1, 50)], now - 12 * HOUR)
    journal.note_arrivals([Arrival("c")] * 4, now)
    journal.note_arrivals([Arrival("from before the clock was set back")], now + DAY)
    data = client.get("/api/feed/poll/radar").json
    assert [(p["files"], p["delay_mean"]) for p in data["day"]] == [(2, 30), (4, None)]
    assert [p["files"] for p in data["week"]] == [7, 2, 4]
    arrivals, delays = page(client, "/feed/poll/radar").xpath("//svg")[:2]
    assert arrivals.xpath(".//rect/@height") == ["50.0%", "100.0%"]
    assert [float(x[:-1]) for x in arrivals.xpath(".//rect/@x")] == pytest.approx([47, 97], abs=2)
    assert delays.xpath(".//rect/@height") == ["83.33%", "50.0%"]
    assert page(client, "/").xpath("//td[@data-label='last day']/text()") == ["6"]


@pytest.mark.parametrize(
    "name", ["<img src=x>\"'&{{7}}.txt", "caf\udce9.txt", "two\nlines\x1b[2J", "evil\u202etxt.exe", "a#b?c%41 +", "\\n"]
)
def test_a_remote_name_stays_text_and_its_link_finds_it(client, state, name):
    database, worker, now = state("poll", "radar"), state("work", "decode"), time.time()
    record(database, name)
    Journal(database).note_arrivals([Arrival(f"/out/{name}")], now)
    Jobs(worker).add("step", file=f"/in/{name}", params={name: name}, headline=name, now=now)
    (link,) = page(client, "/feed/poll/radar").xpath("//a[@class='file']/@href")
    story = html.fromstring(client.get(link).text)
    assert story.xpath("//h1/text()") == [printable(f"sftp://host/out/{name}")]
    assert story.xpath("//td//a[@class='name']/text()") == ["radar"]
    links = page(client, "/search", q=printable(name)).xpath("//a[@class='file']/@href")
    headings = [html.fromstring(client.get(link).text).xpath("string(//h1)") for link in links]
    assert headings == [printable(f"sftp://host/out/{name}"), printable(f"/in/{name}")]
    for shown in (story, page(client, "/feed/poll/radar"), page(client, "/jobs/work/decode/1")):
        assert printable(name) in shown.text_content()
        assert not shown.xpath("//main//img")
    assert page(client, "/jobs").xpath("//a[@class='name']/text()") == ["decode #1"]


def test_a_config_with_an_odd_name_has_a_page(client, state):
    state("poll", "caf\udce9 #1?")
    (link,) = page(client, "/").xpath("//a[@class='name']/@href")
    assert page(client, link).xpath("//h1/text()") == ["caf\\xe9 #1?"]
    assert samples(client)["sr_poll_running", "caf\\xe9 #1?", None] == 1


def test_search_follows_a_file_of_format_1_that_was_stored_under_another_name(client, state):
    record(state("poll", "radar"), "scan.gif", "scan.gif.md5", "other.gif")
    url, now = "sftp://host/out/scan.gif", time.time()
    receipt = Receipt("/in/renamed.gif", "scan.gif", url, "/out/scan.gif", "Downloaded", now + 1)
    Receipts(state("subscribe", "fetch")).add([receipt], now)
    Jobs(state("work", "decode")).add(
        "step", file=receipt.target, headline="", now=now + 2, status="failed", error="no"
    )

    def found(query):
        files = client.get("/api/search", query_string={"q": query}).json["files"]
        return {file["name"]: [event["name"] for event in file["events"]] for file in files}

    story = {"scan.gif": ["radar", "fetch", "decode"]}
    assert found("scan.gif") == found(url) == found(" scan.gif ") == story
    assert found("sca") == story | {"scan.gif.md5": ["radar"]}
    assert found("") == found("/") == found("absent") == found("\\ud800\0") == {}
    assert client.get("/search", query_string={"q": "x" * 5000}).status_code == 400


def test_search_says_when_more_names_match(client, state):
    record(state("poll", "radar"), *(f"scan{number:02}" for number in range(25)))
    answers = [client.get(f"/api/search?q=scan&page={number}").json for number in (1, 2, 3)]
    assert [(len(answer["files"]), answer["more"]) for answer in answers] == [(20, True), (5, False), (0, False)]
    assert client.get("/search?q=scan&page=0").status_code == 400


def test_an_old_failed_job_is_not_buried_by_newer_ones(client, state):
    database = state("work", "decode")
    with database.transaction():
        for number in range(150):
            Jobs(database).add("step", headline="", now=number, status="done" if number else "failed")
    assert [job["id"] for job in client.get("/api/jobs").json["jobs"][:3]] == [1, 150, 149]
    assert "1 to 100 of 150" in text_of(page(client, "/jobs"))
    assert len(client.get("/api/jobs/work/decode?status=failed").json["jobs"]) == 1
    assert client.get("/jobs?status=lost").status_code == 400


def test_the_message_in_a_subscribers_job_is_never_shown(client, state):
    message = base64.b64encode(b"ftp://user:hunter2@host/a.txt").decode()
    jobs = Jobs(state("subscribe", "fetch"))
    jobs.add("download", file="ftp://user@host/a.txt", params={"message": message}, headline="a.txt", now=1)
    config = places.config_root() / "subscribe/fetch.conf"
    config.parent.mkdir()
    config.write_text("broker local:\nexchange xs_a\ndirectory /in\naccept .*\n")
    paths = ("/jobs", "/jobs/subscribe/fetch/1", "/search?q=a.txt")
    outputs = [client.get(prefix + path).text for path in paths for prefix in ("", "/api")]
    outputs += [run("sr_subscribe", "jobs", "fetch", *words).stdout for words in (["1"], ["--json"], ["1", "--json"])]
    for output in outputs:
        assert "a.txt" in output and message not in output


@pytest.mark.parametrize("damage", [lambda whole: b"", lambda whole: b"x" * 9000, lambda whole: whole[:4096]])
def test_one_damaged_state_is_reported_and_hides_no_other(client, state, damage):
    record(state("poll", "radar"), "scan.gif")
    broken = state("work", "broken")
    broken.close()
    broken.path.write_bytes(damage(broken.path.read_bytes()))
    for path in ("/", "/feed/work/broken", "/jobs", "/search?q=scan.gif"):
        assert "is damaged" in text_of(html.fromstring(client.get(path).text))
        assert client.get(path).status_code == client.get(f"/api{path}").status_code == 200
    assert client.get("/api/search?q=scan.gif").json["files"]
    assert "is damaged" in client.get("/api/jobs/work/broken/1").json["error"]
    served = samples(client)
    assert served["sr_poll_health", "broken", "failing"] == served["sr_poll_backlog", "radar", None] == 1
    assert ("sr_poll_backlog", "broken", None) not in served


def test_a_url_names_only_what_exists(client, state):
    state("poll", "radar")
    before = set(places.state_root().rglob("*"))
    for tail in ("poll/absent", "poll/radar/absent", "work/radar", "trusted/radar", "poll/..%2Fpoll%2Fradar"):
        assert client.get(f"/feed/{tail}").status_code == 404
        assert client.post(f"/do/pause/{tail}", headers=FROM_THE_PAGE).status_code == 404
    assert client.get("/jobs/poll/radar/7").status_code == client.get(f"/jobs/poll/radar/{2**64}").status_code == 404
    assert client.post("/do/retry/poll/radar", headers=FROM_THE_PAGE).status_code == 409
    assert set(places.state_root().rglob("*")) == before


def test_an_action_must_be_a_post_from_the_page(client, state):
    facts, resume = Facts(state("poll", "radar", running=False)), "/do/resume/poll/radar"
    facts.set("paused_until", time.time() + DAY)
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:8080"},
        FROM_THE_PAGE | {"Sec-Fetch-Site": "same-site"},
        {"Host": "other.example", "Origin": "http://other.example", "Sec-Fetch-Site": "same-origin"},
    ):
        assert client.post(resume, headers=headers).status_code == 403
    assert client.get(resume).status_code == 405
    assert facts.get("paused_until")
    assert client.post(resume, headers=FROM_THE_PAGE).status_code == 200
    assert not facts.get("paused_until")


def test_without_a_token_only_loopback_names_are_answered(client):
    for host in ("localhost:1", "127.0.0.1:8664", "[::1]:8664"):
        assert "default-src 'none'" in client.get("/", headers={"Host": host}).headers["Content-Security-Policy"]
        assert client.get("/", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "a@localhost", "[", "a b"):
        assert client.get("/", environ_overrides={"HTTP_HOST": host}).status_code == 403


def test_a_token_guards_everything(state):
    state("poll", "radar")
    client = create_app(TOKEN).test_client()
    for path in ("/", "/api/", "/metrics", "/healthz", "/static/page.css"):
        for wrong in ({}, {"auth": ("me", "é")}, {"auth": (TOKEN, "")}, {"headers": {"Authorization": "Bearer x"}}):
            response = client.get(path, **wrong)
            assert (response.status_code, response.www_authenticate.type) == (401, "basic")
        assert client.get(path, auth=("me", TOKEN), headers={"Host": "wall.example"}).status_code == 200
        assert client.get(path, headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    cross_site = client.post("/do/pause/poll/radar", auth=("me", TOKEN), headers={"Origin": "http://other.example"})
    assert cross_site.status_code == 403


def test_open_monitoring_tells_no_file_url_or_error(state, monkeypatch):
    database, now = state("poll", "radar"), time.time()
    Journal(database).note_arrivals([Arrival("/private/a.gif")], now)
    Journal(database).note_trouble("private", "failing", "ftp://private.example/: 530", now)
    Facts(database).set("missing private", ["private.gif"])
    client = create_app(TOKEN, open_monitoring=True).test_client()
    for path, status in (("/metrics", 200), ("/healthz", 503)):
        assert client.get(path).status_code == client.head(path).status_code == status
        assert "private" not in client.get(path).text
        assert client.get(path, headers={"Host": "other.example"}).status_code == 401
        assert client.options(path).status_code == 401
    for path in ("/", "/api/", "/api/metrics", "/metrics/", "/metrics/../jobs", "/absent"):
        assert client.get(path).status_code == 401
    assert client.post("/do/stop/poll/radar", headers=FROM_THE_PAGE).status_code == 401

    def unreadable(_):
        raise StateError("cannot read /private")

    monkeypatch.setattr(board.Board, "feeds", unreadable)
    assert client.get("/metrics").text == client.get("/healthz").text == "Internal Server Error"


def test_pages_that_start_together_make_one_private_token():
    with ThreadPoolExecutor(8) as threads:
        (token,) = set(threads.map(lambda _: access.own_token(), range(8)))
    (path,) = places.state_root().iterdir()
    assert path.read_text() == f"{token}\n" and path.stat().st_mode & 0o777 == 0o600


def test_a_token_file_may_come_from_any_editor_but_must_be_private():
    access.own_token()
    path = access.own_token_file()
    path.write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert access.own_token() == TOKEN
    path.chmod(0o640)
    assert access.given_token(path) == TOKEN
    with pytest.raises(ConfigError, match="other users may know"):
        access.own_token()
    path.write_text("")
    with pytest.raises(ConfigError, match="remove it"):
        access.own_token()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://bob:hunter2@host/a.txt", "ftp://bob@host/a.txt"),
        ("https://host/?key=hunter2/a.txt", "https://host/?key=***/a.txt"),
        ("https://host/get?id=7&k=hunter2&to=/a.txt", "https://host/get?id=7&k=***&to=/a.txt"),
    ],
)
def test_no_page_shows_a_secret_that_the_state_holds(client, state, url, shown):
    database, worker, now = state("subscribe", "fetch"), state("work", "decode"), time.time()
    Journal(database).note_trouble("download", "failing", f"cannot download {url} today", now)
    Journal(database).note_arrivals([Arrival(url)], now)
    Receipts(database).add([Receipt("/in/a.txt", "a.txt", url, "/a.txt", "Downloaded", now)], now)
    Jobs(database).add("download", file=url, headline=url, now=now, status="failed", error=f"no {url}")
    params = {"to": [url], "db_password": "hunter2"}
    Jobs(worker).add("send", file="/in/a.txt", params=params, headline="", now=now, status="failed", error=f"$ {url}")
    paths = ("/", "/feed/subscribe/fetch", "/jobs", "/jobs/subscribe/fetch/1", "/jobs/work/decode/1", "/search?q=a.txt")
    for path in paths:
        for text in (unescape(client.get(path).text), client.get(f"/api{path}").text):
            assert shown in text and "hunter2" not in text, path


def test_every_metric_in_the_alert_rules_and_the_manual_is_served(client, state):
    database = state("subscribe", "radar")
    Facts(database).set("good_pass_at", 1000)
    Journal(database).note_arrivals([Arrival("a"), Arrival("b")], 2000)
    served = samples(client)
    assert served["sr_poll_files_total", "radar", None] == 2
    assert served["sr_poll_good_pass_timestamp_seconds", "radar", None] == 1000
    (group,) = yaml.safe_load((CHECKOUT / "config/prometheus/alerts.yml").read_text())["groups"]
    expressions = " ".join(rule["expr"] for rule in group["rules"])
    named = re.findall(r'(sr_poll_\w+)(?:\{state="(\w+)"\})?', expressions)
    assert len(named) > 5 and {(name, "radar", health or None) for name, health in named} <= served.keys()
    documented = set(re.findall(r"`(sr_poll_\w+)", (CHECKOUT / "docs/web.md").read_text()))
    assert documented == {name for name, _, _ in served}


@pytest.mark.parametrize("program", SERVICES)
def test_each_service_has_a_unit_whose_command_it_understands(program):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string((CHECKOUT / f"config/systemd/sr_{program}@.service").read_text())
    command, *words = unit["Service"]["ExecStart"].replace("%i", "absent").split()
    done = run(os.path.basename(command), *words, expect=int(unit["Service"]["RestartPreventExitStatus"]))
    assert f"sr_{program}: there is no config 'absent'" in done.stderr


def test_a_feed_that_is_newer_than_the_board_is_found(client, state, monkeypatch):
    monkeypatch.setattr(board, "FRESH_FOR", 3600)
    assert client.get("/feed/poll/radar").status_code == 404
    state("poll", "radar")
    assert client.get("/feed/poll/radar").status_code == 200


def test_an_unknown_option_is_not_passed_over():
    assert "--listen HOST:PORT" in run("sr", "web", "--port", "9000", expect=2).stderr
