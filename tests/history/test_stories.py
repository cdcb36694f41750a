"""Each file's story, through the real commands, over RabbitMQ."""

import gzip
import json
import os
import sqlite3
from contextlib import closing

import pytest

from sr_poll.config.load import load
from sr_poll.model import Message
from sr_poll.runtime.control import Control
from sr_poll.service.worker import Plan
from sr_poll.subscribe import run as subscribe
from tests.rig.commands import DAY_OLD, Program, poller, put, run, subscriber, tree
from tests.rig.processes import free_port

over_sftp_and_ftp = pytest.mark.parametrize("source", ["sftp", "ftp"], indirect=True)
over_sftp = pytest.mark.parametrize("source", ["sftp"], indirect=True)


class Chain:
    """Its step fails on a file that holds `bad`, and notes the content of each that it is run on."""

    def __init__(self, source, broker, folder, *fetching, polling=(), watched=False, relay=False):
        self.source, self.folder, self.inbox = source, folder, folder / "in"
        self.inbox.mkdir()
        self.relay, reach, base = [], [], f"{source.url.rstrip('/')}{source.path}"
        self.url = lambda path: f"{base}/{path}"
        if relay:
            self.stored = source.root.with_name(source.root.name + ".relayed")
            reach = [f"exchange {broker.exchange}_relayed"]
            broker.connect().declare_exchange(f"{broker.exchange}_relayed")
            lines = [f"post_{reach[0]}", f"post_base_url {source.url}/"]
            self.relay = [subscriber(source, broker, self.stored, *lines, name="relay", kind="sarra")]
        self.work = self.stage("stage", self.inbox, folder / "done")
        lines = [*reach, "work stage" * (not watched), *fetching, "accept .*"]
        self.fetch = subscriber(source, broker, self.inbox, *lines)
        self.poll = poller(source, broker, "settle 0", *polling, "accept .*")
        self._age = DAY_OLD

    def stage(self, name, watched, move_to):
        script = f'#!/bin/sh\necho "$(cat "$1")" >> {self.folder}/runs\n! grep -q bad "$1"\n'
        step = put(self.folder, "step", script.encode())
        step.chmod(0o755)
        lines = [
            f"watch: [{watched}]",
            f"move_to: {move_to}",
            "settle: 0",
            f"steps: [{{name: check, run: {step}, retries: 0}}]",
        ]
        return Program("work", name, *lines, suffix=".yaml")

    def write(self, path, data):
        self._age -= 70
        put(self.source.root, path, data, age=self._age)

    def once(self):
        for program in (self.poll, *self.relay, self.fetch, self.work):
            program.run("once", expect=None)

    def runs(self):
        return (self.folder / "runs").read_text().split()

    def downloads(self, program=None):
        return [line["url"] for line in transfers(program or self.fetch) if line["event"] == "stored"]


def transfers(program):
    days = sorted((program.state / "transfers").glob("*.jsonl.gz"))
    return [json.loads(line) for day in days for line in gzip.decompress(day.read_bytes()).splitlines()]


def stories(*words):
    return [json.loads(line) for line in run("sr", "why", *words, "--json").stdout.splitlines()]


def way(story):
    """For each version, oldest first: its size, and how it stands with each program."""
    return [
        (version["size"], [stop["state"] for stop in story["stops"] if stop["version"] == version["version"]])
        for version in reversed(story["versions"])
    ]


DONE, FAILED = ["announced", "downloaded", "done"], ["announced", "downloaded", "failed"]


@over_sftp_and_ftp
def test_a_name_that_comes_daily_has_a_story_for_each_directory(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path, "mirror on" if source.kind == "sftp" else "")
    chain.write("d/20261201/gfs.f000", b"bad")
    chain.once()
    for day in range(2, 9):
        chain.write(f"d/2026120{day}/gfs.f000", b"good%d" % day)
    chain.once()

    first = chain.url("d/20261201/gfs.f000")
    for wanted in (first, "/d/20261201/gfs.f000", "20261201/GFS"):
        (story,) = stories(wanted)
        assert (story["url"], way(story)) == (first, [(3, FAILED)])
        assert not [event for event in story["events"] if "2026120" in event["text"].replace("20261201", "")]
    assert [(each["state"], each["job"]) for each in chain.work.json("why", "d/20261201/gfs.f000")] == [("failed", 1)]
    listed = {story["url"]: way(story) for story in stories("gfs.f000")}
    assert listed == {first: [(3, FAILED)]} | {chain.url(f"d/2026120{n}/gfs.f000"): [(5, DONE)] for n in range(2, 9)}
    assert [row.split()[0] for row in run("sr", "why", "gfs*").stdout.splitlines()] == [
        "STATE",
        *["done"] * 7,
        "failed",
    ]
    assert stories("/nowhere/gfs.f000") == stories(first.replace("127.0.0.1", "elsewhere.example")) == []
    assert chain.work.json("why", "/nowhere/gfs.f000")[0]["state"] == "unknown"
    assert "not on this feed's server" in chain.poll.run("why", first.replace("127.0.0.1", "127.0.0.1.invalid")).stdout


