"""Two `broker` or `post_broker` lines: RabbitMQ behind a link that can be cut, and the embedded one."""

import pytest

from sr_poll import wire
from tests.rig.commands import Program, poller, put, tree
from tests.rig.proxy import Proxy
from tests.rig.sources import Source


@pytest.fixture
def site(source_server, home):
    return Source("http", source_server("http"))


@pytest.fixture
def link(amqp):
    with Proxy(amqp.port) as proxy:
        yield proxy


def names(messages):
    return sorted(wire.decode(message).path.rpartition("/")[2] for message in messages)


@pytest.fixture
def posting(site, amqp, local, link):
    far = [f"post_broker {amqp.url_through(link)}", f"post_exchange {amqp.exchange}"]
    near = ["post_broker local:", f"post_exchange {local.exchange}", "post_topicPrefix v02.post", "post_format v02"]
    polling = ["dialect sr3", f"pollUrl {site.url}/", f"path {site.path}", "scheduled_interval 0.3", "timeout 5"]
    return Program("poll", "both", *polling, *far, *near), polling, near


def test_each_post_broker_gets_every_file_once_and_neither_waits_for_the_other(site, amqp, local, link, posting):
    feed, far, near = posting[0], amqp.tap(), local.tap()
    put(site.root, "a")
    link.cut()
    with feed.foreground() as running:
        feed.wait(lambda: near.messages and feed.status()["health"] == "failing")
        put(site.root, "b")
        feed.wait(lambda: len(near.messages) == 2 and feed.status()["backlog"] == 2)
        running.kill()
    link.restore()
    for name in ("a", "b"):  # so that only its outbox knows of them
        (site.root / name).unlink()
    put(site.root, "c")
    feed.run("once")
    assert names(far.drain()) == ["a", "b", "c"]
    assert set(names(near.drain())) == {"a", "b", "c"}
    assert [tap.messages[0].topic[:4] for tap in (far, near)] == ["v03.", "v02."]
    assert (feed.status()["backlog"], feed.status()["troubles"]) == (0, [])
    told = feed.run("why", "a").stdout
    assert amqp.exchange in told
    assert local.exchange in told


def test_what_waits_for_a_post_broker_that_is_removed_goes_to_the_rest(site, local, link, posting):
    feed, polling, near = posting
    put(site.root, "a")
    link.cut()
    feed.run("once", expect=1)
    tap = local.tap()
    feed.write(*polling, *near)
    feed.run("once")
    assert set(names(tap.drain())) == {"a"}
    assert not list(feed.state.glob("outboxes/*/*"))
    assert feed.status()["troubles"] == []


def test_each_broker_is_read_and_neither_waits_for_the_other(site, amqp, local, link, tmp_path):
    lines = ["dialect sr3", "topicPrefix v02.post", "timeout 5", f"directory {tmp_path}"]
    for broker, url in ((amqp, amqp.url_through(link)), (local, "local:")):
        broker.connect().declare_exchange(broker.exchange)
        lines += [f"broker {url}", f"exchange {broker.exchange}", f"queueName {broker.queue}", "subtopic #"]
    fetch = Program("subscribe", "both", *lines)
    assert local.queue in fetch.run("check").stdout
    fetch.run("setup")
    for name, broker in (("far", amqp), ("near", local)):
        put(site.root, name)
        poller(site, broker, f"accept {name}", name=name).run("once")
    link.cut()
    with fetch.foreground():
        fetch.wait(lambda: list(tree(tmp_path)) == ["near"] and fetch.status()["health"] == "failing")
        link.restore()
        fetch.wait(lambda: list(tree(tmp_path)) == ["far", "near"] and fetch.status()["health"] == "ok")
    for path in tmp_path.iterdir():
        path.unlink()
    fetch.run("once")
    assert not tree(tmp_path)  # both were acknowledged
    fetch.run("cleanup")
    assert [broker.connect().usage(broker.queue) for broker in (amqp, local)] == [None, None]


def test_a_post_broker_where_nobody_listens_is_not_ok(site, amqp, local, posting):
    feed, near = posting[0], local.tap()
    feed.add("stall_after 1")
    put(site.root, "a")
    with feed.foreground():
        feed.wait(lambda: near.messages and any("until a queue" in each["text"] for each in feed.status()["troubles"]))
        far = amqp.tap()
        feed.wait(lambda: far.messages and feed.status()["health"] == "ok")


def test_a_relay_with_two_post_brokers_counts_each_file_once(site, amqp, local):
    onward = f"{local.exchange}_onward"
    taps = amqp.tap(), local.tap(exchange=onward)
    local.connect().declare_exchange(local.exchange)
    reading = ["broker local:", f"exchange {local.exchange}", "topicPrefix v02.post", "subtopic #"]
    posting = [f"post_broker {amqp.url}", f"post_exchange {amqp.exchange}", "post_broker local:"]
    shovel = Program("shovel", "both", "dialect sr3", *reading, *posting, f"post_exchange {onward}")
    shovel.run("setup")
    put(site.root, "a")
    poller(site, local).run("once")
    shovel.run("once")
    assert ([names(tap.drain()) for tap in taps], shovel.status()["files_total"]) == ([["a"], ["a"]], 1)


def test_each_report_goes_to_the_broker_that_brought_its_message_also_at_a_retry(site, amqp, local, tmp_path):
    lines, taps = ["dialect sr3", "topicPrefix v02.post", "report on", f"directory {tmp_path}"], {}
    for name, broker in (("far", amqp), ("near", local)):
        broker.connect().declare_exchange(broker.exchange)
        lines += [f"broker {broker.url}", f"exchange {broker.exchange}", f"queueName {broker.queue}", "subtopic #"]
        taps[name] = broker.tap(exchange=f"xs_{broker.user if broker.server else 'local'}")
    fetch = Program("subscribe", "both", *lines)
    fetch.run("setup")
    for name, broker in (("far", amqp), ("near", local)):
        path = put(site.root, name)
        poller(site, broker, f"accept {name}", name=name).run("once")
        path.unlink()
    fetch.run("once", expect=1)
    for name in taps:
        put(site.root, name, age=None)
    fetch.run("once")
    for name, tap in taps.items():
        reports = [message.body.decode().split() for message in tap.drain()]
        assert [(words[2].rpartition("/")[2], words[3]) for words in reports] == [(name, "499"), (name, "201")]
