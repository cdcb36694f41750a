"""`sr_poll web` and real services, used through Chromium."""

import socket
from contextlib import ExitStack

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from sr_poll.presence import Presence
from tests.rig.commands import Program, put, run
from tests.rig.processes import Daemon, free_port, program, wait_for_port

PATIENCE = 40_000
TOKEN = "0123456789abcdef0123"
MARKUP = "<img src=x onerror=alert(1)>.dat"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def serve(running, tmp_path):
    def start(port, *options):
        argv = [program("sr_poll"), "web", "--listen", f"127.0.0.1:{port}", *options]
        server = running(Daemon(argv, tmp_path / "web.log"))
        wait_for_port(port, 60, server.output)
        return server

    return start


@pytest.fixture
def visit(browser, running):
    expect.set_options(timeout=PATIENCE)

    def open_page(port, **options):
        page = running(browser.new_context(base_url=f"http://127.0.0.1:{port}", **options)).new_page()
        page.clock.install()
        page.goto("/")
        return page

    return open_page


def press(page, button, outcome):
    page.get_by_role("button", name=button, exact=True).first.click()
    expect(page.get_by_role("status")).to_contain_text(outcome)


def local_poller(source):
    source.mkdir()
    lines = ["broker local:", "exchange xs_test", "destination file:", f"directory {source}", "sleep 1h", "settle 0"]
    poll = Program("poll", "partner", *lines, "accept .*")
    poll.run("setup")
    return poll


def test_an_operator_follows_a_file_and_presses_every_button(tmp_path, running, serve, visit):
    source, mended, runs = tmp_path / "source", tmp_path / "mended", tmp_path / "runs"
    poll = local_poller(source)
    step = f"[sh, -c, 'test -e {mended} || {{ echo table is missing; exit 1; }}; echo >> {runs}']"
    work = Program(
        "work", "decode", f"steps: [{{name: unpack, files: ['.*'], retries: 0, run: {step}}}]", suffix=".yaml"
    )
    lines = ["broker local:", "exchange xs_test", f"base_dir {source}", f"directory {tmp_path}/in", "work decode"]
    fetch = Program("subscribe", "fetch", *lines, "accept .*")
    fetch.run("setup")
    poller, *_ = [running(service.foreground()) for service in (poll, fetch, work)]
    server = serve(port := free_port())
    poll.wait(lambda: poll.status()["good_pass_at"])
    fetch.wait(lambda: Presence(fetch.state).notes() and Presence(work.state).notes())
    page, complaints, requests = visit(port), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: requests.append(request.url))
    expect(page.get_by_role("heading")).to_have_text("All is well")

    put(source, MARKUP)
    press(page, "Poll now", "partner: polling now")
    expect(page.get_by_role("heading")).to_have_text("1 needs attention")
    page.get_by_role("link", name="1 failed job").click()
    page.get_by_role("link", name="decode #1").click()
    expect(page.locator(".log")).to_contain_text("table is missing")
    press(page, "Retry", "1 failed job queued again")
    work.wait(lambda: work.json("jobs", "1")[0]["status"] == "failed")
    mended.touch()
    page.goto("/")
    press(page, "Retry failed", "1 failed job queued again")
    work.wait(lambda: work.json("jobs", "1")[0]["status"] == "done")
    page.goto("/jobs")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Reset", "unpack will run again")
    work.wait(lambda: runs.read_text() == "\n\n")

    page.get_by_role("searchbox").fill("<img")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text(MARKUP)
    expect(page.locator(".timeline li")).to_contain_text(["arrived", "downloaded to", "failed", "completed"])
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/search?q=<img", "/", "/jobs", "/jobs/work/decode/1", "/feed/poll/partner"):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

    for button in ("Pause 1 h", "Pause"):
        press(page, button, "paused until")
        assert poll.status()["health"] == "paused"
        press(page, "Resume", "resumed")
    assert poll.status()["health"] == "ok"
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Stop").click()
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Stop", "stopping")
    assert poller.process.wait(60) == 0
    assert sum("/do/stop/" in url for url in requests) == server.output().count("stopping") == 1
    assert not complaints and all(url.startswith(f"http://127.0.0.1:{port}/") for url in requests)


def test_the_page_says_when_its_server_is_gone_and_recovers(serve, visit):
    server = serve(port := free_port())
    page = visit(port)
    expect(page.get_by_role("alert")).to_be_hidden()
    assert server.stop() == 0
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("No answer from the server")
    assert "OUT OF DATE" in page.title()
    Program("poll", "added")
    serve(port)
    page.clock.fast_forward(5000)
    expect(page.get_by_role("link", name="added")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_token_admits_a_browser_but_not_a_form_on_another_site(tmp_path, running, serve, visit):
    poll = local_poller(tmp_path / "source")
    running(poll.foreground())
    (token_file := tmp_path / "token").write_text(TOKEN + "\n")
    token_file.chmod(0o600)
    server = serve(port := free_port(), "--token-file", token_file)
    poll.wait(lambda: poll.status()["good_pass_at"])
    page = visit(port, http_credentials={"username": "wall", "password": TOKEN})
    press(page, "Poll now", "polling now")
    page.goto("about:blank")
    page.set_content(f'<form method="post" action="http://127.0.0.1:{port}/do/pause/poll/partner"><button>Go</button>')
    page.get_by_role("button").click()
    expect(page.locator("body")).to_have_text("An action must come from this page.")
    assert poll.status()["health"] == "ok"
    assert TOKEN not in server.output() + " ".join(psutil.Process(server.process.pid).cmdline())


def test_a_bad_command_line_is_refused_with_the_cause(tmp_path):
    def refusal(*options, status=2):
        return run("sr_poll", "web", "--listen", f"127.0.0.1:{free_port()}", *options, expect=status).stderr

    assert "needs --token-file" in refusal("--listen", f"0.0.0.0:{free_port()}")
    assert "HOST:PORT" in refusal("--listen", "localhost:99999")
    token_file = tmp_path / "token"
    assert "cannot read" in refusal("--token-file", token_file)
    token_file.write_text("hunter2")
    assert "16 to 1000" in (text := refusal("--token-file", token_file)) and "hunter2" not in text
    token_file.write_text(TOKEN)
    token_file.chmod(0o644)
    assert "chmod 600" in refusal("--token-file", token_file)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal("--listen", f"127.0.0.1:{taken.getsockname()[1]}", status=1)
