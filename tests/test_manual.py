"""The manual's configs and programs, as they are printed."""

import ast
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.rig.commands import Program, poller, put, run, tree
from tests.rig.processes import CHECKOUT, wait_until

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def blocks(page):
    """Each fenced block that starts with a comment, under that comment."""
    return {name: text for text, name in re.findall(r"^```\w+\n(# ([^\n]+)\n.*?)^```", page.read_text(), re.S | re.M)}


def save_configs(page, home, edit=lambda text: text):
    saved = [home / name[2:] for name in blocks(page) if name.startswith("~/.config/")]
    for path in saved:
        path.parent.mkdir(exist_ok=True)
        path.write_text(edit(blocks(page)[f"~/{path.relative_to(home)}"]))
    return saved


@pytest.mark.parametrize("page", [page for page in PAGES if "\n# ~/.config/" in page.read_text()], ids=lambda p: p.name)
def test_its_configs_pass_check(page, home):
    configs = [path for path in save_configs(page, home) if path.parent != home / ".config/sarra"]
    assert configs
    for path in configs:
        run(f"sr_{path.parent.name}", "check", path.stem)


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_the_tutorial(source, home):
    login = (home / ".config/sarra/credentials.conf").read_text()
    (home / ".ssh/known_hosts").unlink()
    url = source.url.rstrip("/")

    def with_our_server(text):
        text = text.replace("sftp://me:secret@files.example.org", login).replace("sftp://me@files.example.org", url)
        return text.replace("directory /radar", f"directory {source.path}")

    save_configs(CHECKOUT / "docs/tutorial.md", home, with_our_server)
    put(source.root, time.strftime("%Y%m%d/CASBV_0000.gif", time.gmtime()), bytes(4321))
    assert "FAILED" in run("sr_poll", "probe", url + source.path, expect=1).stdout
    run("sr_poll", "trust", url)
    assert "would announce 1 " in run("sr_poll", "plan", "radar").stdout
    run("sr_poll", "start", "radar")
    run("sr", "start", "work/measure", "subscribe/radar")
    wait_until(lambda: "4321" in run("sr", "jobs", "measure", "1", expect=None).stdout)
    assert tree(home / "radar") == {"CASBV_0000.gif": bytes(4321)}
    assert "downloaded to" in run("sr", "why", "CASBV_0000.gif").stdout


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_the_plain_pika_consumer(source, amqp):
    amqp.connect().declare_exchange(amqp.exchange)
    code = blocks(CHECKOUT / "docs/tutorial.md")["watch.py URL EXCHANGE"]
    argv = [sys.executable, "-u", "-c", code, amqp.url.replace("@", f":{amqp.password}@") + "%2F", amqp.exchange]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert "Enter" in watcher.stdout.readline()
            put(source.root, "a b")
            poller(source, amqp).run("once")
            assert watcher.stdout.readline() == f"{source.url.rstrip('/')}{source.path}/a b 4\n"
        finally:
            watcher.communicate("\n")


def follow(procedure, folder):
    subprocess.run(["sh", "-ec", blocks(CHECKOUT / "docs/state.md")[procedure]], cwd=folder, check=True)


@pytest.fixture
def deliver(source):
    """Runs a chain whose server is pinned and whose broker is `local:`, and returns what it newly downloads."""
    (Path.home() / ".ssh/known_hosts").unlink()
    run("sr_poll", "trust", source.url)
    Program("poll", "radar", "broker local:", f"destination {source.url}", f"directory {source.path}").run("setup")
    Program("subscribe", "radar", "broker local:", "directory ~/in").run("setup")

    def deliver(name, subscriber="radar"):
        put(source.root, name)
        run("sr_poll", "once", "radar", "--settle=0")
        run("sr_subscribe", "once", subscriber)
        came = sorted(tree(Path.home() / "in"))
        for each in came:
            (Path.home() / "in" / each).unlink()
        return came

    return deliver


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_a_restored_backup_repeats_only_what_came_since(deliver, tmp_path):
    assert deliver("before") == ["before"]
    follow("back up", tmp_path)
    assert deliver("since") == ["since"]
    follow("restore", tmp_path)
    assert deliver("new") == ["new", "since"]


@pytest.mark.parametrize("source", ["sftp"], indirect=True)
def test_a_moved_and_renamed_state_keeps_its_record_pins_and_queue(deliver, source, home, tmp_path, monkeypatch):
    assert deliver("done") == ["done"]
    put(source.root, "queued")
    run("sr_poll", "once", "radar", "--settle=0")
    follow("back up", tmp_path)
    for folder in (".config", ".local"):
        (home / folder).rename(home / f"{folder}.gone")
    (other := tmp_path / "other").mkdir()
    for name, folder in (("HOME", ""), ("XDG_CONFIG_HOME", ".config"), ("XDG_STATE_HOME", ".local/state")):
        monkeypatch.setenv(name, str(other / folder))
    follow("restore", tmp_path)
    follow("rename", tmp_path)
    assert deliver("new", subscriber="north") == ["new", "queued"]


def texts_in(path):
    """Each string of a module but its docstrings, with a mark for each part that is filled in."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "..." for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            yield node.value


def test_the_errors_that_it_explains_are_in_the_source():
    cells = re.findall(r"^\| (`.*?) \|", (CHECKOUT / "docs/troubleshooting.md").read_text(), re.M)
    errors = re.findall(r"`([^`]+)`", " ".join(cells))
    texts = "\n".join(text for path in (CHECKOUT / "sr_poll").rglob("*.py") for text in texts_in(path))
    assert errors
    assert [error for error in errors if error not in texts] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = Path(page.parent, path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_modules_that_the_architecture_names_exist():
    names = re.findall(r"`([a-z_0-9]+(?:/[a-z_0-9]+)+(?:\.py)?)`", (CHECKOUT / "docs/architecture.md").read_text())
    paths = [CHECKOUT / name if name.startswith("tests/") else CHECKOUT / "sr_poll" / name for name in names]
    assert paths
    assert [path for path in paths if not (path.with_suffix(".py").exists() or path.is_dir())] == []


def test_the_readme_names_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
