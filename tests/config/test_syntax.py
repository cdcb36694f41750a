"""Lines, values, variables and includes, as people write and save them."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sr_poll.config import reference, search, vocabulary
from sr_poll.config.describe import describe
from sr_poll.config.load import load
from sr_poll.config.settings import TABLE, Settings, declared
from sr_poll.errors import ConfigError


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("sleep 1.5m", "sleep", 90),
        ("SLEEP 2H", "sleep", 7200),
        ("sleep 5 minutes", "sleep", 300),
        ("\t-sleep\t30\t# twice a minute", "sleep", 30),
        ("scheduled_interval 1w", "sleep", 604800),
        ("fileAgeMin 10", "file_age_min", 10),
        ("fileAgeMax 0", "file_age_max", None),
        ("max_depth none", "max_depth", None),
        ("chmod 040", "chmod", 0o40),
        ("recursive No", "recursive", False),
        ("follow_symlinks", "follow_symlinks", True),
        ("follow-symlinks # yes", "follow_symlinks", True),
        ("debug", "loglevel", "debug"),
        ("loglevel WARNING\ndebug off", "loglevel", "warning"),
        ("logrotate 7d", "logrotate", 7),
        ("identity cod,sha512", "sum", "z,s"),
        ("identity random", "sum", "0"),
        ("post_baseUrl https://u:secret@mirror/", "post_base_url", "https://u@mirror/"),
        ("ca_file '/my certs/ca.pem'", "ca_file", "/my certs/ca.pem"),
        ("ca_file /my\\ certs/ca.pem", "ca_file", "/my certs/ca.pem"),
        ('header a="x y"\nheader b=None', "header", (("a", "x y"), ("b", None))),
        ("alert_email a@x.org, b@x.org\nalert_email c@x.org", "alert_email", ("a@x.org", "b@x.org", "c@x.org")),
        ("schedule */10 6-18 * * * # by day", "schedule", "*/10 6-18 * * *"),
        ("timezone America/Toronto", "timezone", "America/Toronto"),
        ("done_file ${name}.done", "done_file", "${name}.done"),
        ("broker amqp://u:a,b@one/, amqps://u@two/", "post_broker", ("amqp://u:a,b@one/", "amqps://u@two/")),
    ],
)
def test_a_value_is_read(conf, line, name, value):
    assert getattr(conf(line).settings, name) == value


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("cache", "suppress_duplicates", 300),
        ("nodupe_ttl 7h", "suppress_duplicates", 25200),
        ("suppress_duplicates off", "suppress_duplicates", 0),
        ("download off", "notify_only", True),
        ("no_download False", "notify_only", False),
        ("kbytes_ps 500", "kbytes_ps", 500),
        ("byteRateMax 1m", "kbytes_ps", 1024),
        ("inflight None", "inflight", "none"),
        ("fileEvents create|modify", "events", {"create", "modify"}),
        ("", "chmod", 0),
    ],
)
def test_a_subscribers_value_is_read(conf, line, name, value):
    assert getattr(conf(line, "subscribe").settings, name) == value


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rejcet .*", "did you mean 'reject'"),
        ("recursive maybe", "neither on nor off"),
        ("sleep soon", "not a duration"),
        ("sleep 1,5", "not a duration"),
        ("sleep -1", "not a duration"),
        ("sleep", "value is missing"),
        ("sleep = 5", "no = or :"),
        ("sleep=5", "no = or :"),
        ("timeout 0", "cannot be 0"),
        ("chmod 999", "octal"),
        ("directory /my data", "in quotes"),
        ("directory '/my data", "quote is not closed"),
        ("directory \u201c/data\u201d", "curly"),
        ("directory /d/${YYYMMDD}", "${YYYMMDD} is neither"),
        ("directory /d/${YYYY", "not closed"),
        ("directory /d/${SOURCE}", "${SOURCE} is neither"),
        ("accept (a) rename=/${0}/", "${0} is neither"),
        ("exchange xs_${NOT_SET}", "not a variable"),
        ("accept *.txt", "write .* for any text"),
        ("accept a b", "not a file option"),
        ("reject a b", "too many words"),
        ("schedule 61 * * * *", "not a schedule"),
        ("timezone Mars/Base", "not a time zone"),
        ("timezone America", "not a time zone"),
        ("encoding utf-16", "not an encoding"),
        ("encoding hex", "not an encoding"),
        ("sum crc", "not a checksum"),
        ("broker http://host/", "must start with"),
        ("destination gopher://host/", "not a protocol"),
        ("destination ftp://host/${YYYY}", "move that part to `directory`"),
        ("callback my.Class", "no callback 'my'"),
        ("parts i,50m", "partitioned"),
        ("include nothing", "no file 'nothing'"),
        ("include t.conf", "includes itself"),
        ("declare env A", "NAME=VALUE"),
        ("on_line absent", "no plugin 'absent'"),
        ("expect soon", "expect every 15m"),
        ("expect f by 25:00", "time of day"),
        ("expect {1..999}{1..999} by 09:00", "more than 100000"),
    ],
)
def test_a_bad_line_is_refused_with_its_place_and_cause(conf, refusal, line, cause):
    error = refusal(conf, line)
    assert "t.conf:3: " in error
    assert cause in error


@pytest.mark.parametrize(
    "line",
    [
        "broker=amqp://u:hunter2@h/",
        "broker amqp://u:hunter2@h:port/",
        "broker amqp://u:hunter2",
        "broker amqp://u:a@b/hunter2@h/",
        "sleep ftp://u:hunter2@h/",
        "destination u:hunter2@h",
    ],
)
def test_an_error_never_shows_a_password(conf, refusal, line):
    assert "hunter2" not in refusal(conf, line)


def test_a_file_saved_on_windows_with_a_latin_1_comment(write):
    text = b"\xef\xbb\xbfbroker local:\r\n# donn\xe9es\r\ndestination ftp://h\r\ndirectory /a \r\naccept .*\\.nc\r\n"
    [rule] = load("poll", write("poll/w.conf", text)).rules
    assert (rule.directory, rule.pattern, rule.origin.line) == ("/a", r".*\.nc", 5)


def test_utf_16_is_refused_by_name(write, refusal):
    assert "save it as UTF-8" in refusal(load, "poll", write("poll/w.conf", "sleep 5".encode("utf-16")))


def test_local_paths_become_absolute(conf, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = conf("broker local:bus.db\nca_file ~/ca.pem\ndirectory in/${YYYY}", "subscribe")
    assert config.settings.broker == (f"local:{tmp_path}/bus.db",)
    assert config.settings.ca_file == f"{home}/ca.pem"
    assert config.rules[0].directory == f"{tmp_path}/in/${{YYYY}}"


def test_variables(conf, monkeypatch):
    monkeypatch.setenv("TOP", "/my top")
    monkeypatch.setenv("YYYY", "never")
    config = conf("""
        declare env SITE=north
        source ${SITE}
        exchange xs_${BROKER_USER}_${PROGRAM}_${CONFIG}_${source}
        directory ${TOP}/${YYYY}
    """)
    assert config.settings.post_exchange == "xs_feed_sr_poll_t_north"
    assert config.directories[0].pattern == "/my top/${YYYY}"
    assert config.environment == {"SITE": "north"}
    assert "SITE" not in os.environ


def test_a_variable_cannot_grow_without_end(conf, refusal):
    assert "longer than" in refusal(conf, "declare env A=x\n" + "declare env A=${A}${A}\n" * 60)


def test_later_files_beat_earlier_ones(conf, write):
    write("default.conf", "sleep 1\nsettle 1\nlinger 1\nchmod 004\nprefetch 5\ndeclare source feed")
    write("poll.conf", "settle 2\nlinger 2")
    included = write("poll/common.inc", "\nlinger 3")
    config = conf("include common")
    found = config.settings
    assert (found.sleep, found.settle, found.linger, found.chmod) == (1, 2, 3, 0o004)
    assert config.origins["linger"] == (str(included), 2)
    assert config.notices == ()


def test_options_with_no_bearing_get_one_notice_each(conf):
    notices = conf("use_pika\nprefetch 5\nparts 1").notices
    assert [notice.split(": ")[1].split()[0] for notice in notices] == ["use_pika", "prefetch", "parts"]


def test_configs_are_found_by_name_or_path(conf, write, refusal):
    path = conf().path
    write("poll/other.yaml", "")
    write("poll/common.inc", "")
    assert {load("poll", each).path for each in ("t", "t.conf", "poll/t", path, path.removesuffix(".conf"))} == {path}
    assert search.config_names("poll") == ["other", "t"]
    assert search.config_name("/nowhere/a.b.yaml") == "a.b"
    assert "did you mean 'other'" in refusal(load, "poll", "othre")
    assert "no config" in refusal(load, "poll", "/nowhere/t.conf")
    assert "does not name" in refusal(search.config_name, "..")
    write("poll/t.yaml", "")
    assert "share one state" in refusal(load, "poll", "t")


def test_a_config_survives_pickling_and_its_repr_holds_no_password(conf):
    config = conf("broker amqp://u:hunter2@h/\nstrip .*/x/\naccept .*", "subscribe")
    assert pickle.loads(pickle.dumps(config)) == config
    assert "hunter2" not in repr(config)


def test_every_name_and_synonym_leads_to_its_own_setting():
    for setting in TABLE:
        for name in (setting.name, *setting.synonyms):
            assert vocabulary.find(name) is setting
            assert not vocabulary.is_sarracenias(name)


def test_declared_gives_a_programs_own_defaults():
    poll, sarra = ({each.name: each for each in declared(program)} for program in ("poll", "sarra"))
    assert (poll["sum"].default, sarra["sum"].default, Settings().sum) == ("0,0", "s", "0,0")
    assert poll["debug"].is_flag and not poll["accept"].is_flag and "prefetch" not in poll


def test_the_reference_page_is_current():
    written = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert written == reference.page(), "run: python -m sr_poll.config.reference > docs/settings.md"


def test_loading_imports_nothing_heavy(conf):
    code = f"import sys; from sr_poll.config.load import load; load('poll', {conf().path!r}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"yaml", "socket", "ssl", "cronsim", "zoneinfo"}.intersection(loaded)


WORDS = st.sampled_from([".*", "5", "none", "#", "/a", "${YYYY}", "${0}", "'", "(", "a=b", "local:", "file:", "~x"])
LINES = st.tuples(st.sampled_from([each.name for each in TABLE]), WORDS | st.text(max_size=6)).map(" ".join)


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.lists(LINES, max_size=3), st.sampled_from(["poll", "subscribe", "sarra"]))
def test_any_lines_load_or_are_refused(conf, lines, program):
    with suppress(ConfigError):
        assert describe(conf("\n".join(lines), program), 0)["program"] == program
