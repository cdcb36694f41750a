"""The plugins in plugins/, loaded by their bare names."""

import logging
import os
import re
import sys
import time

import pytest

from sr_poll.errors import ConfigError, NotAListing, PluginError, Postponed, Vetoed
from tests.rig.listings import Sample
from tests.rig.plugins import FILE, completed, entry, load_hooks, polled, screen


def subscriber(folder, lines):
    return load_hooks(folder, lines, "subscribe")


def received(folder, lines, file=FILE, target="/in/f.txt"):
    return subscriber(folder, lines).on_message(file, str(target), False, str(folder))


def aged(seconds):
    return FILE._replace(published=time.time() - seconds)


@pytest.mark.parametrize(
    ("line", "logged"),
    [
        ("on_line line_log", "line_log: -rw-r--r-- 1 0 0 5 Mar 10 14:29 f"),
        ("on_post post_log", "post_log: .* /d/f.txt parts=1,5,1,0,0 sum=0,0"),
        ("on_message msg_log", "msg_log: .* /d/f.txt"),
        ("on_message msg_rawlog", "topic=v02.post.d "),
        ("on_message msg_dump", "new_file = 'test.conf'"),
        ("on_message msg_print_lag", r"lag: 10\d\.\d+ s for http://127.0.0.1/d/f.txt"),
        ("on_file file_log", "file_log downloaded to: /.*/test.conf"),
        ("on_file file_age", r"file_age: \d+\.\d s"),
        ("on_report report_log", "201 for http"),
        ("plugin log", "(?s)starting test.*received.*stored.*posting.*stopping test"),
        ("on_message msg_total", r"msg_total: 1 files .*, 5 bytes .* mean lag 10\d"),
        ("on_file file_total", "file_total: 1 files"),
        ("on_post post_total\npost_total_interval 0", "falling behind"),
        ("on_message msg_speedo", "msg_speedo: 1 files"),
    ],
)
def test_logging_plugins_log_and_change_nothing(tmp_path, caplog, line, logged):
    caplog.set_level(logging.INFO)
    hooks = load_hooks(tmp_path, line, "poll" if line.startswith(("on_line", "on_post")) else "subscribe")
    file, target = aged(100), str(tmp_path / "test.conf")
    hooks.notify("on_start")
    assert screen(hooks, entry("f")).entries == [entry("f")]
    assert hooks.on_message(file, target, False, "/") == hooks.on_file(file, target) == (file, target)
    assert hooks.before_post(file) == file
    assert hooks.on_report(file, 201)
    hooks.notify("on_stop")
    assert re.search(logged, caplog.text)


@pytest.mark.parametrize(("hook", "name"), [("on_message", "msg"), ("on_file", "file"), ("on_post", "post")])
def test_saved_totals_outlast_a_restart(tmp_path, caplog, hook, name):
    caplog.set_level(logging.INFO)
    for _ in range(2):
        hooks = load_hooks(tmp_path, f"{hook} {name}_total_save", "poll" if name == "post" else "subscribe")
        hooks.notify("on_start")
        hooks.before_post(hooks.on_file(*hooks.on_message(aged(1), "/f", False, "/"))[0])
        hooks.notify("on_stop")
    assert re.match(rf"{name}_total: 2 files .*, 10 bytes", caplog.messages[-1])


def test_post_override(tmp_path):
    hooks = load_hooks(tmp_path, "on_post post_override\npost_override site far north\npost_override_del to_clusters")
    assert hooks.before_post(completed(tmp_path)).headers == {"site": "far north"}


def test_post_rate_limit(tmp_path):
    hooks = load_hooks(tmp_path, "on_post post_rate_limit\npost_rate_limit 50")
    start = time.monotonic()
    for _ in range(6):
        hooks.before_post(FILE)
    assert time.monotonic() - start >= 0.1


def test_hour_trees(tmp_path):
    hours = {time.strftime("%H", time.gmtime(time.time() + ahead)) for ahead in (0, 600)}
    posted = load_hooks(tmp_path, "on_post post_hour_tree").before_post(FILE)
    assert posted in [FILE._replace(rename=f"/d/{hour}/f.txt") for hour in hours]
    assert received(tmp_path, "on_message msg_hour_tree")[1] in [f"/in/{hour}/f.txt" for hour in hours]


