"""What the lines mean to each program."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from sr_poll import remote
from sr_poll.config.credentials import Credentials
from sr_poll.config.describe import describe
from sr_poll.config.load import load
from sr_poll.config.model import Binding
from sr_poll.config.settings import FIELDS

NEW_YEAR = 1798761600  # 2027-01-01


def outline(config):
    return {each.pattern: [("+" if r.accept else "-") + r.pattern for r in each.rules] for each in config.directories}


def test_a_poll_with_several_directories(conf):
    config = conf("""
        filename rename=/model/grib2/
        directory /radars
        accept .*RADAR.*
        directory /gribs//${YYYYMMDD}/
        reject .*Reg.*
        get .*GRIB.*
        directory /daily/$<YYYYMMDD-1D>
        accept .*observations.* rename=/obs/
        directory /radars
        accept late NONE
    """)
    assert outline(config) == {
        "/radars": ["+.*RADAR.*", "+late"],
        "/gribs/${YYYYMMDD}": ["-.*Reg.*", "+.*GRIB.*"],
        "/daily/$<YYYYMMDD-1D>": ["+.*observations.*"],
    }
    assert [rule.rename for rule in config.rules] == ["/model/grib2/", None, "/model/grib2/", "/model/grib2/", "/obs/"]
    assert (config.settings.post_broker, config.settings.post_exchange) == (("amqp://feed@localhost/",), "xs_feed")


@pytest.mark.parametrize(
    ("text", "expected", "notice"),
    [
        ("", {"/": ["+.*"]}, None),
        ("destination sftp://h/data/\naccept a", {"/data": ["+a"]}, None),
        ("destination https://h/data/", {"/": ["+.*"]}, None),
        ("directory /a\ndirectory b", {"/a": ["+.*"], "b": ["+.*"]}, None),
        ("accept x\ndirectory /a", {"/a": ["+x"]}, None),
        ("reject t\ndirectory /a\ndirectory /b\naccept x", {"/a": ["-t", "+.*"], "/b": ["-t", "+x"]}, None),
        ("directory /a\ndirectory /b\naccept x", {"/a": ["+.*"], "/b": ["+x"]}, "every file in it"),
        ("directory /a\nreject x", {"/a": ["-x"]}, "nothing in it"),
        ("directory /a\nreject x\naccept_unmatch", {"/a": ["-x", "+.*"]}, None),
    ],
)
def test_directories_and_their_rules(conf, text, expected, notice):
    config = conf(text)
    assert outline(config) == expected
    assert [notice in each for each in config.notices] == ([True] if notice else [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("exchange a", {"post_exchange": "a"}),
        ("post_exchange a\nexchange b", {"post_exchange": "a"}),
        ("post_exchange_suffix radar", {"post_exchange": "xs_feed_radar"}),
        ("post_broker amqp://other@h/\nbroker amqp://third@h/", {"post_exchange": "xs_other"}),
        ("broker local:", {"post_exchange": "xs_local"}),
        ("post_topic_prefix v03.post", {"post_format": "v03"}),
        ("topic_prefix v03", {"post_format": "v03", "post_topic_prefix": "v03"}),
        ("post_format v03", {"post_topic_prefix": "v03.post"}),
        ("post_format v03\nptp v02.post", {"post_format": "v03", "post_topic_prefix": "v02.post"}),
        ("subtopic 'my radar.x'", {"post_topic": "v02.post.my%20radar.x"}),
        ("topic_prefix origin/a/wis2\nsubtopic ca/data", {"post_topic": "origin/a/wis2/ca/data"}),
    ],
)
def test_where_a_poll_announces(conf, text, expected):
    found = conf(text).settings
    assert {name: getattr(found, name) for name in expected} == expected


def test_the_brokers_user_may_come_from_the_credentials(conf, write):
    for url, user in (("amqp://localhost/", "local"), ("amqps://pump.example/", "anonymous")):
        assert conf(f"broker {url}", "subscribe").settings.queue_name.startswith(f"q_{user}.sr_subscribe.t.")
    write("credentials.conf", "amqp://bob@localhost/ password=env:NOT_SET_YET")
    assert conf("broker amqp://localhost/").settings.post_exchange == "xs_bob"


@pytest.mark.parametrize(
    ("program", "text", "cause"),
    [
        ("poll", "broker local:", "destination URL"),
        ("poll", "destination ftp://h", "broker is missing"),
        ("poll", "destination ftps://h\nbroker local:\npost_format wis2\npost_topic a/b", "no ftps links"),
        ("poll", "destination ftp://h\nbroker local:\npost_format wis2", "needs a topic"),
        ("poll", "destination ftp://h\noutlet json\nfailover on", "through the broker"),
        ("subscribe", "directory /in", "broker is missing"),
        ("subscribe", "broker local:\npost_broker local:", "post_base_url"),
        ("subscribe", "broker local:\ndirectory /in/${1}\naccept (a)", "count from ${0}"),
        ("subscribe", "broker local:\ndirectory ${PBD}/a", "post_base_dir, which is not set"),
        ("sarra", "broker amqp://u@h/\npost_base_url http://h/", "exchange to read"),
        ("sarra", "broker amqp://u@h/\nexchange x", "post_base_url"),
        ("work", "watch /in", "list of `steps`"),
    ],
)
def test_an_incomplete_config_is_refused(write, refusal, program, text, cause):
    assert cause in refusal(load, program, write("x.conf", text))


def test_a_poll_that_prints_needs_no_broker(write):
    assert load("poll", write("x.conf", "destination file:\noutlet json")).settings.post_broker == ()


def test_rules_capture_the_options_above_them(conf):
    config = conf("directory /a\naccept a\nmirror\nstrip 2\ndirectory /b\naccept b\ndirectory /c\nau", "subscribe")
    found = [(rule.pattern, rule.directory, rule.mirror, rule.strip) for rule in config.rules]
    assert found == [("a", "/a", None, 0), ("b", "/b", True, 2), (".*", "/c", True, 2)]


def test_an_option_written_only_below_the_rules_applies_to_them(conf, write):
    write("default.conf", "mirror off")
    config = conf(
        "subtopic a\naccept a\naccept b NONE\ndirectory /in\nmirror\nfilename WHATFN\nexchange x", "subscribe"
    )
    found = [(rule.directory, rule.mirror, rule.file_option) for rule in config.rules]
    assert found == [("/in", True, "WHATFN"), ("/in", True, "NONE")]
    assert config.bindings == (Binding("x", "v02.post.a"),)


def test_an_option_that_reaches_no_rule_is_pointed_out(conf):
    config = conf("directory /a\naccept a\ndirectory /b", "subscribe")
    assert [rule.directory for rule in config.rules] == ["/a"]
    assert "t.conf:5: directory holds for the lines below it" in config.notices[0]


def test_a_subscriber_with_no_rule_takes_everything(conf):
    assert [(rule.pattern, rule.directory) for rule in conf("", "subscribe").rules] == [(".*", os.getcwd())]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [("xpublic", "v02.post.#")]),
        ("broker local:", [("xs_local", "v02.post.#")]),
        ("subtopic # # all of it", [("xpublic", "v02.post.#")]),
        ("subtopic 'a b#.*.#'", [("xpublic", "v02.post.a%20b%23.*.#")]),
        ("ex a\nsub x\nexchange_suffix s\ntp v03\nsub y", [("a", "v02.post.x"), ("xs_reader_s", "v03.y")]),
        ("broker mqtt://h\nsubtopic +.a.#", [("xpublic", "v02.post.*.a.#")]),
        ("broker mqtt://h\ntopic_prefix origin/a/wis2/\nsubtopic +/a.b/#", [("xpublic", "origin/a/wis2/+/a.b/#")]),
        ("broker mqtt://h\ntopic_prefix cache/a/wis2", [("xpublic", "cache/a/wis2/#")]),
        ("broker mqtt://h\nsubtopic cache/a/#", [("xpublic", "cache/a/#")]),
    ],
)
def test_bindings(conf, text, expected):
    assert list(conf(text, "subscribe").bindings) == expected


def test_the_defaults_of_a_relay(conf):
    config = conf("post_base_url http://me/\ndirectory /srv/data/${YYYYMMDD}/${SOURCE}\nreject x", "sarra")
    found = config.settings
    assert (found.post_exchange, found.sum, found.post_base_dir) == ("xpublic", "s", "/srv/data")
    assert (found.post_broker, found.queue_name.rpartition(".")[0]) == (found.broker, "q_relay.sr_sarra.t")
    assert [(rule.accept, rule.mirror) for rule in config.rules] == [(False, True), (True, True)]
    assert conf("post_base_url file:\ndirectory /srv", "sarra").settings.post_base_dir == "/"


def test_expectations(conf):
    every, batch = conf("expect every 15m\nexpect ${YYYY}.f{000..006..3} {a,b} by 09:30").expectations
    assert every.every == 900
    assert (batch.names, batch.by) == (("${YYYY}.f000", "${YYYY}.f003", "${YYYY}.f006", "a", "b"), 34200)


def test_plugins_and_their_options(conf, write):
    path = write("plugins/floor.py", "LEAST = 'least_bytes'")
    config = conf("least_bytes 1  2 # why\non_line None\non_line floor\nleast_bytes #3\nfloor_x y\nplugin accel_wget")
    default, emptied, floor = config.plugins
    assert (os.path.basename(default.path), emptied.path) == ("line_mode.py", None)
    assert (floor.path, floor.source, floor.options_above) == (str(path), path.read_bytes(), {"least_bytes": ["1 2"]})
    assert config.plugin_options == {"least_bytes": ["1 2", "#3"], "floor_x": ["y"]}
    assert "accel_wget is not needed" in config.notices[0]


def test_an_option_that_no_plugin_reads_is_refused(conf, write, refusal):
    write("plugins/floor.py", "LEAST = 'least_bytes'")
    assert "unknown option 'least_byte'" in refusal(conf, "on_line floor\nleast_byte 1")
    write("default.conf", "least_bytes 1")
    assert "no plugin here reads least_bytes" in conf().notices[0]
    write("default.conf", "rejcet x")
    assert "did you mean 'reject'" in refusal(conf)


def test_a_naming_script_is_loaded_once(conf, write):
    write("plugins/namer.py", "")
    config = conf("filename DESTFNSCRIPT=namer\naccept a\naccept b", "subscribe")
    assert [line.hook for line in config.plugins] == ["destfn_script"]


def test_describe_shows_origins_and_dates_but_no_secret(conf, write):
    write("plugins/p.py", "api_token")
    config = conf("""
        destination ftp://me:hunter2@server
        alert_url https://hooks.example/hunter2
        directory /daily/${YYYYMMDD-1D}
        declare env DB_PASSWORD=hunter2
        plugin p
        api_token hunter2
    """)
    found = describe(config, NEW_YEAR)
    assert "hunter2" not in json.dumps(found)
    assert found["settings"]["post_broker"] == {"value": ["amqp://feed@localhost/"], "origin": f"{config.path}:1"}
    assert found["settings"]["chmod"] == {"value": "400", "origin": "default"}
    assert found["directories"][0]["expanded"] == "/daily/20261231"
    assert ["no password for amqp://feed@localhost" in notice for notice in found["notices"]] == [True]


def test_a_rule_that_matches_the_fixed_part_of_the_url_is_pointed_out(conf, write):
    write("credentials.conf", "amqp://feed:x@localhost/\nftp://me:x@server/")
    config = conf("directory /Regional\nreject .*Reg.*\nreject .*Reg[^/]*$\naccept .*\\.nc\naccept .*")
    [notice] = describe(config, NEW_YEAR)["notices"]
    assert "t.conf:4: '.*Reg.*' matches ftp://me@server/Regional/ itself, and so rejects every file" in notice


@pytest.mark.parametrize("page", ["configuration.md", "credentials.md", "messages.md"])
def test_the_manuals_examples_load(write, page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```(conf|yaml|credentials)\n(.*?)```", text, re.DOTALL)
    assert examples
    for kind, example in examples:
        if kind == "credentials":
            Credentials(write("credentials.conf", example)).check()
        else:
            assert load("poll" if "destination" in example else "subscribe", write(f"x.{kind}", example)).notices == ()


@pytest.mark.parametrize(
    ("shared", "own", "relays"),
    [
        ("", "post_broker local:\npost_base_url http://h/", True),
        ("", "post_broker local:\nno_download", True),
        ("post_broker local:", "post_base_url http://h/", True),
        ("post_broker local:\npost_base_url http://h/", "", False),
        ("", "post_base_url http://h/", False),
    ],
)
def test_a_subscriber_announces_only_when_its_own_config_says_so(write, home, shared, own, relays):
    (home / ".config/sarra/default.conf").write_text(shared)
    config = load("subscribe", write("x.conf", f"broker local:\n{own}"))
    assert config.relays == relays
    assert ("nothing is announced" in str(config.notices)) == (bool(own) and not relays)


NEW_PROGRAM = """
import json
from sr_poll.config import programs

