"""`sr`, the one command over all programs."""

import json
import os
import subprocess
import sys

import pytest

from sr_poll.cli.main import main
from sr_poll.system import places
from tests.rig.commands import Program, poller, put, run, subscriber, tree
from tests.rig.processes import program, wait_until

BROKER = "broker local:\nexchange xs_local_radar"


@pytest.fixture
def chain(tmp_path):
    """A poller and a subscriber of one name, and a stage that copies each download to `copies`."""
    put(tmp_path, "source/a.gif", b"picture")
    (tmp_path / "copies").mkdir()
    step = {"name": "copy", "files": [".*"], "run": ["sh", "-c", f'cp "$0" {tmp_path}/copies']}
    return (
        Program("poll", "radar", BROKER, "destination file:/", f"directory {tmp_path}/source"),
        Program("subscribe", "radar", BROKER, f"base_dir {tmp_path}/source", f"directory {tmp_path}/in", "work copy"),
        Program("work", "copy", json.dumps({"steps": [step]}), suffix=".yaml"),
    )


@pytest.fixture
def sr(capsys):
    """In this process, for what starts nothing."""

    def sr(*words, expect=0):
        status, printed = main(None, list(map(str, words))), capsys.readouterr()
        assert status == expect, printed
        return printed

    return sr


def names(output):
    return [line.split()[0].rstrip(":") for line in output.splitlines() if not line.startswith("NAME")]


def test_a_file_goes_through_all_that_sr_starts(chain, tmp_path):
    forwards = ["poll/radar", "subscribe/radar", "work/copy"]
    broken = Program("subscribe", "broken", "instances many")
    started = run("sr", "start", expect=2)
    assert names(started.stdout) == forwards[::-1]
    assert started.stderr.startswith(f"sr: subscribe/broken: {broken.path}:1")
    broken.path.unlink()
    wait_until(lambda: "copy done" in run("sr", "why", "a.gif").stdout)
    assert tree(tmp_path / "copies") == {"a.gif": b"picture"}
    (file,) = map(json.loads, run("sr", "why", "a.g", "--json").stdout.splitlines())
    stops = [(stop["program"], stop["state"]) for stop in file["stops"]]
    assert stops == [("sr_poll", "announced"), ("sr_subscribe", "downloaded"), ("sr_work", "done")]
    assert [event["program"] for event in file["events"] if event["text"] == "announced"] == ["sr_poll"]
    assert names(run("sr", "status").stdout) == forwards
    assert names(run("sr", "reload", "poll", "copy").stdout) == ["work/copy", "poll/radar"]
    assert names(run("sr", "restart", "copy").stdout) == ["work/copy"] * 2
    assert names(run("sr", "stop").stdout) == forwards
    run("sr", "status", expect=3)


def test_queues_are_bound_before_anything_starts(chain, tmp_path):
    """This subscriber never gets as far as binding its own."""
    chain[1].add(f"on_start {put(tmp_path, 'bad.py', b'not python')}")
    second = Program("subscribe", "second", BROKER, f"base_dir {tmp_path}/source", f"directory {tmp_path}/second")
    run("sr", "start", "poll", "subscribe", expect=2)
    second.wait(lambda: tree(tmp_path / "second"))
    chain[1].write(chain[1].path.read_text().replace("on_start", "#"))
    chain[1].run("once")
    assert tree(tmp_path / "in") == {"a.gif": b"picture"}


def test_once_takes_several_in_the_order_of_a_file(chain, tmp_path):
    Program("poll", "absent", "outlet url", f"destination file:{tmp_path}/absent")
    run("sr", "once", "work", "subscribe/radar", "poll", "-sleep", "1", expect=1)
    assert tree(tmp_path / "copies") == {"a.gif": b"picture"}


def test_once_follows_a_chain_of_stages_whatever_their_names(tmp_path):
    os.utime(put(tmp_path, "1/a.gif", b"picture"), (0, 0))
    for name, stage in (("z", 1), ("m", 2), ("a", 3)):
        (tmp_path / str(stage + 1)).mkdir()
        config = {"watch": [f"{tmp_path}/{stage}"], "move_to": f"{tmp_path}/{stage + 1}", "settle": 0}
        Program("work", name, json.dumps(config), suffix=".yaml")
    run("sr", "once", "work")
    assert tree(tmp_path / "4") == {"a.gif": b"picture"}