@over_sftp_and_ftp
def test_each_version_is_told_and_no_file_in_anothers_story(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path, "filename DESTFN=latest.png", watched=source.kind == "ftp")
    for path, data in (("a.png", b"a"), ("b.png", b"bad"), ("a.png", b"fixed")):
        chain.write(path, data)
        chain.once()
        for moved in (tmp_path / "done").iterdir():
            moved.unlink() if moved.is_file() else None

    (a,), (b,) = stories("a.png"), stories("b.png")
    assert way(a) == [(1, DONE), (5, DONE)]
    assert way(b) == [(3, FAILED)]
    assert {story["url"] for story in stories("latest.png")} == {a["url"], b["url"]}
    told = run("sr", "why", "a.png").stdout.splitlines()
    headings = [line.partition(", written 20")[0] for line in told if line.startswith("version")]
    assert headings == ["version 1 of 2, 1 bytes", "version 2 of 2, 5 bytes"]
    assert [line.split(None, 1)[1] for line in told[2:7]] == [
        "poll/feed: announced",
        f"subscribe/fetch: downloaded to {chain.inbox}/latest.png",
        f"work/stage: received as {chain.inbox}/latest.png",
        "work/stage: check: done (job 1)",
        f"work/stage: moved to {tmp_path}/done/latest.png",
    ]
    for program in (chain.poll, chain.fetch, chain.work):
        assert [answer["size"] for answer in program.json("why", "a.png")] == [5, 1]
    assert [(line["url"], line["size"]) for line in transfers(chain.fetch) if line["event"] == "stored"] == [
        (a["url"], 1),
        (b["url"], 3),
        (a["url"], 5),
    ]


@over_sftp
def test_a_version_keeps_its_identity_through_a_relay_and_a_second_stage(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path, relay=True)
    second = chain.stage("second", tmp_path / "done", tmp_path / "end")
    chain.write("f", b"data")
    chain.once()
    put(tmp_path / "done", "by hand", b"local")
    second.run("once")

    (story,) = stories("f")
    assert story["url"] == chain.url("f") and len(story["versions"]) == 1
    stops = [(stop["name"], stop["state"]) for stop in story["stops"]]
    assert stops[:4] == [
        ("feed", "announced"),
        ("relay", "downloaded"),
        ("relay", "announced"),
        ("fetch", "downloaded"),
    ]
    assert sorted(stops[4:]) == [("second", "done"), ("stage", "done")]
    assert [(each["url"], way(each)) for each in stories("by%20hand")] == [
        (f"{tmp_path}/done/by hand", [(5, ["done"])])
    ]


@over_sftp
def test_a_rejection_is_told_once_with_its_rule_and_line(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path, r"reject .*\.bak", polling=[r"reject .*\.tmp"])
    for name in ("a.tmp", "a.bak"):
        chain.write(name, b"data")
    chain.once()
    chain.write("b.tmp", b"data")
    chain.poll.run("once")

    for name, program in (("a.tmp", chain.poll), ("b.tmp", chain.poll), ("a.bak", chain.fetch)):
        line = program.path.read_text().splitlines().index(rf"reject .*\{name[1:]}") + 1
        (story,) = stories(name)
        assert (story["versions_total"], story["stops"][-1]["state"]) == (1, "rejected")
        assert story["stops"][-1]["text"] == rf"rejected: reject .*\{name[1:]} ({program.path}:{line})"


