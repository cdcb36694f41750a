import pytest

from sr_poll.config.load import bare_config
from sr_poll.config.model import Binding
from sr_poll.config.read.flags import split


@pytest.mark.parametrize(
    ("argv", "flags", "words"),
    [
        ("-sleep 5 start t", [("sleep", "5")], ["start", "t"]),
        ("start --file-age-min=5m t", [("file_age_min", "5m")], ["start", "t"]),
        ("--debug start t", [("debug", "on")], ["start", "t"]),
        ("--recursive False start", [("recursive", "False")], ["start"]),
        ("--ls_file_index -1 -pb local:", [("ls_file_index", "-1"), ("post_broker", "local:")], []),
        ("-c t -a why name", [], ["why", "t", "name"]),
        ("why -c t name", [], ["why", "t", "name"]),
        ("--floor_bytes 9 once", [("floor_bytes", "9")], ["once"]),
        ("-use_pika once", [("use_pika", "on")], ["once"]),
        ("why t -- -rf", [], ["why", "t", "-rf"]),
    ],
)
def test_split(argv, flags, words):
    assert split("poll", argv.split()) == (flags, words)


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("--degub start t", "did you mean 'debug'"),
        ("start --sleep", "needs a value"),
        ("start --xyz", "unknown option"),
    ],
)
def test_bad_usage(refusal, argv, cause):
    assert cause in refusal(split, "poll", argv.split())


def test_flags_beat_the_file(conf):
    flags = [("sleep", "5"), ("broker", "local:"), ("exchange", "x"), ("header", "a=flag"), ("declare", "env A=flag")]
    text = "sleep 9\npost_broker amqp://u@h/\npost_exchange y\nheader a=file\ndeclare env A=file\nsource ${A}${sleep}"
    found = conf(text, flags=flags).settings
    assert (found.sleep, found.post_broker, found.post_exchange, found.source) == (5, ("local:",), "x", "flag5")
    assert dict(found.header) == {"a": "flag"}


def test_order_sensitive_flags_beat_the_file(conf):
    text = "exchange x\nsubtopic a\nmirror off\nstrip 1\ndirectory /a\naccept a\ndirectory /b\naccept b"
    flags = [("reject", "r"), ("directory", "/my in"), ("mirror", "on"), ("subtopic", "#")]
    config = conf(text, "subscribe", flags)
    found = [(rule.pattern, rule.directory, rule.mirror, rule.strip) for rule in config.rules]
    assert found == [(pattern, "/my in", True, 1) for pattern in "rab"]
    assert config.bindings == (Binding("x", "v02.post.#"),)


def test_a_polls_directory_flag_replaces_those_of_the_file(conf):
    config = conf("directory /a\naccept a", flags=[("directory", "/x"), ("directory", "/y"), ("reject", "r")])
    assert [(rule.directory, rule.pattern) for rule in config.rules] == [("/x", "a"), ("/y", "r"), ("/y", "a")]


def test_a_flag_for_no_plugin_is_refused_at_load(conf, refusal):
    assert refusal(conf, flags=[("floor_bytes", "9")]).startswith("command line: unknown option 'floor_bytes'")


def test_bare_config(write):
    write("default.conf", "timeout 5\nencoding latin-1")
    found = bare_config([("timeout", "7")]).settings
    assert (found.timeout, found.encoding) == (7, "latin-1")
