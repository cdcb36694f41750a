"""`sr_poll web` and real services, used through Chromium."""

import os
import re
import signal
import socket
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from sr_poll.system.pidfile import Pidfile
from sr_poll.web.access import own_token, own_token_file
from tests.rig.commands import Program, put, run
from tests.rig.faulty_sources import Web
from tests.rig.processes import Daemon, free_port, program, wait_until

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
    def start(port, *options, log=tmp_path / "web.log", environment=None):
        argv = [program("sr_poll"), "web", "--listen", f"127.0.0.1:{port}", *options]
        log.write_text("")
        server = running(Daemon(argv, log, env=os.environ | (environment or {})))
        wait_until(lambda: "serving" in server.output(), 60, server.output)
        return server

    return start


@pytest.fixture
def visit(browser, running):
    expect.set_options(timeout=PATIENCE)

    def open_page(port, address="/", **options):
        page = running(browser.new_context(base_url=f"http://127.0.0.1:{port}", **options)).new_page()
        page.clock.install()
        page.goto(address, wait_until="commit")
        page.wait_for_url(f"http://127.0.0.1:{port}/")
        return page

    return open_page


def login_address(server):
    return re.search(r"http://\S+", server.output())[0]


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
    fetch.wait(lambda: Pidfile(fetch.state).notes() and Pidfile(work.state).notes())
    page, complaints, asked = visit(port, login_address(server)), [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("request", lambda request: asked.append(request.url))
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
    expect(page.get_by_role("heading", level=1)).to_contain_text(MARKUP)
    expect(page.locator(".timeline li")).to_contain_text(["arrived", "downloaded to", "failed", "done"])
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
    assert sum("/do/stop/" in url for url in asked) == server.output().count("stopping") == 1
    assert not complaints and all(url.startswith(f"http://127.0.0.1:{port}/") for url in asked)


def test_all_is_well_only_while_work_moves(tmp_path, serve, visit):
    source = tmp_path / "source"
    poll = local_poller(source)
    lines = ["broker local:", "exchange xs_test", f"base_dir {source}", f"directory {tmp_path}/in", "accept .*"]
    fetch = Program("subscribe", "fetch", *lines)
    run("sr", "start")
    server = serve(port := free_port())
    page = visit(port, login_address(server))

    def says(verdict):
        wait_until(lambda: page.reload() and page.locator("h1").inner_text() == verdict, 40, page.content)

    says("All is well")
    poll.run("pause")
    says("1 running, 1 paused")
    os.kill(Pidfile(fetch.state).pid(), signal.SIGKILL)
    says("1 needs attention")
    expect(page.locator(".troubled")).to_contain_text("it was killed")
    put(source, "f")
    poll.run("now")
    backlog = page.locator(".troubled [data-label=backlog]")
    wait_until(lambda: page.reload() and re.match(r"1\s+oldest \d+s", backlog.inner_text()), 40, page.content)
    fetch.run("stop")
    says("1 paused, 1 stopped")
    fetch.run("cleanup", "--force")
    fetch.path.unlink()
    says("1 paused")

    poll.add(f"expect f{{001..300}} by {time.strftime('%H:%M', time.gmtime())}")
    poll.run("resume")
    poll.run("reload")
    says("1 needs attention")
    page.get_by_role("link", name="partner").click()
    page.get_by_role("link", name="and 100 more").click()
    expect(page.locator("main")).to_contain_text("f299, f300")


def test_the_page_says_when_its_server_is_gone_and_recovers(serve, visit):
    server = serve(port := free_port())
    page = visit(port, login_address(server))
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
    assert requests.get(f"http://127.0.0.1:{port}/metrics").status_code == 401
    page = visit(port, http_credentials={"username": "wall", "password": TOKEN})
    press(page, "Poll now", "polling now")
    page.goto("about:blank")
    page.set_content(f'<form method="post" action="http://127.0.0.1:{port}/do/pause/poll/partner"><button>Go</button>')
    page.get_by_role("button").click()
    expect(page.locator("body")).to_have_text("An action must come from this page.")
    assert poll.status()["health"] == "ok"
    assert TOKEN not in server.output() + " ".join(psutil.Process(server.process.pid).cmdline())


def test_the_printed_address_logs_in_to_one_port_and_leaves_no_token_about(tmp_path, running, serve, visit):
    server = serve(port := free_port())
    assert requests.get(f"http://127.0.0.1:{port}/api/").status_code == 401
    assert requests.get(f"http://127.0.0.1:{port}/metrics").status_code == 200
    page = visit(port, login_address(server))
    page.get_by_role("link", name="Jobs").click()
    page.wait_for_url(f"http://127.0.0.1:{port}/jobs")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")
    assert own_token() not in str([history, psutil.Process(server.process.pid).cmdline()])

    def ask_for_a_login(exchange):
        exchange.reply(200 if exchange.path == "/" else 401, b"hello", WWW_Authenticate='Basic realm="sr_poll"')

    neighbour = running(Web(ask_for_a_login))
    page.evaluate("url => { location.href = url }", neighbour.url)
    expect(page.locator("body")).to_have_text("hello")
    page.evaluate("fetch('/login').catch(() => {}); 0")
    wait_until(lambda: any(path == "/login" for _, path, _ in neighbour.seen))
    assert not {"Authorization", "Cookie"} & {name for _, _, headers in neighbour.seen for name in headers}
    assert "Referer" not in neighbour.seen[0][2]

    other_user = {"XDG_STATE_HOME": str(tmp_path / "other")}
    second = serve(second_port := free_port(), log=tmp_path / "second.log", environment=other_user)
    assert own_token() not in second.output()
    page.goto(login_address(second), wait_until="commit")
    page.wait_for_url(f"http://127.0.0.1:{second_port}/")
    assert [page.goto(f"http://127.0.0.1:{each}/jobs").status for each in (port, second_port)] == [200, 200]


def test_the_token_is_not_printed_where_others_can_read_it(tmp_path, running, serve):
    (journal := tmp_path / "journal").touch()
    stream = {"JOURNAL_STREAM": f"{journal.stat().st_dev}:{journal.stat().st_ino}"}
    public = Path(running(tempfile.TemporaryDirectory(dir="/tmp")), "web.log")
    public.touch()
    public.chmod(0o644)
    public.parent.chmod(0o755)
    for server in (serve(free_port(), log=journal, environment=stream), serve(free_port(), log=public)):
        assert str(own_token_file()) in server.output() and own_token() not in server.output()
    public.parent.chmod(0o700)
    assert own_token() in serve(free_port(), log=public, environment=stream).output()  # the variable is inherited


def test_no_token_opens_the_page_with_a_warning(serve, visit):
    server = serve(port := free_port(), "--no-token")
    expect(visit(port).get_by_role("heading")).to_have_text("Nothing is running")
    assert "every user of this machine" in server.output() and not own_token_file().exists()


def test_a_bad_command_line_is_refused_with_the_cause(tmp_path):
    def refusal(*options, status=2):
        return run("sr_poll", "web", "--listen", f"127.0.0.1:{free_port()}", *options, expect=status).stderr

    assert "needs --token-file" in refusal("--listen", f"0.0.0.0:{free_port()}")
    assert "needs --token-file" in refusal("--listen", f"0.0.0.0:{free_port()}", "--no-token")
    assert "not both" in refusal("--no-token", "--token-file", "token")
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


def test_an_operator_chooses_among_files_of_one_name_and_reads_a_story(tmp_path, serve, visit):
    source = tmp_path / "source"
    poll = local_poller(source)
    poll.write(poll.path.read_text().replace("accept .*", "reject .*\\.tmp\naccept .*"))
    steps = """steps: [{name: check, files: ['.*'], retries: 0, run: [sh, -c, '! grep -q bad "$0"']}]"""
    work = Program("work", "decode", steps, suffix=".yaml")
    lines = ["broker local:", "exchange xs_test", f"base_dir {source}", f"directory {tmp_path}/in", "work decode"]
    fetch = Program("subscribe", "fetch", *lines, "reject .*\\.bak", "accept .*")
    fetch.run("setup")
    later = {f"{day:02}/prévu 1.nc": b"good" for day in range(2, 24)} | {"02/prévu 1.nc": b"corrected"}
    for age, files in (
        (9000, {"01/prévu 1.nc": b"bad", "02/prévu 1.nc": b"good", "a.tmp": b"", "a.bak": b""}),
        (8000, later),
    ):
        for name, data in files.items():
            put(source, name, data, age)
        for service in (poll, fetch, work):
            service.run("once", expect=None)
    port = free_port()
    page = visit(port, login_address(serve(port)))

    def search(text):
        page.get_by_role("searchbox").fill(text)
        page.keyboard.press("Enter")

    search("PRE\u0301VU%201")
    expect(page.locator(".matches tr")).to_have_count(20)
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".matches .badge")).to_have_text(["done", "done", "failed"])
    page.get_by_role("link", name="/01/prévu 1.nc").click()
    expect(page.get_by_role("heading", level=2)).to_contain_text(["Version 1 of 1 failed 3 bytes"])
    expect(page.locator(".timeline li").last).to_contain_text("check: failed: exit 1")
    (job,) = work.json("jobs", "--status", "failed")  # the first two files are downloaded in either order
    page.get_by_role("link", name=f"job {job['id']}").first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"decode #{job['id']}")
    page.get_by_role("link", name="/01/prévu 1.nc").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"file:{source}/01/prévu 1.nc")

    search("02/pr*.nc")
    expect(page.get_by_role("heading", level=2)).to_contain_text(["2 of 2 done 9 bytes", "1 of 2 done 4 bytes"])
    expect(page.locator(".trail").first.locator("li small:last-child")).to_contain_text(
        ["sr_poll", "sr_subscribe", "sr_work"]
    )
    for name, service, line in (("a.tmp", poll, 7), ("a.bak", fetch, 6)):
        search(name)
        expect(page.locator(".trail table")).to_contain_text(f"reject .*\\{name[1:]} ({service.path}:{line})")
    search("/nowhere/prévu 1.nc")
    expect(page.get_by_role("heading")).to_contain_text("No record of")
