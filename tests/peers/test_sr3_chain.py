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
    return {
        "subscribe": f"broker {pump.reader.url}; exchange {onward}; subtopic {pump.poster.user}.#;"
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


@pytest.mark.parametrize(("program", "kind"), [("poll", "sftp"), ("sarra", "sftp"), ("subscribe", "ftp")])
def test_ours_takes_over_unedited_and_the_tree_is_the_same(
    pump, sftp_with_a_home, source_server, home, tmp_path, program, kind
):
    source = Source(kind, sftp_with_a_home) if kind == "sftp" else pump.sources[kind]
    shelf, onward = Source("http", source_server("http")), pump.new_exchange()
    taps, wanted, peers = (pump.tap(pump.exchange), pump.tap(onward)), {}, {}

    def send(batch, age):
        for name in NAMES:
            # Whole and with its time, or sr3 would announce it twice.
            (path := source.root / name.format(batch)).parent.mkdir(parents=True, exist_ok=True)
            put(source.root, "draft", content(batch), age).rename(path)
        wanted.update({name.format(batch): content(batch) for name in STORED})

    def our_log():
        return [log.read_text()[-3000:] for log in home.glob(".local/state/sr_poll/*/*/log")]

    def all_arrive():
        wait_until(lambda: tree(tmp_path) == wanted, 40, lambda: f"{difference(tree(tmp_path), wanted)} {our_log()}")

    send("theirs", 86400)
    for each, lines in configs(pump, source, shelf, onward, tmp_path).items():
        (home / f"peers/sr3-{each}-radar/.cache/sr3/{each}/radar").mkdir(parents=True)  # as `sr3 start` does
        peer = peers[each] = pump.peer("sr3", each, "radar", "accelThreshold 0", *lines.split(";"))
        peer.wait(lambda each=each, peer=peer: each == "poll" or "getSetup binding" in peer.output())
    all_arrive()

    def between():
        """For a consumer, they wait in sr3's queue."""
        send("between", 60)
        if program != "poll":
            peers["poll"].wait(lambda: len(about("between", taps[program == "subscribe"])) == len(STORED))

    heading = "### A poll of sr3" if program == "poll" else "### A subscriber or a sarra of sr3"
    places = follow_the_page(heading, program, peers[program], between)
    send("later", 60)
    all_arrive()
    for tap in taps:
        tap.drain()
        assert about("later", tap) == about("between", tap) == about("theirs", tap)
    run("sr", "status", f"{program}/radar", environment=places)