def test_the_ways_to_name_configs(chain, sr, tmp_path, monkeypatch):
    Program("poll", "rain", "outlet url", "destination file:/")
    pollers = ["poll/radar", "poll/rain"]
    meanings = {
        "poll": pollers,
        "poll/": pollers,
        "poll/*": pollers,
        "sr_poll": pollers,
        "poll/*n": ["poll/rain"],
        "poll/radar.conf": ["poll/radar"],
        "*/radar": ["poll/radar", "subscribe/radar"],
        "rain": ["poll/rain"],
        "copy.yaml": ["work/copy"],
        chain[1].path: ["subscribe/radar"],
    }
    for word, meant in meanings.items():
        assert names(sr("status", word, expect=3).out) == meant
    assert names(sr("list", "copy", "poll", "poll/radar.conf").out) == [*pollers, "work/copy"]
    assert json.loads(sr("list", "work", "--json").out)["program"] == "sr_work"
    monkeypatch.chdir(chain[0].path.parent)
    assert names(sr("status", "radar.conf", expect=3).out) == ["poll/radar"]
    assert f"{chain[1].path}: ok" in sr("check", "subscribe").out


def test_what_names_no_config_is_refused(chain, sr, tmp_path):
    elsewhere = put(tmp_path, "elsewhere.conf", b"outlet url\ndestination file:/")
    refusals = {
        ("status", "radar"): "poll/radar, subscribe/radar",
        ("status", "coppy"): "did you mean 'copy'",
        ("status", "poll/rader"): "did you mean 'radar'",
        ("status", "pol/radar"): "the programs are poll,",
        ("stop", "poll/z*"): "no config fits",
        ("start", "sarra"): "there is no config in",
        ("start", elsewhere): "cannot tell which program",
        ("pause", "copy"): "sr_work has no action pause",
        ("pause", "work/copy"): "sr_work has no action pause",
        ("foreground", "*/radar"): "takes one config",
        ("drop", "subscribe", "work", "1"): "takes one config",
        ("cleanup",): "usage: sr cleanup CONFIG",
        ("status", "--force"): "does not take --force",
    }
    for words, text in refusals.items():
        assert text in sr(*words, expect=2).err
    assert names(sr("stop", "radar", "copy", expect=2).out) == ["work/copy"]


def test_a_config_in_doubt_hides_no_other(chain, sr):
    Program("poll", "radar", "{}", suffix=".yaml")
    assert names(sr("status", expect=3).out) == names(sr("list").out) == ["poll/radar", "subscribe/radar", "work/copy"]


def test_actions_take_their_words_and_options(chain, sr, tmp_path):
    assert "paused until 20" in sr("pause", "radar", "1h").out  # only a poller can be paused
    assert json.loads(sr("status", "poll", "--json", expect=3).out)["paused_until"]
    assert names(sr("why", "subscribe/radar", "work/copy", "a.gif").out) == ["subscribe/radar", "work/copy"]
    assert "no program has it" in sr("why", "a.gif").out
    assert json.loads(sr("ls", f"file:{tmp_path}/source", "--json").out)["name"] == "a.gif"
    poll, subscribe = map(json.loads, sr("check", "*/radar", "-sleep", "7", "-i", "2", "--json").out.splitlines())
    assert (poll["settings"]["sleep"]["value"], subscribe["settings"]["instances"]["value"]) == (7, 2)


def test_the_environment_of_one_config_does_not_reach_the_next(sr):
    Program("poll", "a", "outlet url", "destination file:/", "declare env WHOSE=a")
    plugin = put(places.config_root(), "plugins/look.py", b"import os\nassert 'WHOSE' not in os.environ\n")
    Program("poll", "b", "outlet url", "destination file:/", f"plugin {plugin}")
    plugin.write_text(plugin.read_text() + "def on_start(parent):\n    return True\n")
    assert sr("check", "poll").out.count(": ok") == 2


