"""The manual's configs and programs, as they are printed."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.rig.commands import poller, put, run, tree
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
    for program, name in (("poll", "radar"), ("work", "measure"), ("subscribe", "radar")):
        run(f"sr_{program}", "start", name)
    wait_until(lambda: "4321" in run("sr_work", "jobs", "measure", "1", expect=None).stdout)
    assert tree(home / "radar") == {"CASBV_0000.gif": bytes(4321)}
    assert "downloaded to" in run("sr_subscribe", "why", "radar", "CASBV_0000.gif").stdout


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = Path(page.parent, path) if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_names_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
