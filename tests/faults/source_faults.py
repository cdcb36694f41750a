"""Faults of the source. Each strikes the subscriber's connections, and then the poller's."""

import time

from sr_poll.remote.limits import USUAL_CONNECTIONS
from sr_poll.system.places import config_root
from tests.faults import meddler
from tests.faults.kills import await_download
from tests.rig.commands import DAY_OLD

# After how many bytes of a connection each stage is under way.
STAGES = {
    "http": (0, 60, 600),  # no answer, headers, listing or body
    "sftp": (0, 1200, 1730, 2550, 4500),  # greeting, key exchange, login, SFTP's start, listing or body
    "mlsd": (0, 70, 120, 430),  # greeting, password, features, a transfer
}


def _spoil(chain, how, stages=(0,)):
    for side in ("fetch", "poll"):
        front = chain.meddlers[side]
        for after in stages:
            front.spoil(how, after)
            chain.wait(lambda front=front: front.spoiled)
        front.mend()


def _busy(status, headers=""):
    return meddler.answer(f"HTTP/1.1 {status} Busy\r\n{headers}Connection: close\r\nContent-Length: 0\r\n\r\n")


def down(chain):
    """Source down"""
    chain.source.server.stop()
    try:
        chain.poller.wait(lambda: chain.poller.status()["health"] == "failing")
    finally:
        chain.source.server.start()


def hangs(chain):
    """Source hangs at each stage"""
    _spoil(chain, meddler.stall, STAGES[chain.source.kind])


def trickles(chain):
    """Source trickles a body and a listing"""
    _spoil(chain, meddler.drip, STAGES[chain.source.kind][-1:])


def cuts(chain):
    """Source cuts the connection at each stage"""
    _spoil(chain, meddler.cut, STAGES[chain.source.kind])


def answers_421(chain):
    """Source answers 421"""
    _spoil(chain, meddler.answer("421 Too many connections\r\n"))


def answers_503(chain):
    """Source answers 503"""
    _spoil(chain, _busy(503))


def answers_429(chain):
    """Source answers 429 with `Retry-After: 3`, and is left alone that long"""
    _spoil(chain, _busy(429, "Retry-After: 3\r\n"))
    for front in chain.meddlers.values():
        told = front.spoiled[0]
        chain.wait(lambda front=front, told=told: front.asked[-1] > told + 2.9)
        assert not [at for at in front.asked if told + 1.5 < at < told + 2.9]


def wrong_password(chain):
    """Wrong password, tried at most once for each connection, and then corrected"""
    file, server = config_root() / "credentials.conf", chain.source.server
    right, before = file.read_text(), len(chain.source.requests())

    def refusals():
        return sum("-> 530" in line for line in chain.source.requests()[before:])

    for side, node in (("fetch", chain.subscriber), ("poll", chain.poller)):
        front = chain.meddlers[side]
        at = f"@127.0.0.1:{front.port}"
        # In one step: the other side would take a file that is empty for a moment as an edit, and rightly try again.
        (edited := file.with_suffix(".new")).touch(mode=0o600)
        edited.write_text(file.read_text().replace(server.password + at, "wrong" + at))
        edited.replace(file)
        front.drop_connections()
        node.says("530")
    time.sleep(1)
    tried = refusals()
    time.sleep(2)
    assert 2 <= tried == refusals() <= 1 + USUAL_CONNECTIONS, (tried, refusals())
    file.write_text(right)


def replaced_midway(chain):
    """A file is overwritten in place during its download"""
    size = 4 << 20
    name = chain.traffic.write("replaced", size, DAY_OLD)
    await_download(chain, name, 1)
    with (chain.source.root / name).open("r+b") as file:
        file.write(chain.traffic.content(name, size))
