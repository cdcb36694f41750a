"""The hooks that are handed a message, and do_poll."""

import os

import pytest

from sr_poll.errors import PluginError, Postponed, StateError, Vetoed
from sr_poll.hooks import HookFile
from sr_poll.model import Announcement, Checksum
from tests.rig.plugins import FILE, NOW, completed, load_hooks, polled

AWKWARD = FILE._replace(
    path="/d/\udce9 %20#.txt", rename="/r/\udce9", fetch_path="/get/\udce9", fetch_query="a=1", mode=0o640
)


def hook(folder, name, body, lines="", schemes=None, **options):
    program = "poll" if name in ("on_post", "do_poll") else "subscribe"
    source = f"def registered_as(): return {schemes!r}\ndef {name}(parent):\n msg = parent.msg\n {body}\n return True"
    return load_hooks(folder, f"{name} mine\n{lines}", program, mine=source, **options)


@pytest.mark.parametrize("file", [FILE, AWKWARD])
@pytest.mark.parametrize(
    ("body", "changes"),
    [
        ("msg.headers, msg.notice, msg.topic, msg.url, msg.hdrstr, msg.time", {}),
        ("msg.relpath = '/no/effect'", {}),
        ("msg.headers['site'] = 'north'; del msg.headers['to_clusters']", {"headers": {"site": "north"}}),
        ("msg.headers = dict(msg.headers, rename='/new')", {"rename": "/new"}),
        ("msg.set_parts('1', 9); msg.sumstr = 'z,d'", {"size": 9, "checksum": Checksum("cod", "md5")}),
        ("msg.set_topic('v02.post', '/x/y/f')", {"topic": "v02.post.x.y"}),
        ("msg.set_notice('ftp://u:secret@h/', msg.relpath, msg.pubtime)", {"base_url": "ftp://u@h/"}),
        ("msg.notice = msg.notice.replace('http:', 'https:')", {"base_url": "https://127.0.0.1/"}),
        (
            "msg.set_notice(msg.baseurl, '/a %20', '19700101000009')",
            {"path": "/a %20", "published": 9, "fetch_path": None, "fetch_query": None},
        ),
    ],
)
def test_on_post_changes_what_it_touches_and_no_more(tmp_path, file, body, changes):
    hooks = hook(tmp_path, "on_post", body)
    given = completed(tmp_path, file)
    assert hooks.before_post(given) == completed(tmp_path, file)._replace(**changes)
    assert given == completed(tmp_path, file)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("return None", Vetoed),
        ("1 / 0", PluginError),
        ("msg.notice = 'x'", PluginError),
        ("msg.partstr = 'x'", PluginError),
    ],
)
def test_on_post_refusals_name_the_plugin(tmp_path, body, error):
    with pytest.raises(error, match="mine"):
        hook(tmp_path, "on_post", body).before_post(completed(tmp_path))


def test_counters_on_msg_outlast_a_message_but_its_parts_do_not(tmp_path):
    hooks = hook(tmp_path, "on_post", "msg.n = getattr(msg, 'n', 0) + 1; msg.headers[f'n{msg.n}'] = 'x'")
    assert [sorted(hooks.before_post(completed(tmp_path)).headers)[:-1] for _ in "ab"] == [["n1"], ["n2"]]


@pytest.mark.parametrize(
    ("body", "changes", "target"),
    [
        ("assert msg.isRetry and parent.currentDir == '/in' and msg.url.path == '/d/f.txt'", {}, "/in/f.txt"),
        ("msg.new_dir += '/sub'; msg.new_file = 'g'", {}, "/in/sub/g"),
        ("parent.new_file = 'g'", {}, "/in/g"),
        ("parent.local_file = '/other/g'", {}, "/other/g"),
        ("msg.baseurl, msg.relpath = 'file:', '/x'", {"base_url": "file:", "path": "/x"}, "/in/f.txt"),
        ("msg.urlstr = msg.urlstr.replace('http', 'download')", {"base_url": "download://127.0.0.1/"}, "/in/f.txt"),
        (
            "msg.url = urllib.parse.urlparse('https://h/a%20b?q')",
            {"base_url": "https://h/", "path": "/a b", "fetch_query": "q"},
            "/in/f.txt",
        ),
    ],
)
def test_on_message_redirects(tmp_path, body, changes, target):
    hooks = hook(tmp_path, "on_message", body)
    assert hooks.on_message(FILE, "/in/f.txt", True, "/in") == (FILE._replace(**changes), target)


def test_on_message_can_put_a_message_off(tmp_path):
    with pytest.raises(PluginError, match="another try"):
        hook(tmp_path, "on_message", "parent.consumer.msg_to_retry(); return False").on_message(FILE, "/f", False, "/")
    hooks = hook(tmp_path, "on_message", "msg.isRetry or parent.postpone(9)")
    with pytest.raises(Postponed) as raised:
        hooks.on_message(FILE, "/f", False, "/")
    assert raised.value.seconds == 9
    assert hooks.on_message(FILE, "/f", True, "/") == (FILE, "/f")


