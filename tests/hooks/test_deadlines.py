"""Plugins that hang or crash on one file, through the real commands. Each test asserts what arrives, never when."""

import pytest

from sr_poll.errors import PluginStuck
from sr_poll.hooks import HookFile
from tests.rig.commands import Program, put, run, tree
from tests.rig.plugins import FILE, entry, load_hooks, screen

FAULTS = {
    "sleeps": "time.sleep(3600)",
    "spins": "any(False for _ in iter(int, 1))",
    "keeps the lock": "ctypes.PyDLL(None).sleep(3600)",
    "crashes": "ctypes.string_at(0)",
}
HEAD = """
import ctypes, os, resource, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def meet(name):
    if name.endswith("bad") and not os.path.exists({cure!r}): {fault}
    return True
"""
CALLBACK = """
from sarracenia.flowcb import FlowCB
class Mine(FlowCB):
    def {}(self, worklist): [meet(each["relPath"]) for each in worklist.incoming + worklist.ok]
"""
HOOKS = {
    "on_line": "def on_line(parent): return meet(parent.entry.name)",
    **{name: f"def {name}(parent): return meet(parent.msg.relpath)" for name in ("on_post", "on_message", "on_file")},
    **{name: CALLBACK.format(name) for name in ("after_accept", "post")},
    "after_work": CALLBACK.format("after_work") + "    def after_accept(self, worklist): pass",
}


@pytest.mark.parametrize(
    ("hook", "fault"),
    [
        ("on_message", "sleeps"),
        ("on_file", "keeps the lock"),
        ("after_accept", "crashes"),
        ("on_line", "crashes"),
        ("on_post", "sleeps"),
        ("post", "spins"),
        ("after_work", "crashes"),
    ],
)
def test_one_file_waits_and_is_named_while_the_rest_go_on(tmp_path, amqp, hook, fault):
    for name in ("a", "bad", "c"):
        put(tmp_path / "out", name)
    broker, inbox = [f"broker {amqp.url}", f"exchange {amqp.exchange}", "plugin_timeout 1"], tmp_path / "in"
    amqp.connect().declare_exchange(amqp.exchange)
    feed = Program("poll", "feed", *broker, "destination file:/", "sleep 0.3", f"directory {tmp_path}/out")
    fetch = Program("subscribe", "fetch", *broker, f"base_dir {tmp_path}/out", f"directory {inbox}", "mirror off")
    faulty = feed if hook in ("on_line", "on_post", "post", "after_work") else fetch
    source = HEAD.format(cure=str(tmp_path / "cure"), fault=FAULTS[fault]) + HOOKS[hook]
    faulty.path.with_name("mine.py").write_text(source)
    faulty.add("callback mine" if "FlowCB" in source else "plugin mine")
    for program in (fetch, feed):
        program.add("accept .*")
        program.run("start")

    said = "crashed the worker 2 times" if fault == "crashes" else "did not return within `plugin_timeout`"
    said = f"failed in {hook}: it {said}"
    faulty.wait(lambda: said in faulty.run("status", expect=None).stdout, 100)
    put(tmp_path / "out", "later")
    faulty.wait(lambda: {"a", "c", "later"} <= set(tree(inbox)), 100)
    assert ("bad" in tree(inbox)) == (hook == "on_file")
    assert said in faulty.run("why", "bad", expect=None).stdout
    faulty.wait(lambda: said in run("sr", "why", "bad", expect=None).stdout)
    if faulty is fetch and fault == "crashes":
        assert "set aside" in fetch.run("status", expect=1).stdout

    (tmp_path / "cure").touch()
    faulty.run("retry" if faulty is fetch else "reload")
    faulty.wait(lambda: "bad" in tree(inbox) and faulty.status()["health"] == "ok", 100)
    assert "left for the next try" not in run("sr", "why", "bad").stdout


def test_a_hook_that_catches_its_interruption_drops_no_file_and_is_not_called_again_at_once(tmp_path):
    source = f"""
        def on_message(parent):
            open("{tmp_path}/calls", "a").write(parent.msg.relpath)
            try:
                while parent.msg.relpath != "/good": pass
            except BaseException: return False
            return True
    """
    hooks = load_hooks(tmp_path, "plugin mine\nplugin_timeout 1", "subscribe", mine=source)
    for _ in range(2):
        with pytest.raises(PluginStuck, match="plugin mine failed in on_message: it did not return"):
            hooks.on_message(FILE, "/in/f", False, "/in")
    assert hooks.on_message(FILE._replace(path="/good"), "/in/good", False, "/in")[1] == "/in/good"
    assert (tmp_path / "calls").read_text() == f"{FILE.path}/good"


def test_the_entries_after_one_that_hangs_are_screened(tmp_path):
    source = "def on_line(parent):\n while parent.entry.name == 'bad': pass\n return True"
    screened = screen(load_hooks(tmp_path, "plugin mine\nplugin_timeout 1", mine=source), entry("bad"), entry("good"))
    assert ([each.name for each in screened.entries], list(screened.failed)) == (["good"], ["bad"])


def test_a_do_download_that_writes_nothing_is_ended(tmp_path):
    source = "def registered_as(): return 'http'\ndef do_download(parent):\n while True: pass"
    hooks = load_hooks(tmp_path, "do_download mine\nplugin_timeout 0.1", "subscribe", mine=source)
    with pytest.raises(PluginStuck, match="failed in do_download"):
        hooks.download(HookFile(FILE, f"{tmp_path}/f"), f"{tmp_path}/f.tmp")


def test_a_do_poll_that_hangs_fails_its_pass_and_keeps_what_it_has_posted(tmp_path):
    source = "def do_poll(parent):\n parent.post(None, 'file:', '/a')\n while True: pass"
    hooks, posted = load_hooks(tmp_path, "do_poll mine\nplugin_timeout 0.2", mine=source), []
    with pytest.raises(PluginStuck, match="failed in do_poll"):
        hooks.poll(posted.append)
    assert [each.path for each in posted] == ["/a"]


def test_sr_work_goes_on_past_a_heartbeat_that_hangs_and_says_so(tmp_path):
    (inbox := tmp_path / "in").mkdir()
    (plugin := tmp_path / "mine.py").write_text("import time\ndef on_heartbeat(parent): time.sleep(3600)")
    lines = f"watch: [{inbox}]", f"move_to: {tmp_path}/done", "heartbeat: 0.2", "plugin_timeout: 1", f"plugin: {plugin}"
    work = Program("work", "stage", *lines, "steps:", "  - name: read", "    run: cat", suffix=".yaml")
    work.run("start")
    work.wait(lambda: "failed in on_heartbeat: it did not return" in work.run("status", expect=None).stdout)
    put(inbox, "a")
    work.wait(lambda: "a" in tree(tmp_path / "done"))
