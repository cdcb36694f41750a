"""The forms of a plugin, its namespace and its options."""

import sys

import pytest

from sr_poll.errors import ConfigError, PluginError
from tests.rig.plugins import completed, entry, load_hooks, screen

TAG = "parent.msg.headers['seen'] = parent.msg.headers.get('seen', '') + {!r}; return True"
FORMS = {
    "assigned": f"class A:\n def go(self, parent): {TAG}\nself.on_post = A().go",
    "named class": f"class A:\n def __init__(self, parent): pass\n def on_post(self, parent): {TAG}\nself.plugin = 'A'",
    "function": f"def on_post(parent): {TAG}",
    "class": f"class A:\n def __init__(self, parent): pass\n def on_post(self, parent): {TAG}\nplugin = A",
}


def seen_by(folder, expression, lines="", before=""):
    source = f"{before}\ndef on_post(parent):\n parent.msg.headers['seen'] = {expression}\n return True"
    return load_hooks(folder, f"on_post probe\n{lines}", probe=source).before_post(completed(folder)).headers["seen"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("word", ["on_post", "plugin"])
def test_each_form_appends_in_config_order(tmp_path, form, word):
    hooks = load_hooks(tmp_path, f"{word} a\n{word} b.py", a=FORMS[form].format("a"), b=FORMS[form].format("b"))
    assert hooks.before_post(completed(tmp_path)).headers["seen"] == "ab"


def test_none_empties_a_list_with_its_default(tmp_path):
    hooks = load_hooks(tmp_path, "on_line None")
    assert not hooks.has("on_line")
    assert len(screen(hooks, entry("hidden", mode=0)).entries) == 1


def test_a_hook_line_takes_only_that_hook_from_an_old_plugin(tmp_path):
    hooks = load_hooks(tmp_path, "on_post a", a="self.on_post = self.on_start = lambda parent: True")
    assert (hooks.has("on_post"), hooks.has("on_start")) == (True, False)


@pytest.mark.parametrize("lines", ["on_post a", "on_post a\non_start a", "on_start a\non_line a\non_post a"])
def test_a_new_plugin_is_executed_and_started_once(tmp_path, lines):
    source = """
        starts = []
        def on_start(parent): starts.append(1); return True
        def on_line(parent): return True
        def on_post(parent): parent.msg.headers["starts"] = len(starts); return True
    """
    hooks = load_hooks(tmp_path, lines, a=source)
    hooks.notify("on_start")
    assert hooks.before_post(completed(tmp_path)).headers["starts"] == 1


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n1 / 0", r"bad.py:2: ZeroDivisionError"),
        ("def (", r"SyntaxError.*line 1"),
        ("sys.exit(3)", "SystemExit"),
        ("def on_line(parent): pass", "does not define on_post"),
        ("from sarra.sr_ftp import *", "internal to Sarracenia"),
        ("raise OSError('ftp://u:secret@h/')", r"OSError: ftp://u@h/"),
    ],
)
def test_a_plugin_that_cannot_load_is_a_config_error(tmp_path, source, cause):
    with pytest.raises(ConfigError, match=rf"test.conf:3: .*{cause}"):
        load_hooks(tmp_path, "on_post bad", bad=source)


def test_names_that_need_no_import(tmp_path):
    expression = "[os.sep, urllib.parse.quote(' '), md5(b'').hexdigest()[:4], timestr2flt('19700101T000002.5')]"
    assert seen_by(tmp_path, expression) == ["/", "%20", "d41d", 2.5]


@pytest.mark.parametrize(
    ("statement", "prefix"),
    [
        ("from sarra.sr_util import timev2tov3str as f", "f"),
        ("import sarra.sr_util", "sarra.sr_util.timev2tov3str"),
        ("from sarra import sr_util", "sr_util.timev2tov3str"),
        ("import sr_util\nfrom sarra.sr_credentials import *", "sr_util.timev2tov3str"),
    ],
)
def test_sarra_is_there_for_the_plugin_alone(tmp_path, statement, prefix):
    assert seen_by(tmp_path, f"{prefix}(timeflt2str(0))[:15]", before=statement) == "19700101T000000"
    assert "sarra" not in sys.modules


def test_a_constructor_sees_the_options_above_and_hooks_see_all(tmp_path):
    source = """
        class A:
            def __init__(self, parent):
                parent.declare_option("colour")
                self.early = list(parent.colour), hasattr(parent, "shade")
                parent.count = int(parent.count[0])
            def on_post(self, parent):
                parent.msg.headers["seen"] = self.early, parent.colour, parent.shade, parent.count
                return True
        self.plugin = "A"
    """
    hooks = load_hooks(tmp_path, "colour red  x\ncount 3\nplugin a\ncolour blue\nshade dark", a=source)
    early, colour, shade, count = hooks.before_post(completed(tmp_path)).headers["seen"]
    assert (early, colour, shade, count) == ((colour[:1], False), [colour[0], "blue"], ["dark"], 3)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("parent.sleep, parent.chmod, parent.sumflg, parent.nbr_instances", (60, 0o400, "0,0", 1)),
        ("parent.program_name, parent.config_name, parent.instance", ("sr_poll", "test", 0)),
        ("parent.post_broker.username, parent.to_clusters, parent.post_exchange", ("u", "127.0.0.1", "xs_u")),
        ("parent.chunksize_from_str('2k'), parent.duration_from_str('2m', 's')", (2048, 120)),
        ("os.path.isdir(parent.user_cache_dir), hasattr(parent, 'unset')", (True, False)),
    ],
)
def test_attributes_of_parent(tmp_path, expression, value):
    assert seen_by(tmp_path, expression) == value


def test_credentials(tmp_path):
    from sr_poll.system.places import config_root

    config_root().mkdir(parents=True, exist_ok=True)
    (config_root() / "credentials.conf").write_text("ftp://u:secret@127.0.0.1:2121/ active\n")
    (found, details), (other, _) = seen_by(
        tmp_path, "[parent.credentials.get(u) for u in (parent.destination, 'ftp://x/')]"
    )
    assert (found, details.url.password, details.url.port, details.passive, other) == (
        True,
        "secret",
        2121,
        False,
        False,
    )


def test_notifications(tmp_path, caplog):
    source = """
        def on_start(parent): raise OSError("no start")
        def on_heartbeat(parent): raise OSError("no beat")
        def on_alert(parent): parent.logger.warning("alert %s", parent.alert)
    """
    hooks = load_hooks(tmp_path, "plugin a\nplugin b", a=source, b=source)
    hooks.notify("on_heartbeat")
    hooks.notify("on_alert", alert="late")
    assert sum("no beat" in message for message in caplog.messages) == caplog.messages.count("alert late") == 2
    with pytest.raises(PluginError, match="plugin a failed in on_start"):
        hooks.notify("on_start")
