"""A subscriber that is killed between a file's rename and its receipt."""

import os
import time

import pytest

from sr_poll.config.load import load
from sr_poll.store.database import Database
from sr_poll.store.receipts import DOWNLOADED, Receipt, Receipts
from sr_poll.subscribe.download import renames
from tests.history.test_stories import Chain
from tests.rig.commands import Program, put, tree

KILL = """
import os
from sr_poll.subscribe.download import commit, partial, renames

def on_start(parent):
    {} = lambda *_: os.kill(os.getpid(), 9)
    return True
"""


@pytest.mark.parametrize("source", ["file"], indirect=True)
@pytest.mark.parametrize(
    ("dies_in", "is_taken", "delivered"),
    [
        ("partial.Partial.store_as", True, "anew"),
        ("renames.Renames.made", False, "data"),
        ("commit.sync_path", False, "data"),
        ("commit.sync_path", True, "data"),
    ],
)
def test_it_is_fetched_and_processed_once(source, local, tmp_path, dies_in, is_taken, delivered):
    chain = Chain(source, local, tmp_path, watched=is_taken)
    chain.write("f", b"data")
    chain.poll.run("once")
    chain.fetch.run("once", "-plugin", put(tmp_path, "kill.py", KILL.format(dies_in).encode()), expect=-9)
    if is_taken:
        chain.work.run("once")
    times = os.stat(source.root / "f")
    (source.root / "f").write_bytes(b"anew")  # as a second download would show
    os.utime(source.root / "f", ns=(times.st_atime_ns, times.st_mtime_ns))
    chain.fetch.run("once")
    chain.work.run("once")
    assert (chain.runs(), tree(chain.inbox), tree(chain.fetch.state / "renames")) == ([delivered], {}, {})
    assert chain.downloads() == [chain.url("f")]


@pytest.mark.parametrize("case", ["dead", "alive", "rebooted", "cut short", "overtaken"])
def test_a_note_is_believed_only_with_proof(tmp_path, monkeypatch, case):
    Program("subscribe", "fetch", "broker local:", f"directory {tmp_path}")
    config, target = load("subscribe", "fetch", writing=True), f"{tmp_path}/taken"
    receipt = Receipt(target, "taken", "http://host/taken", "/taken", DOWNLOADED, time.time())
    later = receipt._replace(at=receipt.at + 1, url="http://host/another")
    with Database(config.state_file) as database, put(tmp_path, "temporary").open() as file:
        writer = renames.Renames(config, database)
        with writer.under_way([(receipt, file.fileno())]):
            writer.made(0)
        (note,) = (config.state_dir / "renames").iterdir()
        if case != "alive":
            note.with_name("left").write_bytes(note.read_bytes()[: 30 if case == "cut short" else None])
        if case == "rebooted":
            monkeypatch.setattr(renames, "_booted", time.time)
        if case == "overtaken":
            Receipts(database).add([later], later.at)
        renames.Renames(config, database).recover()
        assert Receipts(database).at(target) == {"dead": receipt, "overtaken": later}.get(case)
        assert list(note.parent.iterdir()) == [note]
        writer.close()
