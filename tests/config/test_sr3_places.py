"""Where sr3's files are found, and how a config gets its dialect."""

import pytest

from sr_poll.config import search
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