@pytest.mark.parametrize(
    ("lines", "kept", "dropped"),
    [
        ("on_message msg_skip_old", {"age": 3000}, {"age": 3700}),
        ("on_message msg_skip_old\nmsg_skip_threshold 10m # at most", {"age": 1}, {"age": 700}),
        ("on_message msg_by_source\nmsg_by_source a\nmsg_by_source bc", {"source": "a"}, {"source": "b"}),
        ("on_message msg_from_cluster\nmsg_from_cluster a,b", {"from_cluster": "b"}, {}),
        ("on_message msg_to_clusters\nmsg_to_clusters b", {"to_clusters": "a,b"}, {"to_clusters": "a"}),
    ],
)
def test_filters(tmp_path, lines, kept, dropped):
    kept, dropped = (aged(facts.get("age", 0))._replace(headers=facts) for facts in (kept, dropped))
    assert received(tmp_path, lines, kept)[0] == kept
    with pytest.raises(Vetoed):
        received(tmp_path, lines, dropped)


@pytest.mark.parametrize("name", ["msg_delay", "msg_fdelay"])
def test_delays(tmp_path, name):
    with pytest.raises(Postponed) as raised:
        received(tmp_path, f"on_message {name}", aged(100))
    assert 100 < raised.value.seconds <= 200
    assert received(tmp_path, f"on_message {name}\n{name} 60", aged(100))[1] == "/in/f.txt"


def test_msg_fdelay_waits_for_the_file_too(tmp_path):
    with pytest.raises(Postponed):
        received(tmp_path, "on_message msg_fdelay", aged(1000), tmp_path / "test.conf")


def test_redirections(tmp_path):
    assert received(tmp_path, "on_message msg_http_to_https")[0] == FILE._replace(base_url="https://127.0.0.1/")
    for name in ("msg_2local", "msg_2localfile"):
        assert received(tmp_path, f"on_message {name}\nbase_dir /data")[0][:2] == ("file:", "/data/d/f.txt")
    assert received(tmp_path, "on_message msg_replace_new_dir\nmsg_replace_new_dir in,out")[1] == "/out/f.txt"


def test_msg_delete_stays_within_the_directory(tmp_path):
    inside = tmp_path / "inside"
    inside.mkdir()
    (inside / "up").symlink_to(tmp_path)
    for path in (inside / "f", tmp_path / "f"):
        path.touch()
    with pytest.raises(PluginError, match="outside"):
        received(inside, "on_message msg_delete", target=inside / "up/f")
    with pytest.raises(Vetoed):
        received(inside, "on_message msg_delete", target=inside / "f")
    assert ((inside / "f").exists(), (tmp_path / "f").exists()) == (False, True)


def test_file_rxpipe_waits_for_a_reader(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    hooks = subscriber(tmp_path, f"on_file file_rxpipe\nfile_rxpipe_name {tmp_path}/pipe")
    with pytest.raises(PluginError):
        hooks.on_file(FILE, "/in/a")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        hooks.on_file(FILE, "/in/a")
        with pytest.raises(PluginError, match="line break"):
            hooks.on_file(FILE, "/in/a\n/etc/passwd")
        hooks.on_file(FILE, "/in/\udce9")
        hooks.notify("on_stop")
        assert reader.read() == b"/in/a\n/in/\xe9\n"


def test_poll_script(tmp_path):
    (tmp_path / "a b").write_text("12345")
    script = tmp_path / "script"
    script.write_text(f"print('{tmp_path}/a b\\n{tmp_path}/gone\\n{tmp_path}')")
    hooks = load_hooks(
        tmp_path, f"do_poll poll_script\npoll_script_command {sys.executable} {script}\npost_base_dir {tmp_path}"
    )
    (file,) = polled(hooks)
    assert file[:3] == ("ftp://u@127.0.0.1/", "/a b", 5)
    assert file.mtime == pytest.approx((tmp_path / "a b").stat().st_mtime, abs=0.001)
    script.write_text("raise SystemExit('no luck')")
    with pytest.raises(PluginError, match="status 1: no luck"):
        polled(hooks)


@pytest.mark.parametrize(
    "lines",
    [
        "do_poll poll_script",
        "on_post post_rate_limit\npost_rate_limit 0",
        "on_post post_override\npost_override lonely",
        "on_post post_total\npost_total_interval soon",
        "plugin msg_by_source",
        "plugin msg_replace_new_dir\nmsg_replace_new_dir old",
    ],
)
def test_a_bad_option_is_refused_at_load(tmp_path, lines):
    with pytest.raises(ConfigError, match="cannot load"):
        load_hooks(tmp_path, lines)


def test_thredds(tmp_path):
    hooks, sample = load_hooks(tmp_path, "on_html_page thredds"), Sample("http/thredds-html")
    sample.check(hooks.read_page(sample.page, sample.now))
    for body in (sample.data[:1200], Sample("http/not-a-listing-login").data):
        with pytest.raises(NotAListing):
            hooks.read_page(sample.page._replace(body=body), sample.now)
    other = Sample("http/apache-table")
    other.check(hooks.read_page(other.page, other.now))
