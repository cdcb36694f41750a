"""Several customers in one config, and those that are away or paused."""

import os
import time

import pytest

from sr_poll import wire
from sr_poll.subscribe.unsent import Unsent
from sr_poll.system.places import config_root
from tests.rig.commands import Program, put, run, tree
from tests.rig.proxy import Proxy
from tests.rig.source_servers import Pyftpdlib
from tests.rig.sources import Source


@pytest.fixture
def far(home):
    """A server of its own, which the test stops and starts."""
    with Pyftpdlib() as server:
        yield Source("mlsd", server)


def by_feed(sender):
    return {each["feed"]: each for each in sender.json("status", expect=None)}


def directories(centre, *names):
    return {name: f"destination: 'file:{centre.out}/{name}'" for name in names}


def test_one_that_is_away_delays_nobody_and_gets_everything_in_order(centre, far):
    tap = centre.broker.tap(exchange="onward")
    posting = f"post_broker: '{centre.broker.url}', post_exchange: onward"
    away = f"destination: '{far.url}', directory: {far.path}, filename: DESTFN=latest, {posting}"
    sender = centre.sender_for("prefetch: 10", **directories(centre, "near"), away=away)
    far.server.stop()
    sender.run("start")
    for number in range(40):
        centre.make(f"{number}", b"x" * number)
    sender.wait(lambda: len(tree(centre.out)) == 40 and by_feed(sender)["away"]["health"] == "failing")
    sender.wait(lambda: "in the line" in sender.run("why", "39", "--feed", "away").stdout)
    assert by_feed(sender)["near"]["health"] == "ok"
    told = run("sr", "why", "39").stdout
    assert "push/near" in told and "push/away" in told and "refused" in told
    sender.run("restart")
    far.server.start()
    assert [wire.decode(each).size for each in tap.wait(40)] == list(range(40))
    assert far.contents() == {"latest": b"x" * 39}
    sender.wait(lambda: (by_feed(sender)["away"]["health"], by_feed(sender)["away"]["backlog"]) == ("ok", 0))
    assert sender.json("jobs") == []


def test_once_fails_while_one_is_away_and_what_has_grown_old_is_dropped_on_record(centre, far):
    sender = centre.sender(to=far)
    far.server.stop()
    centre.make("old", age=7200)
    centre.make("fresh", age=0)
    sender.run("once", expect=1)
    assert sender.status()["backlog"] == 2
    far.server.start()
    sender.run("once", "--file_age_max", "1h")
    assert far.contents() == {"fresh": b"data"}
    assert "older than `file_age_max`" in sender.run("why", "old").stdout
    assert sender.status()["troubles"] == []


def test_age_counts_until_it_is_sent(centre):
    sender = centre.sender("file_age_max 1h")
    sender.run("pause")
    made = centre.make("a", age=0, mtime=None)
    sender.run("once")
    os.utime(made, (time.time() - 7200,) * 2)
    sender.run("resume")
    sender.run("once")
    assert tree(centre.out) == {}
    assert "dropped, as it is older" in sender.run("why", "a").stdout


def test_pause_and_resume_of_one(centre):
    sender = centre.sender_for(**directories(centre, "one", "two"))
    sender.run("pause", "--feed", "two")
    sender.run("start")
    centre.make("a")
    sender.wait(lambda: tree(centre.out) and "is paused" in sender.run("why", "a", "--feed", "two").stdout)
    assert list(tree(centre.out)) == ["one/a"]
    assert {name: each["health"] for name, each in by_feed(sender).items()} == {"one": "ok", "two": "paused"}
    sender.run("resume", "--feed", "two")
    sender.wait(lambda: sorted(tree(centre.out)) == ["one/a", "two/a"])


def test_retry_ends_the_wait_after_a_refused_login(centre, far):
    sender, password = centre.sender(to=far), far.server.password
    far.server.stop()
    far.server.password = "locked"
    far.server.start()
    sender.run("start")
    centre.make("a")
    sender.wait(lambda: sender.status()["health"] == "failing")
    far.server.stop()
    far.server.password = password
    far.server.start()
    assert "1 waiting file to be tried now" in sender.run("retry").stdout
    sender.wait(lambda: far.contents() == {"a": b"data"})


def test_jobs_are_each_customers_own(centre):
    sender = centre.sender_for(**directories(centre, "one", "two"))
    centre.announce("absent")
    sender.run("once", expect=1)
    assert "--feed" in sender.run("drop", "1", expect=2).stderr
    sender.run("drop", "1", "--feed", "one")
    assert [(job["feed"], job["status"]) for job in sender.json("jobs")] == [("one", "done"), ("two", "pending")]
    assert sender.run("hand_back", "--feed", "two").stdout.startswith("push/two: 1 message")
    put(centre.data, "absent")
    sender.run("once")
    assert list(tree(centre.out)) == ["two/absent"]