@over_sftp_and_ftp
def test_replay_missing_fetches_only_what_a_subscriber_lacks(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path, relay=source.kind == "sftp")
    chain.write("old", b"old")
    chain.poll.run("baseline")
    chain.write("had", b"had")
    chain.write("corrected", b"first")
    chain.once()
    chain.write("corrected", b"second")
    chain.write("lost", b"lost")
    for program in (chain.poll, *chain.relay):
        program.run("once")
    assert amqp.connect().delete_queue(f"{amqp.queue}.fetch", force=True)
    chain.fetch.run("setup", expect=None)
    for moved in ("had", "corrected"):
        (tmp_path / "done" / moved).unlink()

    assert "3 files queued" in chain.poll.run("replay", "--missing").stdout
    chain.once()
    assert sorted(chain.runs()) == ["first", "had", "lost", "second"]
    assert [len(chain.downloads(program)) for program in (chain.fetch, *chain.relay)] == [4] * (1 + len(chain.relay))
    assert "skipped, as this version was delivered before" in chain.fetch.run("why", "had").stdout
    assert chain.fetch.json("why", "had")[0]["state"] == "downloaded"

    chain.poll.run("replay", "--since", "1h", "--match", "had")
    chain.once()
    assert chain.runs()[4:] == ["had"]


@over_sftp_and_ftp
def test_what_a_poller_repeats_after_a_crash_is_neither_fetched_nor_processed_again(source, amqp, tmp_path):
    chain = Chain(source, amqp, tmp_path)
    chain.write("f", b"data")
    for replayed in (False, True):
        if replayed:
            chain.poll.run("replay", "--since", "1h")
        else:
            chain.poll.run("once", "-broker", f"amqp://me:pw@127.0.0.1:{free_port()}/", expect=1)
        with (
            closing(sqlite3.connect(chain.poll.state / "state.db")) as state,
            closing(sqlite3.connect("")) as unconfirmed,
        ):
            state.backup(unconfirmed)
            chain.once()
            unconfirmed.backup(state)
        (tmp_path / "done/f").unlink()
        chain.once()
        assert chain.runs() == ["data"] * (1 + replayed)
    assert [line["event"] for line in transfers(chain.fetch)] == ["stored", "skipped"] * 2


@over_sftp
@pytest.mark.parametrize(("plugin", "is_taken"), [("", True), ("on_file file_log", False), ("on_file file_log", True)])
def test_a_subscriber_that_dies_before_it_acknowledges_does_not_fetch_again(
    source, amqp, tmp_path, monkeypatch, plugin, is_taken
):
    def die(*_):
        raise KeyboardInterrupt

    chain = Chain(source, amqp, tmp_path, plugin)
    chain.write("f", b"data")
    chain.poll.run("once")
    plan = Plan(load("subscribe", "fetch", writing=True), load("work", "stage", writing=True))
    monkeypatch.setattr(subscribe.Pipeline, "_commit", die)
    with plan.offering() as offer, pytest.raises(KeyboardInterrupt):
        subscribe.run(plan.config, Control(once=True), offer)
    if is_taken:
        chain.work.run("once")
    times = os.stat(source.root / "f")
    (source.root / "f").write_bytes(b"anew")  # as a second download would show
    os.utime(source.root / "f", ns=(times.st_atime_ns, times.st_mtime_ns))
    chain.fetch.run("once")
    chain.work.run("once")
    assert (chain.runs(), tree(chain.inbox)) == (["data"], {})
    assert way(stories("f")[0]) == [(4, DONE)]


@pytest.mark.parametrize("source", ["http"], indirect=True)
def test_anothers_announcement_has_a_story_and_is_obeyed_each_time(source, local, tmp_path):
    put(source.root, "f")
    fetch = subscriber(source, local, tmp_path / "in", "accept .*")
    for second in ("00", "00", "01"):
        notice = f"202701010000{second} {source.url}/ {source.path}/f".encode()
        local.connect().publish([Message(local.exchange, "v02.post", notice, {"parts": "1,4,1,0,0"})]).result()
        fetch.run("once")
        (tmp_path / "in/f").unlink()
    (story,) = stories("f")
    assert way(story) == [(4, ["downloaded"])] * 2
    assert [event["at"] for event in story["events"] if event["text"] == "announced to it"] == [
        "2027-01-01T00:00:00Z",
        "2027-01-01T00:00:01Z",
    ]


@over_sftp
def test_a_version_that_never_left_the_outbox_is_told(source, tmp_path):
    feed = poller(source, None, "outlet post", f"broker amqp://me:pw@127.0.0.1:{free_port()}/", "settle 0")
    for age, data in ((DAY_OLD, b"1"), (DAY_OLD - 70, b"22")):
        put(source.root, "f", data, age)
        feed.run("once", expect=1)
    assert way(stories("f")[0]) == [(1, ["not announced"]), (2, ["waiting"])]
