"""The examples of docs/plugins.md, as they stand there."""

import re
from pathlib import Path

import pytest

from sr_poll.hooks import HookFile
from sr_poll.model import Entry, Page
from tests.rig.plugins import FILE, NOW, entry, load_hooks, polled, screen

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")
EXAMPLES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", GUIDE, re.DOTALL))


@pytest.fixture
def load(tmp_path):
    return lambda lines, program="poll": load_hooks(tmp_path, lines, program, **EXAMPLES)


def test_every_example_is_tested_and_every_bundled_plugin_is_described():
    assert len(EXAMPLES) == GUIDE.count("```python")
    assert [name for name in EXAMPLES if f"test_{name}" not in globals()] == []
    assert [path.stem for path in (ROOT / "plugins").glob("[!_]*.py") if f"`{path.stem}`" not in GUIDE] == []


def test_skip_empty(load):
    assert screen(load("on_line skip_empty"), entry("a"), entry("b", 0)).entries == [entry("a")]


def test_number(load):
    hooks = load("plugin number\nnumber_from 7")
    assert [hooks.before_post(FILE).headers["number"] for _ in range(2)] == ["7", "8"]


def test_semicolons(load):
    assert screen(load("on_line semicolons"), unreadable=["a b;5;2026-03-10 14:29"]).entries == [entry("a b")]


def test_buttons(load):
    page = Page("http://127.0.0.1/d/", "text/html", b'<button data-file="/get/1">a.nc</button>')
    assert load("on_html_page buttons").read_page(page, NOW).entries == [Entry("a.nc", url="http://127.0.0.1/get/1")]


def test_stations(load):
    assert [file.path for file in polled(load("do_poll stations\nstations a b"))] == ["/latest/a.csv", "/latest/b.csv"]


def test_placeholder(load, tmp_path):
    hooks, target = load("do_download placeholder", "subscribe"), tmp_path / "f"
    assert not hooks.download(HookFile(FILE), str(target))
    assert hooks.download(HookFile(FILE._replace(size=2**30)), str(target))
    assert target.read_text() == FILE.url
