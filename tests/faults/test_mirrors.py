"""A mirror follows random writes and deletions through kills and a failover."""

from itertools import count

from tests.faults import kills
from tests.faults.chain import Chain
from tests.faults.scenarios import FAILOVER
from tests.rig.commands import put, tree
from tests.rig.sources import Source


def test_a_mirror_ends_as_its_source(tmp_path, source_server, amqp):
    source = Source("sftp", source_server("sftp"))
    options = FAILOVER | {"poll": FAILOVER["poll"] + "\nannounce_deletions on"}
    with Chain(tmp_path, source, amqp, **options) as chain:
        dice, (copy,), sizes = chain.random, chain.traffic.outputs, count()

        def write(name):
            """With a size of its own, as a listing shows no other change within a second."""
            (source.root / name).parent.mkdir(exist_ok=True)
            put(chain.traffic.staging, "next", bytes(next(sizes))).replace(source.root / name)

        def change():
            for name in (f"{dice.choice('ab')}/{dice.choice('wxyz')}" for _ in range(12)):
                (source.root / name).unlink() if (source.root / name).exists() else write(name)

        def await_the_mirror():
            chain.wait(lambda: tree(copy) == tree(source.root))

        change()
        chain.subscriber.kill()
        change()
        chain.subscriber.start()
        await_the_mirror()
        active, standby = kills.active(chain)
        write("last")
        standby.wait(lambda: "announced by the node" in standby.run("why", "last", expect=None).stdout)
        active.kill()
        change()
        await_the_mirror()
