"""Each of our programs takes the place of one in a chain of sr3's, by the steps of docs/migration.md."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.rig.commands import put, run, tree
from tests.rig.peers import SR3, peer_program
from tests.rig.processes import wait_until
from tests.rig.pump import content, difference
from tests.rig.sources import OpenSsh, Source

PAGE = Path(__file__).parents[2] / "docs/migration.md"
NAMES = ["a/{}.txt", "a/deep/er/{}.grib2", "a/{}.tmp", "b/{}.txt", "b/{}.tmp", "c/{}.txt"]
CONSUMERS = "### A subscriber, sarra, sender, shovel or winnow of sr3"
BOUND = "getSetup binding|subscribe completed"
STORED = ["radar/a/{}.txt", "grib2/{}.grib2", "radar/b/{}.txt"]


@pytest.fixture(scope="module")
def sftp_with_a_home(tmp_path_factory):
    """Paths start in its login directory, which is not the top."""
    root = tmp_path_factory.mktemp("served")
    with OpenSsh(root, sftp_command=f"internal-sftp -d {root}") as server:
        yield server


def configs(pump, source, shelf, onward, inbox):
    """They lean on sr3's defaults wherever they can."""
    url, top = (source.url, source.root.name) if source.kind == "sftp" else (f"{source.url}/", source.path)
    between_words = "/" if pump.poster.kind == "mqtt" else "."
    return {
        "subscribe": f"broker {pump.reader.url}; exchange {onward}; subtopic {pump.poster.user}{between_words}#;"
        rf"directory {inbox}/${{1}}; accept .*\.(grib2); directory {inbox}/${{CONFIG}}; mirror True; strip 1",
        "sarra": f"broker {pump.poster.url}; exchange {pump.exchange}; strip {top.strip('/').count('/') + 1};"
        f"post_broker {pump.poster.url}; post_exchange {onward}; post_baseUrl {shelf.url}{shelf.path};"
        f"post_baseDir {shelf.root}; directory ${{PBD}}/${{SOURCE}}",
        "poll": f"post_broker {pump.poster.url}; post_exchange {pump.exchange}; scheduled_interval 1;"
        f"pollUrl {url}; path {top}/a; path {top}/b; reject .*tmp$",
    }


def follow_the_page(heading, program, peer, meanwhile):
    """On the peer's own files. `sr3 stop` would also kill other tests' sr3, so only that one is ended."""
    places = {"XDG_CONFIG_HOME": str(peer.home / ".config"), "XDG_CACHE_HOME": str(peer.home / ".cache")}
    section = PAGE.read_text().partition(f"\n{heading}\n")[2].partition("\n#")[0]
    steps = re.findall(r"(?m)^    (\S.*)", section.replace("subscribe/", f"{program}/"))
    assert steps
    for command, action, *words in (shlex.split(step, comments=True) for step in steps):
        if (command, action) == ("sr3", "stop"):
            peer.stop()
            meanwhile()
        elif command == "sr3":
            assert action == "disable"
            argv = [peer_program(SR3, "sr3"), action, *words]
            subprocess.run(argv, env=os.environ | places | {"HOME": str(peer.home)}, check=True, timeout=60)
        else:
            run(command, action, *words, environment=places)
    return places


def about(batch, tap):
    """What is said of its files, as if of any batch. sr3's poll announces directories too."""
    bodies = ((message.topic, json.loads(message.body)) for message in tap.messages)
    return sorted(
        (
            topic,
            body["baseUrl"].split("/")[2],
            body["relPath"].replace(batch, ""),
            body["source"],
            body["identity"]["method"],
        )
        for topic, body in bodies
        if batch in body["relPath"] and "fileOp" not in body
    )


class Files:
    """Batches of them at the source, and what must come of those."""

    def __init__(self, source, inbox, home):
        self._source, self._inbox, self._home, self._wanted = source, inbox, home, {}

    def send(self, batch, age):
        for name in NAMES:
            # Whole and with its time, or sr3 would announce it twice.
            (path := self._source.root / name.format(batch)).parent.mkdir(parents=True, exist_ok=True)
            put(self._source.root, "draft", content(batch), age).rename(path)
        self._wanted.update({name.format(batch): content(batch) for name in STORED})

    def all_arrive(self):
        def explain():
            logs = [log.read_text()[-3000:] for log in self._home.glob(".local/state/sr_poll/*/*/log")]
            return f"{difference(tree(self._inbox), self._wanted)} {logs}"

        wait_until(lambda: tree(self._inbox) == self._wanted, 40, explain)


def start_theirs(pump, home, program, lines):
    (home / f"peers/sr3-{program}-radar/.cache/sr3/{program}/radar").mkdir(parents=True)  # as `sr3 start` does
    peer = pump.peer("sr3", program, "radar", "accelThreshold 0", *lines.split(";"))
    peer.wait(lambda: not lines.startswith("broker") or re.search(BOUND, peer.output()))
    return peer


@pytest.mark.parametrize(("program", "kind"), [("poll", "sftp"), ("sarra", "sftp"), ("subscribe", "ftp")])
def test_ours_takes_over_unedited_and_the_tree_is_the_same(
    pump, sftp_with_a_home, source_server, home, tmp_path, program, kind
):
    source = Source(kind, sftp_with_a_home) if kind == "sftp" else pump.sources[kind]
    shelf, onward = Source("http", source_server("http")), pump.new_exchange()
    taps, files = (pump.tap(pump.exchange), pump.tap(onward)), Files(source, tmp_path, home)
    files.send("theirs", 86400)
    written = configs(pump, source, shelf, onward, tmp_path)
    peers = {each: start_theirs(pump, home, each, lines) for each, lines in written.items()}
    files.all_arrive()

    def between():
        """For a consumer, they wait in sr3's queue."""
        files.send("between", 60)
        if program != "poll":
            peers["poll"].wait(lambda: len(about("between", taps[program == "subscribe"])) == len(STORED))

    places = follow_the_page("### A poll of sr3" if program == "poll" else CONSUMERS, program, peers[program], between)
    files.send("later", 60)
    files.all_arrive()
    for tap in taps:
        tap.drain()
        assert about("later", tap) == about("between", tap) == about("theirs", tap)
    run("sr", "status", f"{program}/radar", environment=places)


@pytest.mark.parametrize("pump", ["mqtt"], indirect=True)
def test_on_mqtt_ours_feed_their_subscriber_and_then_take_its_place(pump, source_server, home, tmp_path):
    """sr3 3.3.1 cannot publish on MQTT, so the poll and the sarra are ours from the start."""
    source, shelf, onward = pump.sources["ftp"], Source("http", source_server("http")), pump.new_exchange()
    tap, files = pump.tap(onward), Files(source, tmp_path, home)
    written = configs(pump, source, shelf, onward, tmp_path)
    peer = start_theirs(pump, home, "subscribe", written.pop("subscribe"))
    files.send("theirs", 86400)
    for program, lines in written.items():
        put(home, f".config/sr3/{program}/radar.conf", lines.replace(";", "\n").encode())
        run("sr", "start", f"{program}/radar")
    files.all_arrive()

    def between():
        files.send("between", 60)
        peer.wait(lambda: len(about("between", tap)) == len(STORED))

    places = follow_the_page(CONSUMERS, "subscribe", peer, between)
    files.send("later", 60)
    files.all_arrive()
    run("sr", "status", "subscribe/radar", environment=places)
