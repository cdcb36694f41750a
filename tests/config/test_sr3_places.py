"""Where sr3's files and state are found, and what of its dialect tests/peers cannot compare with sr3."""

import json
import shutil

import pytest

from sr_poll.cli.main import main
from sr_poll.config import search
from sr_poll.config.credentials import Credentials
from sr_poll.config.describe import describe
from sr_poll.config.load import load
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

START = "broker amqp://reader@localhost/\n"


@pytest.mark.parametrize(
    ("folder", "line", "flags", "dialect"),
    [
        ("sr3", "", (), "sr3"),
        ("sr3", "dialect v2", (), "v2"),
        ("sarra", "", (), "v2"),
        ("sarra", "Dialect SR3  # as it was", (), "sr3"),
        ("sarra", "dialect v2", [("dialect", "sr3")], "sr3"),
    ],
)
def test_the_dialect_is_the_written_one_or_that_of_the_folder(write, folder, line, flags, dialect):
    write(f"../{folder}/subscribe/t.conf", START + line)
    assert load("subscribe", "t", flags).dialect.name == dialect


def test_a_dialect_in_an_included_file_is_refused(write, conf, refusal):
    write("late.inc", "dialect sr3")
    assert "late.inc:1: dialect: it is chosen too late" in refusal(conf, "include late")


def test_a_name_in_both_places_means_ours(write):
    ours = write("subscribe/t.conf", START)
    write("../sr3/subscribe/t.conf", START)
    assert load("subscribe", "t").path == str(ours)


def test_each_dialect_starts_from_its_own_shared_files_and_includes(write):
    for folder, number in (("sarra", 2), ("sr3", 3)):
        write(f"../{folder}/default.conf", f"instances {number}\nsource {folder}")
        write(f"../{folder}/common.inc", f"prefetch {number}")
        write(f"../{folder}/subscribe/in_{folder}.conf", START + "include common.inc")
        settings = load("subscribe", f"in_{folder}").settings
        assert (settings.instances, settings.prefetch, settings.source) == (number, number, folder)


def test_an_sr3_config_is_one_of_all_only_once_we_have_run_it(write):
    write("../sr3/subscribe/t.conf", START)
    config = load("subscribe", "t", writing=True)
    assert search.config_names("subscribe") == []
    Pidfile(places.state_dir("subscribe", "t")).write_notes({"config": config.path})
    assert search.config_names("subscribe") == ["t"]


def test_sr3s_logins_serve_where_ours_has_none_and_a_bad_one_spoils_no_other(write):
    write("credentials.conf", "amqp://reader:ours@localhost/")
    write(
        "../sr3/credentials.conf",
        """\
        amqp://reader:theirs@localhost/
        not a URL
        ftp://me:pw@server/ active, from_a_later_sr3=1
        s3://id:key@bucket s3_session_token=a%2Bb
        """,
    )
    credentials = Credentials()
    assert credentials.endpoint("amqp://reader@localhost/").password == "ours"
    assert (credentials.endpoint("ftp://server").password, credentials.endpoint("ftp://server").passive) == (
        "pw",
        False,
    )
    assert credentials.endpoint("s3://bucket").s3_session_token == "a+b"
    for folder, count in (("sarra", 0), ("sr3", 3)):
        write(f"../{folder}/subscribe/{folder}.conf", START)
        notices = describe(load("subscribe", folder), 0)["notices"]
        assert len(notices) == count
    assert (
        "another login" in notices[0] and "conf:2: " in notices[1] and "conf:3: the option at column 29" in notices[2]
    )


@pytest.fixture
def sr3_cache(home):
    folder = home / ".cache/sr3/subscribe/t"
    folder.mkdir(parents=True)
    known = [{"broker": f"amqp://reader@{host}/", "queue": {"name": f"q_reader.{host}"}} for host in ("localhost", "b")]
    (folder / "subscriptions.json").write_text(json.dumps(known))
    return folder


