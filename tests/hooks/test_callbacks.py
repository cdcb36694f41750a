"""How sr3's callbacks are found, and what their answers mean."""

import contextlib
import re
import sys
import textwrap

import pytest

from sr_poll.config.load import load
from sr_poll.errors import ConfigError, PluginError, Postponed, Vetoed
from sr_poll.hooks import HookFile
from sr_poll.model import Listed
from sr_poll.system.places import config_root
from tests.rig.commands import Program, poller, put, subscriber, tree
from tests.rig.plugins import FILE, entry, load_hooks, polled, screen
from tests.rig.processes import CHECKOUT
from tests.rig.sources import Nginx, Source


def install(module, body, base="FlowCB", head=""):
    """Returns its config line."""
    imports = "import os, sarracenia\nfrom sarracenia.flowcb import FlowCB"
    methods = textwrap.indent(textwrap.dedent(body), "    ")
    source = f"{imports}\n{head}\nclass {module.rpartition('.')[2].capitalize()}({base}):\n{methods}\n"
    put(config_root().with_name("sr3"), f"plugins/{module.replace('.', '/')}.py", source.encode())
    return f"callback {module}"


def on_each(statement, method="after_accept"):
    which = "incoming" if method in ("after_gather", "after_accept") else "ok"
    return f"def {method}(self, w):\n    for m in list(w.{which}):\n        {statement}\n"


def accepted(folder, lines, file=FILE):
    return load_hooks(folder, lines, "subscribe").on_message(file, "/d/f", False, "/d")


@pytest.fixture
def site(source_server, home):
    return Source("http", source_server("http"))


def test_the_example_in_the_manual(tmp_path):
    page = (CHECKOUT / "docs/callbacks.md").read_text()
    put(
        config_root().with_name("sr3"),
        "plugins/accept/small.py",
        re.search("```python(.*?)```", page, re.S)[1].encode(),
    )
    assert accepted(tmp_path, "callback accept.small\nsmallMax 64k", FILE._replace(size=64000))
    with pytest.raises(Vetoed, match="small"):
        accepted(tmp_path, "callback accept.small\nsmallMax 64k", FILE._replace(size=64001))


def test_names_and_order(tmp_path):
    for name in ("a", "deep.b", "c"):
        install(name, on_each(f"m['new_file'] += '{name[-1]}'"))
    lines = "callback a\nflowCallback deep.b.B\ncallback_prepend c.py\ncallback a"
    assert accepted(tmp_path, lines)[1] == "/d/fcab"
    assert "sarracenia" not in sys.modules


def test_its_neighbours_import_the_same_sarracenia_and_hide_no_module_of_pythons(tmp_path):
    plugins = config_root().with_name("sr3") / "plugins"
    put(plugins, "helper.py", b"from sarracenia import timestr2flt\nONE = timestr2flt('19700101T000001')")
    put(plugins, "mine/beside.py", b"import json\nTWO = json.loads('2')")
    put(plugins, "json.py", b"raise SystemExit")
    line = install("mine.x", on_each("m['sum_of'] = helper.ONE + TWO"), head="import helper\nfrom .beside import TWO")
    assert accepted(tmp_path, line)[0].headers == {"sum_of": 3}