@pytest.mark.parametrize("name", ["do_download", "do_get"])
def test_a_download_hook_writes_the_target_from_its_directory(tmp_path, name):
    start = os.getcwd()
    hooks = hook(tmp_path, name, "open(msg.new_file, 'w').write(msg.urlstr)", schemes=["http"])
    assert (hooks.downloads("http"), hooks.downloads("ftp")) == (True, False)
    assert hooks.download(HookFile(FILE), str(tmp_path / "f.tmp"))
    assert ((tmp_path / "f.tmp").read_text(), os.getcwd()) == ("http://127.0.0.1/d/f.txt", start)


def test_none_falls_back_on_the_built_in_transfer(tmp_path):
    assert not hook(tmp_path, "do_download", "return None", schemes="http").download(
        HookFile(FILE), str(tmp_path / "f")
    )


@pytest.mark.parametrize(
    ("body", "cause"), [("return False", "false"), ("return None", "false"), ("pass", "not write")]
)
def test_an_unregistered_download_hook_serves_other_schemes_and_can_fail(tmp_path, body, cause):
    hooks = hook(tmp_path, "do_download", body)
    assert (hooks.downloads("http"), hooks.downloads("odd")) == (False, True)
    with pytest.raises(PluginError, match=cause):
        hooks.download(HookFile(FILE._replace(base_url="odd://h/")), str(tmp_path / "f"))


def test_on_part_comes_before_on_file_and_both_steer_the_repost(tmp_path):
    source = """
        def on_file(parent): parent.msg.new_relpath += ".file"; parent.msg.new_file += ".gz"; return True
        def on_part(parent): parent.msg.new_relpath += ".part"; return True
    """
    hooks = load_hooks(tmp_path, "plugin mine", "subscribe", mine=source)
    assert hooks.on_file(FILE, "/in/f") == (FILE._replace(path="/d/f.txt.part.file"), "/in/f.gz")


def test_a_report_from_within_a_hook_leaves_its_message_alone(tmp_path):
    source = """
        def on_report(parent): return parent.msg.code < 300
        def on_file(parent):
            parent.msg.new_file = "g"
            parent.msg.report_publish(201, "Downloaded")
            parent.msg.report_publish(304, "Same")
            return True
    """
    sent = []
    hooks = load_hooks(
        tmp_path,
        "plugin mine",
        "subscribe",
        lambda code, text: hooks.on_report(FILE, code) and sent.append(text),
        mine=source,
    )
    assert (hooks.on_file(FILE, "/in/f"), sent) == ((FILE, "/in/g"), ["Downloaded"])


def test_a_script_names_the_file(tmp_path):
    source = "def rename(parent): parent.new_file = parent.new_file.upper(); return True\nself.destfn_script = rename"
    hooks = load_hooks(tmp_path, "filename DESTFNSCRIPT=upper", "subscribe", upper=source)
    assert [hooks.file_name("upper", FILE, name) for name in "ab"] == ["A", "B"]
    with pytest.raises(PluginError, match="no plugin 'absent'"):
        hooks.file_name("absent", FILE, "a")


def test_post_announces_exactly_what_it_is_given_less_the_password(tmp_path):
    call = (
        "parent.post('x', 'sftp://u:secret@h/', '/a %20\\udce9', 'c', '1,5,1,0,0', 'z,d', rename='/r/', mode=0o100644, "
    )
    hooks = hook(tmp_path, "do_poll", call + "mtime=timeflt2str(%r))" % NOW, "directory /d\nreject .*")  # noqa: UP031
    facts = {"checksum": Checksum("cod", "md5"), "mode": 0o644, "headers": {"to_clusters": "c"}}
    assert polled(hooks) == [Announcement("sftp://u@h/", "/a %20\udce9", 5, "/r/a %20\udce9", NOW, **facts)]


def test_poster_post_applies_the_rules(tmp_path):
    body = (
        "for n in 'a%20b.nc?k=1', 'c.tmp', 'd': assert parent.poster.post(None, urllib.parse.urlparse('http://h/' + n))"
    )
    hooks = hook(tmp_path, "do_poll", body, "directory /\nreject .*tmp\naccept .*nc rename=/r/")
    assert polled(hooks) == [Announcement("http://h/", "/a b.nc", rename="/r/a b.nc", fetch_query="k=1")]


def test_the_poller_is_chosen_by_scheme_else_the_last(tmp_path):
    source = "def do_poll(parent): parent.post(None, 'file:', {!r})\ndef registered_as(): return {!r}"
    scripts = {
        name: source.format(name, scheme) for name, scheme in {"a": "ftp", "b": None, "c": None, "d": "s3"}.items()
    }
    assert polled(load_hooks(tmp_path, "do_poll a\ndo_poll b", **scripts))[0].path == "a"
    assert polled(load_hooks(tmp_path, "do_poll b\ndo_poll c\ndo_poll d", **scripts))[0].path == "c"
    assert not load_hooks(tmp_path, "do_poll d", **scripts).polls("ftp")


def test_a_failure_to_record_a_post_is_raised_even_if_the_plugin_hides_it(tmp_path):
    def post(_):
        raise StateError("the disk is full")

    hooks = hook(tmp_path, "do_poll", "try: parent.post(None, 'file:', '/f')\n except Exception: pass")
    with pytest.raises(StateError):
        hooks.poll(post)