@pytest.mark.parametrize(
    ("lines", "queues"),
    [
        ("", ["q_reader.localhost"]),
        ("queueName q_${BROKER_USER}.${RAND8}", ["q_reader.localhost"]),
        ("queueShare ${RANDID}", ["q_reader.localhost"]),
        ("queueName q_reader.mine", ["q_reader.mine"]),
        ("queueShare all", ["q_reader.subscribe.t.all"]),
        ("subtopic #\nbroker amqp://reader@b/\nsubtopic #", ["q_reader.localhost", "q_reader.b"]),
    ],
)
def test_sr3s_queue_is_taken_over_and_remembered(write, sr3_cache, lines, queues):
    write("../sr3/subscribe/t.conf", START + lines)
    for _ in range(2):
        assert [each.settings.queue_name for each in load("subscribe", "t", writing=True).subscriptions] == queues
        shutil.rmtree(sr3_cache, ignore_errors=True)


@pytest.mark.parametrize("stored", ["", "{}", "[1]", '[{"broker": 1}]', '[{"broker": "amqp://reader@elsewhere/"}]'])
def test_with_no_queue_of_sr3_to_be_found_we_make_our_own(write, sr3_cache, stored):
    (sr3_cache / "subscriptions.json").write_text(stored)
    write("../sr3/subscribe/t.conf", START)
    assert load("subscribe", "t").settings.queue_name.startswith("q_reader.sr_subscribe.t.")


def test_an_early_sr3s_queue_is_found(write, sr3_cache):
    (sr3_cache / "subscriptions.json").unlink()
    (sr3_cache / "subscribe.t.reader.qname").write_text("q_reader.early")
    write("../sr3/subscribe/t.conf", START)
    assert load("subscribe", "t").settings.queue_name == "q_reader.early"


def test_check_takes_all_of_sr3s_configs_and_a_bare_start_none(write, capsys):
    write("../sr3/subscribe/t.conf", START + "on_message msg_stopper")
    assert main(None, ["check", "subscribe"]) == 0
    shown = capsys.readouterr().out
    assert "in the dialect of sr3" in shown and "sr3 does not run the plugin msg_stopper" in shown
    assert main(None, ["start"]) == 2
    assert "name each of sr3's" in capsys.readouterr().err
    assert main(None, ["status"]) == 3
    assert "name each of sr3's" in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("lines", "sleep", "schedule"),
    [
        ("", 300, None),
        ("sleep 0.1", 300, None),
        ("scheduled_hour 1,13\nscheduled_hour 20", 300, "0 1,13,20 * * *"),
        ("scheduled_minute 5\nscheduled_time 06:30, 18:00", 300, "30 6 * * *; 0 18 * * *; 5 * * * *"),
        ("scheduled_interval 1h30m\nsleep 5\nscheduled_hour 1", 5400, None),
    ],
)
def test_sr3s_schedules(conf, lines, sleep, schedule):
    settings = conf("dialect sr3\n" + lines).settings
    assert (settings.sleep, settings.schedule) == (sleep, schedule)


@pytest.mark.parametrize("split", ["exchangeSplit 2", "exchangeSplit\ninstances 2"])
def test_split_exchanges_are_all_read(conf, split):
    assert conf(f"dialect sr3\n{split}", "subscribe").bindings == (("xs_reader00", "v03.#"), ("xs_reader01", "v03.#"))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("dry_run", "this would really run"),
        ("download off\ndelete_source on", "nothing is deleted"),
        ("flowMain sender", "the folder of a config chooses"),
        ("acceptUnmached off", "did you mean"),
        ("directory /${2}\naccept (.*)", "groups count from ${1}"),
        ("queueName q_${NOT_SET}", "is not a variable"),
    ],
)
def test_what_cannot_mean_the_same_is_refused(conf, refusal, lines, cause):
    assert cause in refusal(conf, "dialect sr3\n" + lines, "subscribe")


def test_a_state_of_format_1_keeps_its_own_queue(write, sr3_cache):
    write("../sr3/subscribe/t.conf", START)
    places.make_private_dir(places.state_dir("subscribe", "t"))
    places.state_file("subscribe", "t").touch()
    assert load("subscribe", "t").settings.queue_name == "q_reader.sr_subscribe.t"


def test_a_poll_strips_only_for_a_url_of_its_own(write):
    start = "post_broker amqp://feed@localhost/\npollUrl ftp://localhost/top\npath obs/b\nstrip 1\n"
    write("../sr3/poll/t.conf", start + "post_baseUrl http://localhost/obs")
    assert [rule.strip for rule in load("poll", "t").rules] == [1]
    write("../sr3/poll/t.conf", start)
    assert [rule.strip for rule in load("poll", "t").rules] == [0]
    assert "t.conf:4: strip is ignored" in load("poll", "t").notices[0]