def test_help(sr):
    assert all(word in sr("--help").out for word in ("PROGRAM/NAME", "why [CONFIG] NAME", "  send ", "  probe "))
    assert "For configs of: poll, watch\n" in sr("now", "--help").out
    assert "-instances" in sr("--help", "settings").out


def test_status_imports_no_network_library(chain):
    code = "import sys; from sr_poll.cli.main import main; main(None, sys.argv[1:]); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code, "status"], text=True).split())
    assert "subscribe/radar" in words
    assert not words & {"pika", "paramiko", "requests", "urllib3", "ftplib", "ssl", "yaml", "lxml"}


def test_a_feed_goes_by_the_name_that_status_shows(sr, tmp_path):
    put(tmp_path, "data/a")
    lines = "outlet: url", f"destination: file:{tmp_path}/data", "settle: 0", "feeds: [{name: f1}, {name: f2}]"
    many = Program("poll", "many", *lines, suffix=".yaml")
    many.run("once")
    assert names(sr("status", expect=3).out) == ["poll/many/f1", "poll/many/f2"]
    assert names(sr("status", "poll/many/f2", expect=3).out) == ["poll/many/f2"]
    assert names(sr("status", "poll/many/f2", "poll/many/f1", expect=3).out) == ["poll/many/f2", "poll/many/f1"]
    assert names(run("sr_poll", "status", "many/f1", expect=3).stdout) == ["many/f1"]
    assert set(names(sr("report", "poll/many/f2").out)) >= {"poll/many/f2"}
    assert "f1" not in sr("report", "poll/many/f2").out
    assert sr("why", "poll/many/f2", "a").out.startswith("poll/many/f2: ")
    sr("pause", "poll/many/f2", "1h")
    assert [
        bool(feed["paused_until"]) for feed in map(json.loads, sr("status", "--json", expect=3).out.splitlines())
    ] == [
        False,
        True,
    ]
    assert "no feed f3 on record; there are: f1, f2" in sr("status", "poll/many/f3", expect=2).err
    assert "with all its feeds; give poll/many\n" in sr("stop", "poll/many/f2", expect=2).err


def test_check_with_no_config_checks_all(chain, sr):
    assert sr("check").out.count(": ok\n") == 3


def test_the_local_broker_unquoted_in_yaml_gets_advice_that_fits(sr):
    Program("poll", "a", "broker: local:", "destination: file:/", suffix=".yaml")
    assert "'local:'" in sr("check", "a", expect=2).err


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_status_names_a_failing_download_once(source, local, tmp_path):
    gone, fetch = put(source.root, "gone.dat"), subscriber(source, local, tmp_path / "in")
    fetch.run("setup")
    poller(source, local).run("once")
    gone.unlink()
    fetch.run("start")
    fetch.wait(lambda: "gone.dat: 404" in fetch.run("status", expect=None).stdout)
    assert fetch.run("status", expect=1).stdout.count("gone.dat") == 1


@pytest.mark.parametrize(("words", "status"), [(["--version"], 0), (["no-such-action"], 2), (["once"], 0)])
def test_a_command_ends_before_a_library_frees_what_its_threads_use(chain, words, status):
    code = """
import atexit, ctypes, sys
from sr_poll.cli import main
libc, run = ctypes.CDLL(None), main.main
libc["__cxa_atexit"](libc.abort, None, None)
main.main = lambda *words: atexit.register(print, "as a plugin might") and run(*words)
sys.exit(main.sr())
"""
    words = [*words, "poll/radar", "subscribe/radar"]  # `once` gives each a process
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (status, "as a plugin might"), done.stderr


@pytest.mark.parametrize(
    ("redirection", "status", "said"),
    [(">&-", 0, ""), (">/dev/full", 1, "sr: cannot write its output: No space left on device\n")],
)
def test_an_output_that_is_closed_or_full(chain, redirection, status, said):
    done = subprocess.run(["sh", "-c", f"{program('sr')} check {redirection}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (status, said)
