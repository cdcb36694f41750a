"""The buttons of jobs and feeds, in Chromium, and the commands that do the same."""

import csv
import os
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from sr_poll.model import HOUR
from sr_poll.store.database import Database
from sr_poll.store.jobs import Jobs
from sr_poll.store.journal import Arrival, Journal
from sr_poll.system import places
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.processes import free_port
from tests.web.test_web_browser import browser, local_poller, press, running, serve, visit  # noqa: F401


@pytest.fixture
def page(serve, visit):  # noqa: F811
    serve(port := free_port(), "--no-token")
    page = visit(port)
    page.on("dialog", lambda dialog: dialog.accept())
    return page


@pytest.fixture
def stage(tmp_path):
    """Each step is a shell line, and notes in `runs` its name and its parameter `day`."""

    def make(*settings, **steps):
        (tmp_path / "in").mkdir(exist_ok=True)
        lines = [f"watch: [{tmp_path}/in]", "settle: 0", *settings, "steps:"]
        for name, step in steps.items():
            body, more = step if isinstance(step, tuple) else (step, "retries: 0")
            script = put(tmp_path, f"{name}.sh", f"cd {tmp_path}; echo {name}$SR_PARAM_day >> runs\n{body}\n".encode())
            lines.append(f"- {{name: {name}, run: [sh, {script}], {more}}}")
        return Program("work", "decode", *lines, suffix=".yaml")

    return make


@contextmanager
def not_refreshed(page):
    """For pressing a button that the page would by then have taken away."""

    def refuse_refreshes(route):
        is_refresh = (route.request.method, route.request.resource_type) == ("GET", "fetch")
        route.abort() if is_refresh else route.continue_()

    page.route("**/*", refuse_refreshes)
    yield
    page.unroute("**/*")
    page.clock.fast_forward(5000)


def runs(tmp_path):
    return (tmp_path / "runs").read_text().split() if (tmp_path / "runs").exists() else []


def buttons(page, id):
    return page.locator("tr", has=page.get_by_role("link", name=f"decode #{id}", exact=True)).get_by_role("button")


def statuses(program):
    return {job["id"]: job["status"] for job in program.json("jobs", "--limit", "0")}


def add_failed(name, count):
    with Database(places.state_file("work", name)) as database, database.transaction():
        for number in range(count):
            Jobs(database).add("one", headline=f"one {number}", now=number, status="failed", error="exit 1")


@pytest.mark.parametrize("source", ["sftp", "ftp"], indirect=True)
def test_a_download_that_waits_can_be_tried_now(source, amqp, tmp_path, page, running):  # noqa: F811
    files = [put(source.root, name) for name in "abcd"]
    fetch = subscriber(source, amqp, tmp_path / "in", "accept .*")
    poller(source, amqp, "accept .*").run("once")
    for file in files:
        file.rename(f"{file}.away")
    fetch.run("once", expect=1)
    with Database(places.state_file("subscribe", "fetch")) as database:
        database.execute("UPDATE job SET not_before = ?", time.time() + HOUR)  # as after many tries
    for file in files:
        os.rename(f"{file}.away", file)
    ids = {job["file"][-1]: job["id"] for job in fetch.json("jobs", "--status", "pending")}
    running(fetch.foreground())

    def has(names):
        return fetch.wait(lambda: tree(tmp_path / "in").keys() == set(names))

    page.goto(f"/jobs/subscribe/fetch/{ids['a']}")
    press(page, "Retry", "1 waiting job to be tried now")
    has("a")
    assert fetch.run("retry", ids["b"]).stdout == "1 waiting job to be tried now\n"
    has("ab")
    page.goto(f"/jobs/subscribe/fetch/{ids['c']}")
    press(page, "Drop", "1 job dropped")
    expect(page.locator(".log")).to_contain_text("dropped by the operator")
    page.goto("/")
    press(page, "Retry failed", "1 waiting job to be tried now")
    has("abd")