source = open(programs.__file__).read()
row = "Program('ferry', 'Made up.', 'ferry:run', consumes=True, defaults={'prefetch': '7'}),"
exec(source.replace("_ROWS = (", "_ROWS = (" + row, 1), vars(programs))

from sr_poll.config import describe, load, reference
from sr_poll.config.read import flags

given, (name,) = flags.split("ferry", ["--subtopic", "a.#", "t"])
print(json.dumps([describe.describe(load.load("ferry", name, given), 0), "sr_ferry `7`" in reference.page()]))
"""


def test_a_row_in_the_table_is_all_that_a_new_program_needs_here(write):
    write("ferry/t.conf", "broker amqp://u@127.0.0.1/\non_message msg_log\nsleep 5\ninflight .\non_file absent\n")
    shown, is_in_the_reference = json.loads(subprocess.check_output([sys.executable, "-c", NEW_PROGRAM]))
    assert is_in_the_reference
    assert shown["settings"]["prefetch"]["value"] == 7
    assert shown["settings"]["queue_name"]["value"].startswith("q_u.sr_ferry.t.")
    assert shown["bindings"] == [{"exchange": "xpublic", "topic": "v02.post.a.#"}]
    assert [plugin["hook"] for plugin in shown["plugins"]] == ["on_message"]
    for name, notice in zip(("sleep", "inflight", "on_file"), shown["notices"], strict=False):
        assert f"{name} has no bearing on sr_ferry" in notice
    assert shown["settings"].keys().isdisjoint({"chmod", "delete", "inflight", "max_connections", "work"})


def test_every_setting_that_a_site_reads_is_marked_so():
    """Or two feeds that differ in it would be given one site."""
    sources = [path for path in Path(remote.__file__).parent.rglob("*.py") if path.stem not in ("mail", "webhook")]
    read = {name for path in sources for name in re.findall(r"settings\.(\w+)", path.read_text())}
    assert {each.name for each in FIELDS if each.name in read} == {each.name for each in FIELDS if each.for_sites}
