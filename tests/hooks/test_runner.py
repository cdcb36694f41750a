"""The runner by itself: a second dialect, batches, turns beside a long do_poll, and the working directory."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import load
from sr_poll.errors import PluginError, Vetoed
from sr_poll.hooks.dialect import Hook, HookFile
from tests.rig.plugins import FILE, OneByOne, completed, load_hooks


class Worklists:
    """A dialect whose plugins are handed all the files at once, and return those that go on."""

    def __init__(self, config, credentials, instance, report, caller):
        self._caller = caller

    def load(self, line):
        names = {}
        exec(line.source, names)
        return [Hook("on_message", line.path, names["after_accept"], self)]

    def finish_loading(self):
        pass

    def filter(self, moment, hooks, files):
        for hook in hooks:
            going = [file for file in files if not file.refusal]
            kept = self._caller.call(hook, going)
            for file in going:
                file.refusal = None if file in kept else Vetoed(hook.plugin)


def test_a_batch_passes_through_two_dialects_in_config_order(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sr_poll.hooks.worklists.adapter", SimpleNamespace(Adapter=Worklists))
    first = "def on_message(p): p.msg.new_file += '.1'; return {'a.1': 1, 'b.1': 0, 'c.1': 1}[p.msg.new_file]"
    last = "def on_message(p): p.msg.new_file += '.3'; return True"
    batch = "def after_accept(files):\n for file in files: file.target += f'.of{len(files)}'\n return files[:1]"
    load_hooks(tmp_path, "", "subscribe", first=first, last=last, batch=batch)
    with (tmp_path / "test.conf").open("a") as file:
        file.write("plugin first\nplugin batch\nplugin last\n")
    config = load("subscribe", tmp_path / "test.conf")
    one, two, three = config.plugins
    hooks = OneByOne(replace(config, plugins=(one, replace(two, dialect="worklists"), three)), Credentials())

    a, b, c, d = files = [HookFile(FILE, f"/in/{name}") for name in "abcd"]
    hooks.filter("on_message", files)
    assert (a.target, a.refusal) == ("/in/a.1.of2.3", None)
    assert [(type(file.refusal), str(file.refusal)) for file in (b, c)] == [(Vetoed, "first"), (Vetoed, "batch")]
    assert isinstance(d.refusal, PluginError)
    assert hooks.on_message(FILE, "/in/c", False, "/in") == (FILE, "/in/c.1.of1.3")


@pytest.fixture
def shared(monkeypatch):
    """What a plugin reaches with `import shared`."""
    names = SimpleNamespace(entered=threading.Event(), go_on=threading.Event(), diary=[], threading=threading)
    monkeypatch.setitem(sys.modules, "shared", names)
    yield names
    names.go_on.set()


def test_on_post_has_its_turn_while_do_poll_posts_and_leaves_its_msg_alone(tmp_path, shared):
    source = """
        import shared
        def on_post(parent): parent.msg.new_file = "theirs"; return True
        def do_poll(parent):
            parent.msg.new_file = "mine"
            parent.post(None, "file:", "/a")
            shared.diary.append(parent.msg.new_file)
    """
    hooks, file = load_hooks(tmp_path, "plugin mine", mine=source), completed(tmp_path)
    with ThreadPoolExecutor(1) as announcer:
        assert hooks.poll(lambda _: announcer.submit(hooks.before_post, file).result(60) == file)
    assert shared.diary == ["mine"]


def test_a_silent_do_poll_is_left_behind_and_holds_up_nobody(tmp_path, shared):
    source = """
        import shared
        def on_post(parent): return True
        def on_stop(parent): shared.diary.append("on_stop")
        def do_poll(parent):
            shared.diary.append(shared.threading.get_ident())
            shared.entered.set()
            shared.go_on.wait(60)
            parent.post(None, "file:", "/late")
    """
    hooks, posted = load_hooks(tmp_path, "plugin mine", mine=source), []
    assert not hooks.poll(posted.append, lambda: not shared.entered.is_set())
    assert hooks.before_post(completed(tmp_path)) == completed(tmp_path)
    hooks.notify("on_stop")
    shared.go_on.set()
    assert hooks.poll(posted.append)
    thread, stop, same_thread = shared.diary
    assert (stop, same_thread, len(posted)) == ("on_stop", thread, 1)
    assert hooks.before_post(completed(tmp_path)) == completed(tmp_path)


def test_a_busy_do_poll_ends_at_a_post_whatever_it_catches(tmp_path, shared):
    source = """
        import shared
        def do_poll(parent):
            try:
                while not shared.go_on.is_set():
                    try: parent.post(None, "file:", "/f")
                    except Exception: pass
            finally:
                shared.entered.set()
    """
    posted = []
    assert not load_hooks(tmp_path, "do_poll mine", mine=source).poll(posted.append, lambda: not posted)
    assert shared.entered.wait(60)


def test_do_poll_may_post_from_threads_of_its_own(tmp_path):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        def do_poll(parent):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(lambda name: parent.post(None, "file:", name), "abcdef"))
    """
    posted = []
    assert load_hooks(tmp_path, "do_poll mine", mine=source).poll(posted.append)
    assert sorted(file.path for file in posted) == list("abcdef")


def test_a_relative_path_from_a_hook_starts_where_the_hook_was(tmp_path, monkeypatch):
    source = """
        def here(parent): parent.msg.new_dir = "."; return True
        def fetch(parent): open("g", "w").close(); parent.msg.local_file = "g"; return True
        self.on_message = self.on_file = here
        self.do_download = fetch
    """
    hooks, inbox = load_hooks(tmp_path, "plugin mine", "subscribe", mine=source), tmp_path / "in"
    inbox.mkdir()
    monkeypatch.chdir(tmp_path)
    assert hooks.on_message(FILE, f"{inbox}/f", False, "/")[1] == f"{tmp_path}/f"
    assert hooks.on_file(FILE, f"{inbox}/f")[1] == f"{inbox}/f"
    assert hooks.download(HookFile(FILE._replace(base_url="odd://h/")), f"{inbox}/f")
    assert (os.listdir(inbox), os.getcwd()) == (["f"], str(tmp_path))