def test_every_job_can_be_reached_and_all_failed_ones_dropped(stage, page):
    work = stage(one="true")
    Program("work", "other", suffix=".yaml")
    add_failed("decode", 130)
    add_failed("other", 100)
    work.run("add", "one")
    page.goto("/jobs")
    seen = []
    for shown in ("1 to 100", "101 to 200", "201 to 231"):
        expect(page.get_by_label("Pages").first).to_contain_text(f"{shown} of 231")
        seen += page.locator("td a.name").all_inner_texts()
        if (next_page := page.get_by_role("link", name="Next")).count():
            next_page.first.press("Enter")
    assert len(set(seen)) == len(seen) == 231 and seen[-1] == "decode #131"
    page.goto("/jobs/work/decode?status=failed&page=2")
    expect(buttons(page, 1)).to_have_text(["Retry", "Drop"])
    press(page, "Drop failed", "130 jobs dropped")
    expect(page.locator("table")).to_have_text("No failed jobs")
    assert statuses(work) == {131: "pending"} and page.goto("/jobs?page=x").status == 400


def test_a_job_whose_file_was_replaced_or_is_gone_keeps_its_log_until_it_is_dropped(stage, tmp_path, page):
    work = stage(one="echo bad table; exit 1")
    for name in "ab":
        put(tmp_path / "in", name)
        work.run("once", expect=1)
    with not_refreshed(page):
        page.goto("/jobs/work/decode/1")
        put(tmp_path / "in", "a", b"a newer one")
        (tmp_path / "in/b").unlink()
        press(page, "Retry", "job 1 cannot run again: its file has been replaced")
    expect(page.get_by_role("button")).to_have_text(["Drop"])
    work.run("once", expect=1)
    said = work.run("retry", expect=1)
    assert said.stdout == "1 failed job queued again\n"
    assert "job 1 cannot run again: its file has been replaced" in said.stderr and "no longer at" in said.stderr
    assert "cannot run again" in work.run("reset", 1, expect=1).stderr
    work.run("once", expect=1)
    assert statuses(work) == {1: "failed", 2: "failed", 3: "failed"} and len(runs(tmp_path)) == 4
    page.reload()
    expect(page.locator(".log")).to_contain_text("bad table")
    press(page, "Drop", "1 job dropped")
    expect(page.locator("main")).to_contain_text("It may have been dropped")
    expect(page.get_by_role("alert")).to_be_hidden()
    assert 1 not in statuses(work)


def test_reset_keeps_the_job_its_log_and_its_parameters(stage, tmp_path, page):
    work = stage(one="test -e mended", two=("true", "after: one"))
    put(tmp_path / "in", "a")
    work.run("once", expect=1)
    (tmp_path / "mended").touch()
    page.goto("/jobs/work/decode/1")
    press(page, "Reset", "one will run again")
    expect(page.locator(".heading .badge")).to_have_text("pending")
    expect(page.locator(".log .badge")).to_have_text(["started", "failed", "requeued"])
    expect(page.get_by_role("alert")).to_be_hidden()
    work.run("once")
    by_hand = work.run("add", "one", tmp_path / "in/a", "day=5").stdout.strip()
    work.run("once")
    page.goto(f"/jobs/work/decode/{by_hand}")
    press(page, "Reset", "one will run again")
    work.run("once")
    work.run("reset", 1)
    work.run("once")
    assert runs(tmp_path) == ["one", "one", "two", "one5", "two5", "one5", "two5", "one", "two"]


def test_reset_runs_at_once_and_leaves_another_steps_waiting_job(stage, tmp_path, page, running):  # noqa: F811
    work = stage(one="true", other=("exit 1", "retries: 5, retry_delay: 1h"))
    put(tmp_path / "in", "a")
    running(work.foreground())
    (waiting,) = work.wait(lambda: [job for job in work.json("jobs", "--status", "pending") if job["attempts"]])
    page.goto("/jobs")
    expect(buttons(page, 2)).to_have_text(["Retry", "Drop"])
    press(page, "Reset", "one will run again")
    work.wait(lambda: runs(tmp_path) == ["one", "other", "one"])
    assert work.json("jobs", "--step", "other") == [waiting]
    press(page, "Retry", "1 waiting job to be tried now")
    work.wait(lambda: runs(tmp_path) == ["one", "other", "one", "other"])


