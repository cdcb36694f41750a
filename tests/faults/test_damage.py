"""Damaged state, messages that cannot succeed, and secrets: the faults that end in a refusal and not a recovery."""

import os
import stat

import psutil
import pytest

from sr_poll.model import DAY, Message
from sr_poll.subscribe.download.partial import temporary_path
from tests.faults.chain import Chain
from tests.faults.traffic import Traffic
from tests.rig.commands import poller, put, subscriber, tree
from tests.rig.sources import Source

DAMAGE = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "garbage inside": lambda data: data[:8192] + b"\xa5" * 8192 + data[16384:],
    "another file": lambda data: b"not a database\n" * 500,
}


@pytest.fixture
def files(source_server):
    return Source("file", source_server("file"))


@pytest.mark.parametrize("kind", ["poll", "subscribe"])
def test_damaged_state_is_refused_untouched_and_the_way_out_works(kind, files, local, tmp_path):
    put(files.root, "a")
    programs = {"subscribe": subscriber(files, local, tmp_path, "accept .*"), "poll": poller(files, local)}
    for name in ("poll", "subscribe"):
        programs[name].run("once")
    program = programs[kind]
    state = program.state / "state.db"
    good = state.read_bytes()
    for action, (how, damage) in zip(("once", "start", "start", "once"), DAMAGE.items(), strict=True):
        state.write_bytes(damage(good))
        refusal = program.run(action, expect=1).stderr
        assert f"{state} is damaged" in refusal and "move it" in refusal and "Traceback" not in refusal, how
        assert state.read_bytes() == damage(good), how
    state.rename(tmp_path / "damaged")
    program.run("once")


def test_hopeless_messages_are_set_aside_block_nothing_and_can_be_sent_round_again(files, local, tmp_path):
    fetch = subscriber(files, local, tmp_path, "retry_ttl 1s", "accept .*")
    bodies = [b"\xff\xfe nonsense", *(f"20270102030405.0 file: {files.path}/{n}".encode() for n in ("absent", "fine"))]
    put(files.root, "fine")
    headers = {"sum": "0,0", "parts": "1,4,1,0,0"}
    local.connect().publish([Message(local.exchange, "v02.post.x", body, headers) for body in bodies]).result()
    fetch.run("start")
    fetch.wait(lambda: fetch.status()["failed"] == 2)
    assert tree(tmp_path) == {"fine": b"data"}
    nonsense, absent = fetch.json("jobs", "--status", "failed")
    assert nonsense["error"] and nonsense["attempts"] == 1
    assert absent["file"].endswith("/absent") and absent["error"]
    put(files.root, "absent")
    fetch.run("retry", absent["id"])
    fetch.wait(lambda: "absent" in tree(tmp_path) and fetch.status()["failed"] == 1)


def test_only_old_temporary_files_are_swept(files, local, tmp_path):
    old, fresh = (os.path.basename(temporary_path(str(tmp_path / name), ".tmp")) for name in ("old", "fresh"))
    for name, age in ((old, 3 * DAY), (fresh, 60), (".somebody_elses.tmp", 3 * DAY)):
        put(tmp_path, name, age=age)
    fetch = subscriber(files, local, tmp_path, "accept .*")
    fetch.run("start")
    fetch.wait(lambda: old not in tree(tmp_path))
    assert set(tree(tmp_path)) == {fresh, ".somebody_elses.tmp"}


def test_no_password_gets_out_and_state_is_private(source_server, amqp, tmp_path):
    source, tap, umask = Source("mlsd", source_server("mlsd")), amqp.tap(), os.umask(0)
    passwords = [source.server.password, amqp.password]
    # Written in the config, which is worse than credentials.conf.
    broker = amqp.url.replace("@", f":{amqp.password}@")
    source.url = source.url.replace("@", f":{source.server.password}@")
    try:
        with Chain(tmp_path, source, amqp, poll="debug\nfailover on", fetch="debug\nreport_back", urls=broker) as chain:
            source.server.stop()
            chain.poller.says("refused")
            source.server.start()
            seen = [repr(tap.drain())]
            for node in chain.nodes:
                seen += [node.run(*words, expect=None).stdout for words in (["status"], ["why", "f000000"], ["check"])]
                for process in map(psutil.Process, [node.pidfile.pid(), *node.workers()]):
                    seen += [*process.cmdline(), *process.environ().values()]
                assert "[DEBUG]" in chain.poller.log()
                for path in [node.folder / "sr_poll", *(node.folder / "sr_poll").rglob("*")]:
                    assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
                    seen += [path.read_text("latin-1")] if path.is_file() else []
    finally:
        os.umask(umask)
    assert not [text[:200] for text in seen for password in passwords if password in text]


def test_the_comparison_sees_loss_corruption_and_repeats(tmp_path):
    source, output, landings = tmp_path / "source", tmp_path / "output", put(tmp_path, "landings", b"")
    source.mkdir()
    traffic = Traffic(source, [output], landings, seed=1, rate=1)
    traffic.close()
    for name in ("whole", "cut", "absent", "mended"):
        traffic.write(name, 100)
    for name, size in (("whole", 100), ("cut", 50), ("mended", 100)):
        put(output, name, (source / name).read_bytes()[:size])
    landings.write_text(f"whole {traffic.latest['whole']}\n" * 3 + "mended 0123\n")
    assert traffic.compare() == (["cut", "absent"], ["cut", "mended"], 2)
    assert not traffic.has_delivered(traffic.awaited())