@pytest.mark.parametrize(
    ("body", "lines", "cause"),
    [
        ("def __init__(self, o): 1 / 0", "", r"x\.py:5: ZeroDivisionError"),
        ("def __init__(self, o): o.add_option('most', 'count', 1)", "most many", r"conf:4: most: 'many' is not a num"),
        ("def __init__(self, o): sarracenia.moth.Moth", "", "internal to sr3"),
        ("pass", "callback x.Y", "no class Y"),
        ("pass", "set x", "CALLBACK.OPTION"),
        ("pass", "prefetsh 5", "did you mean 'prefetch'"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(tmp_path, body, lines, cause):
    with pytest.raises(ConfigError, match=cause):
        load_hooks(tmp_path, f"{install('x', body)}\n{lines}", "subscribe")


def test_what_is_not_touched_stays_as_it_was(tmp_path):
    file = FILE._replace(path="/a b/%20#\udcff", fetch_query="q=1", listed=Listed(5), version="v", mtime=1.23456789)
    assert accepted(tmp_path, install("x", on_each("m['own'] = 1")), file)[0] == file._replace(headers={"own": 1})


@pytest.mark.parametrize(
    ("statement", "refusal"),
    [
        ("w.failed.append(m)", PluginError),
        ("raise KeyError('k')", PluginError),
        ("del m['relPath']", PluginError),
        ("m['size'] = 'big'", PluginError),
        ("w.incoming.append({})", PluginError),
        ("w.incoming = None", PluginError),
        ("w.rejected.append(m)", Vetoed),
        ("w.ok, w.incoming = [m], []", Vetoed),
        ("w.incoming = []", Vetoed),
        ("self.held, w.incoming = m, []", Postponed),
    ],
)
def test_where_a_message_ends_up(tmp_path, statement, refusal):
    with pytest.raises(refusal):
        accepted(tmp_path, install("x", on_each(statement)))


@pytest.mark.parametrize(("result", "refusal"), [(5, None), (0, PluginError), (-1, Vetoed)])
def test_send(tmp_path, result, refusal):
    line = install("x", f"def send(self, m): return {result} if m['new_dir'] == '/far' else None")
    with pytest.raises(refusal) if refusal else contextlib.nullcontext():
        assert load_hooks(tmp_path, line, "subscribe").send("do_send", HookFile(FILE, "/far/f"))


def test_a_poll_posts_what_the_rules_take_despite_one_bad_message(tmp_path):
    body = """
        def poll(self):
            return [{}, *(sarracenia.Message.fromFileInfo(f'/d/{name}', self.o) for name in ('a b.txt', 'b.tmp'))]
    """
    hooks, posted = load_hooks(tmp_path, f"{install('x', body)}\ndirectory /d\nreject .*tmp\naccept .*"), []
    with pytest.raises(PluginError, match="not valid"):
        hooks.poll(posted.append)
    assert [file.url for file in posted] == ["ftp://u@127.0.0.1/d/a b.txt"]


def test_work_delete_alone_deletes_the_source(tmp_path):
    for lines, deletes in (("", True), ("delete_source off", False), ("discard on", False)):
        load_hooks(tmp_path, f"callback work.delete\n{lines}", "subscribe")
        assert load("subscribe", tmp_path / "test.conf").settings.delete_source is deletes


def test_what_poll_returns_is_announced_once_and_what_is_scheduled_each_time(site, tmp_path):
    line = install("x", "def poll(self): return [sarracenia.Message.fromFileInfo('a', self.o)]")
    for name, lines, counts in (("p", [line], [1, 0]), ("s", ["callback scheduled", "directory /a"], [1, 1])):
        feed = poller(site, None, *lines, name=name)
        runs = [feed.run("once") for _ in counts]
        assert [len(each.stdout.split()) for each in runs] == counts
        assert ("so it is announced once" in runs[-1].stderr) == (not counts[-1])
    assert [file.path for file in polled(load_hooks(tmp_path, "callback scheduled"))] == ["d"]


FAILS_ONCE = "os.path.exists('{mark}') or (os.mkdir('{mark}'), {how})"


@pytest.mark.parametrize(
    ("method", "how"),
    [("after_accept", "w.failed.append(m)"), ("after_work", "w.failed.append(m)"), ("after_work", "1/0")],
)
def test_a_failure_means_a_retry(site, local, tmp_path, method, how):
    put(site.root, "a")
    line = install("x", on_each(FAILS_ONCE.format(mark=tmp_path / "mark", how=how), method))
    fetch = subscriber(site, local, tmp_path / "in", line)
    poller(site, local).run("once")
    fetch.run("once", expect=1)
    assert len(fetch.json("jobs")) == 1
    fetch.run("once")
    assert tree(tmp_path / "in") == {"a": b"data"}


def test_a_poll_renames_in_after_accept_and_announces_again_if_after_post_fails(site, tmp_path):
    put(site.root, "a")
    failing = on_each(FAILS_ONCE.format(mark=tmp_path / "mark", how="1/0"), "after_post")
    feed = poller(site, None, install("x", on_each("m['new_file'] += '.x'") + failing))
    printed = [feed.run("once", expect=code).stdout.split() for code in (1, 0, 0)]
    assert printed == [[f"{site.url}{site.path}/a.x"]] * 2 + [[]]


@pytest.mark.parametrize("inflight", [".tmp", "none"])
def test_download_sees_the_real_name_and_shows_no_half_file(site, local, tmp_path, inflight):
    put(site.root, "a.txt")
    body = f"""
        def download(self, m):
            with open(m['new_file'].upper(), 'w') as file:
                file.write('mine')
            m['new_file'] = file.name
            open(m['new_dir'] + '/note', 'w').close()
            return all(name.startswith('.') for name in os.listdir('{tmp_path}/in'))
        def destfn(self, m):
            return 'named_' + m['new_file']
    """
    install("x", body)
    fetch = subscriber(site, local, tmp_path / "in", "callback x", f"inflight {inflight}", "accept .* DESTFNSCRIPT=x.X")
    poller(site, local).run("once")
    fetch.run("once")
    assert tree(tmp_path / "in") == {"NAMED_A.TXT": b"mine", "note": b""}


def test_rules_see_the_sundew_extension_and_what_after_gather_did(site, local, tmp_path):
    for name in ("plain", "has:fields:already", "other"):
        put(site.root, name)
    other = on_each("'other' in m['relPath'] and m.pop('sundew_extension')", "after_gather")
    fetch = subscriber(site, local, tmp_path / "in", install("x", other), "accept .*/[a-z:]*:CMC:GRIB2$")
    poller(site, local, "header sundew_extension=CMC:GRIB2").run("once")
    fetch.run("once")
    assert list(tree(tmp_path / "in")) == ["plain"]


@pytest.mark.servers
def test_downloads_use_the_token_that_a_callback_has_fetched(local, tmp_path):
    head = "from sarracenia.flowcb.authenticate import BearerToken"
    with Nginx(extra='if ($http_authorization != "Bearer right") { return 401; }') as server:
        site = Source("http", server)
        put(site.root, "a")
        fetch = subscriber(
            site, local, tmp_path / "in", install("x", "get_token = lambda _: 'right'", "BearerToken", head)
        )
        poller(site, local, "callback scheduled", f"directory {site.path}/a").run("once")
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a": b"data"}


def test_a_subclass_of_poll_sees_each_line(tmp_path):
    body = """
        def on_line(self, line):
            facts = super().on_line(line.replace(' 5 ', ' 7 ') if isinstance(line, str) else line)
            return facts if 1 / facts.st_size < 1 else None
    """
    hooks = load_hooks(tmp_path, install("x", body, "sarracenia.flowcb.poll.Poll"))
    listed = entry("ftp", line="-rw-r--r-- 1 u g 5 Jan 02 2020 ftp")
    kept, vetoed, failed, _ = screen(hooks, entry("sftp"), listed, entry("small", 1), entry("empty", 0))
    assert (kept[0], kept[1].size, list(vetoed), list(failed)) == (entry("sftp"), 7, ["small"], ["empty"])


def test_a_stop_loses_nothing_that_poll_has_returned(tmp_path):
    body = """
        def poll(self):
            time.sleep(0.15)
            return [sarracenia.Message.fromFileInfo(name, self.o) for name in 'abc']
    """
    hooks, posted = load_hooks(tmp_path, install("x", body, head="import time")), []
    hooks.poll(posted.append, keep_waiting=lambda: False)
    assert len(posted) in (0, 3)  # none only if it was left behind, on a slow machine


def test_a_poll_whose_callback_knows_the_server_needs_no_url():
    lines = (
        "dialect sr3",
        "outlet url",
        "post_baseUrl http://127.0.0.1/in/",
        "callback scheduled",
        "path a",
        "path /b/c",
    )
    assert Program("poll", "p", *lines).run("once").stdout.split() == [f"http://127.0.0.1/in/{n}" for n in ("a", "b/c")]
    refused = Program("poll", "q", *lines[:2], "post_broker local:", install("x", "pass")).run("check", expect=2)
    assert "needs a do_poll plugin" in refused.stderr


def test_the_address_that_after_accept_asks_for_is_announced_also_at_a_retry(tmp_path):
    hooks = load_hooks(tmp_path, install("x", on_each("m['new_relPath'] = 'else/where'")), "subscribe")
    for is_retry in (False, True):
        file, target = hooks.on_message(FILE, "/d/f", is_retry, "/d")
    assert [each.path for each in hooks.after_work(file, file, target)[0]] == ["else/where"]


def test_after_work_is_told_the_stored_path_which_is_not_announced(tmp_path):
    line = install("x", on_each("m['seen'] = f\"{m['new_path']} {m['local_offset']}\"", "after_work"))
    (repost,), _ = load_hooks(tmp_path, line, "subscribe").after_work(FILE, FILE, "/d/f")
    assert repost.headers == {"seen": "/d/f 0"}


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("duration", "1M", 30.7 * 86400),
        ("duration", "-1h30m", -5400),
        ("duration", "5 min", 300),
        ("size", "2kb", 2048),
        ("float", "-1.5k", -1500),
        ("int", "7", 7),
    ],
)
def test_a_callbacks_option_is_read_as_sr3s_own_are(tmp_path, kind, text, value):
    start = f"def __init__(self, o): self.o = o; o.add_option('mine', '{kind}')\n"
    line = install("x", start + on_each("m['mine'] = self.o.mine"))
    assert accepted(tmp_path, f"{line}\nmine {text}")[0].headers == {"mine": value}


@pytest.mark.parametrize(
    ("line", "method", "override", "taken"),
    [
        ("callback_prepend", "after_accept", "{'path': 'all', 'key': m['relPath'][-1]}", ["a/f", "c/g"]),
        ("callback", "after_gather", "{'path': 'all', 'key': m['relPath'][-1]}", ["a/f", "c/g"]),
        ("callback", "after_accept", "{'path': 'all', 'key': m['relPath'][-1]}", ["a/f", "b/f", "c/g"]),  # as in sr3
        ("callback_prepend", "after_accept", "{'path': 'all'}", ["a/f", "b/f", "c/g"]),  # no checksum shows them alike
    ],
)
def test_a_callback_may_say_what_a_duplicate_is(site, local, tmp_path, line, method, override, taken):
    install("x", on_each(f"m['nodupe_override'] = {override}", method))
    fetch = subscriber(site, local, tmp_path / "in", "mirror on", "nodupe_ttl 1h", f"{line} x")
    poll = poller(site, local, "recursive on")
    for names in (["a/f"], ["b/f", "c/g"]):
        for name in names:
            put(site.root, name)
        poll.run("once")
        fetch.run("once")
    assert sorted(name[-3:] for name in tree(tmp_path / "in")) == taken