def test_reset_is_not_offered_once_the_file_has_moved_on(stage, tmp_path, page):
    work = stage(f"move_to: {tmp_path}/out", one="true")
    put(tmp_path / "in", "a")
    work.run("once")
    page.goto("/jobs")
    expect(page.locator("td .badge")).to_have_text(["done", "done"])
    expect(page.get_by_role("button")).to_have_count(0)
    page.goto("/jobs/work/decode/1")
    expect(page.locator("main")).to_contain_text("its file is no longer at")


def test_a_press_counts_once_shows_at_once_and_keeps_the_focus(stage, tmp_path, page, running):  # noqa: F811
    work, poll, pressed = stage(one="true"), local_poller(tmp_path / "source"), []
    for _ in range(4):
        work.run("add", "one")
    with Database(places.state_file("work", "decode")) as database:
        for id in range(1, 5):
            Jobs(database).fail(id, time.time(), "exit 1")
    running(poll.foreground())
    poll.wait(lambda: poll.status()["good_pass_at"])
    page.on("request", lambda request: request.method == "POST" and pressed.append(request.url.split("/", 3)[3]))

    def double_click(button, changed):
        """Its second half comes when the page has changed under the pointer."""
        button.hover()
        for count in (1, 2):
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            expect(changed).to_be_visible()
            expect(page.get_by_role("button").first).to_be_enabled()

    page.goto("/feed/poll/partner")
    double_click(page.get_by_role("button", name="Pause", exact=True), page.get_by_role("button", name="Resume"))
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('dl'))")
    page.keyboard.down("Enter")
    expect(page.get_by_role("button", name="Poll now")).to_be_focused()
    expect(page.get_by_role("button", name="Poll now")).to_be_enabled()
    page.keyboard.down("Enter")  # it is held
    page.keyboard.up("Enter")

    page.goto("/jobs?status=failed")
    double_click(buttons(page, 4).first, page.get_by_role("link", name="3 failed"))
    buttons(page, 3).first.press("Enter")
    expect(page.get_by_role("link", name="decode #2")).to_be_focused()
    work.run("drop", 1)
    page.clock.fast_forward(5000)
    expect(page.get_by_role("link", name="1 failed")).to_be_visible()
    expect(page.get_by_role("link", name="decode #2")).to_be_focused()
    expected = [
        "do/pause/poll/partner",
        "do/resume/poll/partner",
        "jobs/work/decode/4/retry",
        "jobs/work/decode/3/retry",
    ]
    assert pressed == expected


def test_the_list_shows_the_end_of_the_output_as_plain_text(stage, tmp_path, page):
    work = stage(one=r"seq 500; printf '10%%\r99%%\r\n\033]0;title\007\033[1;31mno such table\033(B\033[m\n'; exit 3")
    put(tmp_path / "in", "a")
    work.run("once", expect=1)
    page.goto("/jobs")
    expect(page.locator("td small")).to_have_text("exit 3: 500 · 99% · no such table")
    assert "one a: exit 3: 500 · 99% · no such table\n" in work.run("jobs").stdout
    page.get_by_role("link", name="decode #1").click()
    expect(page.locator(".log pre").last).to_contain_text("499 500 99% no such table")


def test_the_report_leads_from_all_feeds_to_the_days_of_one_and_their_csv(page):
    Program("poll", "radar")
    with Database(places.state_file("poll", "radar")) as database:
        Journal(database).note_arrivals([Arrival("a", kind="repeat")], time.time())  # for a long note
        for hours in (0, 24 * 10):
            Journal(database).note_arrivals([Arrival("a", 2_000_000, 4, size_rounded=True)], time.time() - hours * HOUR)
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("link", name="Report").click()
    expect(page.locator("tbody td.number")).to_have_text(["2", "~4.0 MB", "4s", "4s", "4s", "0"])
    page.get_by_role("link", name="7 days").click()
    page.get_by_role("link", name="radar").click()
    expect(page.locator(".total td.number")).to_have_text(["1", "~2.0 MB", "4s", "4s", "4s", "0"])
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    days = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert len(days) == 8 and sum(int(day["bytes"]) for day in days) == 2_000_000
