"""The steps of docs/migration.md, with Sarracenia v2 really running beforehand."""

from tests.rig.commands import put, tree
from tests.rig.pump import content


def test_after_a_baseline_only_what_came_since_is_announced(pump):
    source = pump.sources["ftp"]
    pump.sources = {"ftp": source}
    pump.put_everywhere(["old", "deep/older"])
    tap = pump.tap(pump.exchange)
    (theirs,) = pump.their_pollers("v2")
    tap.wait(2, 60)
    theirs.kill()
    put(source.root, "in_the_gap", age=60)

    (ours,) = pump.our_pollers("settle 0")
    ours.run("baseline", "--before", "15m")
    ours.run("once")
    assert [message.body.rpartition(b"/")[2] for message in tap.drain()[2:]] == [b"in_the_gap"]


def test_their_queue_is_taken_over_with_what_waits_in_it(pump, tmp_path):
    pump.sources = {"http": pump.sources["http"]}
    pump.theirs("v2", "subscribe", "v02", f"directory {tmp_path}", "accept .*").kill()
    pump.put_everywhere(["waiting"])
    pump.our_pollers()[0].run("once")
    pump.ours("subscribe", "fetch", f"queue_name {pump.reader.queue}.v2subscribe", f"directory {tmp_path}").run("once")
    assert tree(tmp_path) == {"waiting": content("httpwaiting")}