def test_no_two_share_a_queue(centre):
    sender = centre.sender_for("queue_name: q_local.all", **directories(centre, "one", "two"))
    centre.make("a")
    assert {name: each["backlog"] for name, each in by_feed(sender).items()} == {"one": 1, "two": 1}
    sender.add("  - {name: three, destination: 'file:/nowhere', queue_name: q_local.all.one}")
    assert "the feed one reads q_local.all.one too" in sender.run("check", expect=2).stderr


def test_the_queue_of_one_that_was_removed_is_reported_and_never_sent_to_another(centre):
    centre.sender_for(one=f"destination: 'file:{centre.out}', subtopic: mine.#", **directories(centre, "two"))
    centre.make("theirs/a")
    sender = centre.sender_for(one=f"destination: 'file:{centre.out}', subtopic: mine.#")
    centre.make("mine/b")
    assert "the feed two, which the config no longer has" in sender.run("once", expect=1).stderr
    centre.make("mine/c")
    sender.run("cleanup", "--former", "--force")
    sender.run("once")
    assert sorted(tree(centre.out)) == ["mine/b", "mine/c"]


def test_one_that_cannot_start_fails_alone(centre):
    put(config_root(), "plugins/fussy.py", b"def on_start(parent):\n    raise OSError('no licence')\n")
    sender = centre.sender_for(**directories(centre, "one"), two="destination: 'file:/nowhere', on_start: fussy")
    sender.run("start", expect=None)
    centre.make("a")
    sender.wait(lambda: list(tree(centre.out)) == ["one/a"])
    assert "no licence" in by_feed(sender)["two"]["troubles"][0]["text"]


def test_a_file_is_needed_until_every_customer_has_it(centre, tmp_path):
    sender = centre.sender_for(**directories(centre, "one", "two"))
    sent, stored_at = str(centre.make("x/a")), time.time()
    assert Unsent([]).needs(sent, stored_at)
    sender.run("once")
    sender.run("pause", "--feed", "two")
    owed = str(centre.make("y/a"))
    assert not Unsent([]).needs(str(tmp_path / "elsewhere"), stored_at)
    sender.run("once")
    assert [Unsent([]).needs(path, stored_at) for path in (sent, owed)] == [None, "sender/push/two"]
    sender.run("resume")
    sender.run("once")
    assert not Unsent([]).needs(owed, stored_at)


def test_the_queue_of_one_that_was_removed_is_deleted_while_the_others_go_on(centre):
    centre.sender_for(**directories(centre, "one", "two"))
    sender = centre.sender_for(**directories(centre, "one"))
    centre.make("a")
    sender.run("start", expect=None)
    sender.wait(lambda: by_feed(sender)["one"]["health"] == "failing")
    assert ".two" in sender.run("cleanup", "--former", "--force").stdout
    centre.make("b")
    sender.wait(lambda: sorted(tree(centre.out)) == ["one/a", "one/b"])
    assert by_feed(sender)["one"]["health"] == "ok"


def test_a_large_file_that_does_not_fit_is_not_uploaded_at_every_probe(centre, far):
    far.server.stop()
    far.server.extra = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))"
    far.server.start()
    patient = "from sr_poll.send import sender\nsender.NO_ROOM = sender.Backoff(3600, 3600)\n"
    patient += "sender.TRIES_AT_THE_HEAD = 1\ndef on_start(parent):\n    return True\n"
    put(config_root(), "plugins/patient.py", patient.encode())
    sender = centre.sender("on_start patient", to=far)
    sender.run("start")
    centre.make("large", bytes(3 << 20))

    def uploads_and_tries():
        tries = sender.run("jobs", "1", expect=None).stdout.count("or at once by `retry`")
        return sum("<- STOR" in line and "large" in line for line in far.server.requests()), tries

    sender.wait(lambda: uploads_and_tries()[1])
    uploads, tries = uploads_and_tries()
    centre.make("small")
    sender.wait(lambda: uploads_and_tries()[1] > tries and list(far.contents()) == ["small"])
    assert uploads_and_tries()[0] == uploads > 0
    assert sender.status()["health"] == "failing"
    far.server.stop()
    far.server.extra = ""
    far.server.start()
    sender.run("retry")
    sender.wait(lambda: sorted(far.contents()) == ["large", "small"])


def test_a_new_customer_is_bound_when_start_or_reload_returns(amqp, tmp_path):
    (link := amqp.connect()).declare_exchange(amqp.exchange)
    with Proxy(amqp.port, delay=0.05) as far_broker:
        reading = f"broker: '{amqp.url_through(far_broker)}'", f"exchange: {amqp.exchange}", f"base_dir: {tmp_path}"
        sender = Program("sender", "push", *reading, f"queue_name: {amqp.queue}", "feeds:", suffix=".yaml")
        for action in ("start", "reload"):
            sender.add(f"  - {{name: {action}, destination: 'file:{tmp_path}/{action}'}}")
            sender.run(action)
            assert link.usage(f"{amqp.queue}.{action}").read
        sender.run("stop")
