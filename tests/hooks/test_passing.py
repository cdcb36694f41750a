"""Other files pass one that is in a long call of a plugin. The call lasts until the test lets it go."""

import time

import pytest

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement
from sr_poll.wire import Encoder
from tests.rig.commands import subscriber, tree

HEAD = """
import os, time
def meet(name):
    while name.endswith("slow") and not os.path.exists("{folder}/go"):
        open("{folder}/inside", "w").close()
        time.sleep(0.02)
def note(name): open("{folder}/seen", "a").write(name + " " + open(name).read() + "\\n")
"""
DOWNLOADS = {
    "plugin": """
def registered_as(): return "http"
def on_start(parent): parent.msg.count = 0; return True
def on_message(parent): parent.msg.count += 1; return True
def do_download(parent):
    meet(parent.msg.relpath)
    return open(parent.msg.new_file, "w").write(parent.msg.relpath.strip("/"))
def on_file(parent): note(parent.msg.local_file); return True
def on_stop(parent): open("{folder}/count", "w").write(str(parent.msg.count)); return True
""",
    "callback": """
from sarracenia.flowcb import FlowCB
class Mine(FlowCB):
    def download(self, message):
        meet(message["relPath"])
        return open(message["new_file"], "w").write(message["relPath"].strip("/"))
    def after_work(self, worklist): [note(each["new_file"]) for each in worklist.ok]
""",
}
HOOKS = {
    "on_message": """
def on_message(parent): meet(parent.msg.relpath); parent.msg.new_file = parent.msg.relpath.strip("/"); return True
def on_file(parent): note(parent.msg.local_file); return True
""",
    "on_file": """
class Mine:
    def __init__(self, parent): self.kept = parent
    def perform(self, parent): meet(parent.msg.new_file); note(self.kept.msg.new_file); return True
self.on_file = Mine(self).perform
""",
    "after_work": """
from sarracenia.flowcb import FlowCB
class Mine(FlowCB):
    def after_work(self, worklist): [meet(each["new_file"]) or note(each["new_file"]) for each in worklist.ok]
""",
    "on_report": """
def on_file(parent): note(parent.msg.local_file); return True
def on_report(parent): meet(parent.msg.relpath); return False
""",
}


@pytest.fixture
def announce(local):
    encoder = Encoder(Settings(post_exchange=local.exchange, post_format="v03"), "localhost")

    def announce(name, **facts):
        file = Announcement("http://127.0.0.1:9", name, published=time.time(), **facts)
        local.connect().publish([encoder.encode(file)]).result()

    return announce


def reader(local, folder, source, *lines):
    (folder / "mine.py").write_text((HEAD + source).replace("{folder}", str(folder)))
    (folder / "seen").touch()
    kind = "callback mine" if "FlowCB" in source else f"plugin {folder}/mine.py"
    fetch = subscriber(None, local, folder / "in", *lines)
    fetch.path.with_name("mine.py").write_text((folder / "mine.py").read_text())
    fetch.add(kind)
    return fetch


def seen(folder):
    return [line.rpartition("/")[2] for line in (folder / "seen").read_text().splitlines()]


@pytest.mark.parametrize("kind", DOWNLOADS)
def test_a_long_download_by_a_plugin_holds_up_neither_other_files_nor_a_stop(local, announce, tmp_path, kind):
    fetch = reader(local, tmp_path, DOWNLOADS[kind], "timeout 1")
    fetch.run("start")
    announce("slow")
    fetch.wait((tmp_path / "inside").exists)
    announce("inline", content=b"inline", size=6)
    fetch.wait(lambda: "downloaded" in fetch.log())
    fetch.run("stop")
    assert "killed" not in fetch.log() and not list(fetch.state.glob("plugin_calls*"))
    assert seen(tmp_path) == ["inline inline"]
    if kind == "plugin":
        assert (tmp_path / "count").read_text() == "2"
    (tmp_path / "go").touch()
    fetch.run("once")
    assert tree(tmp_path / "in") == {"slow": b"slow", "inline": b"inline"}


@pytest.mark.parametrize("hook", HOOKS)
def test_files_pass_long_calls_which_still_count_and_one_path_keeps_its_order(local, announce, tmp_path, hook):
    fetch = reader(local, tmp_path, HOOKS[hook], "plugin_wait 0.2", "batch 1", f"report_back {hook == 'on_report'}")
    files = [("before", "1"), ("slow", "old"), ("also_slow", "2"), ("slow", "new"), ("after", "3")]
    for name, text in files:
        announce(name, content=text.encode(), size=len(text))
    with fetch.foreground():
        fetch.wait((tmp_path / "inside").exists)
        announce("later", content=b"4", size=1)
        fetch.wait(lambda: {"before 1", "after 3", "later 4"} <= set(seen(tmp_path)))
        assert hook == "on_report" or len(seen(tmp_path)) == 3
        (tmp_path / "go").touch()
        fetch.wait(lambda: len(seen(tmp_path)) == 6 and not fetch.status()["backlog"])
    assert [line for line in seen(tmp_path) if line.startswith("slow")] == ["slow old", "slow new"]
    assert "also_slow 2" in seen(tmp_path) and "ERROR" not in fetch.log()


def test_a_file_that_is_taken_away_before_its_plugin_reads_it_is_stored_again(local, announce, tmp_path):
    fetch = reader(local, tmp_path, HOOKS["on_file"])
    announce("slow", content=b"1", size=1)
    with fetch.foreground():
        fetch.wait((tmp_path / "inside").exists)
        (tmp_path / "in/slow").unlink()
        (tmp_path / "go").touch()
        fetch.wait(lambda: seen(tmp_path) == ["slow 1"])
    assert "FileNotFoundError" in fetch.log()
