"""Which queue a subscriber reads, and what becomes of the queues and bindings that it had."""

import json
import os
import re
import secrets
import shlex
import shutil

import pytest

from sr_poll.broker.base import Queue
from sr_poll.config.load import load
from sr_poll.config.model import Binding
from sr_poll.model import DAY, Message
from sr_poll.operations.status import everything
from sr_poll.store.database import Database
from sr_poll.system import places
from sr_poll.system.plugin_faults import forget_faults
from tests.rig.brokers import Mosquitto
from tests.rig.commands import Program, run
from tests.rig.proxy import Proxy

ONE_KIND = pytest.mark.parametrize("broker", ["local"], indirect=True)
NOT_MQTT = pytest.mark.parametrize("broker", ["rabbitmq", "local"], indirect=True)


class Site:
    """One config, which several hosts may run. `poster` announces."""

    def __init__(self, access, tmp_path, poster=None):
        self.access, self._tmp_path, self.name = access, tmp_path, f"fetch{secrets.token_hex(4)}"
        self.broker = (poster or access).connect()
        self.broker.declare_exchange(access.exchange)
        url = f"local:{places.state_root()}/local-broker.db" if access.kind == "local" else access.url
        self.lines = [f"broker {url}", f"exchange {access.exchange}", "notify_only on"]
        self.format_1_queue = f"q_{'local' if access.kind == 'local' else access.user}.sr_subscribe.{self.name}"

    def host(self, *lines, state=None):
        environment = {"XDG_STATE_HOME": str(self._tmp_path / state)} if state else {}
        return Program("subscribe", self.name, *self.lines, *lines, environment=environment)

    def announce(self, *paths):
        body = "20300101000000.0 http://127.0.0.1:9/ {}".format
        topics = (f"v02.post.{path.partition('/')[0]}" for path in paths)
        messages = [Message(self.access.exchange, t, body(p).encode()) for t, p in zip(topics, paths, strict=True)]
        self.broker.publish(messages).result(30)

    def as_in_format_1(self, host=None):
        """What that release's `setup` left, and with a host, what a run there left."""
        self.broker.declare_queue(Queue(self.format_1_queue, (Binding(self.access.exchange, "v02.post.#"),)))
        if host:
            Database(host.state / "state.db").close()


@pytest.fixture
def site(broker, tmp_path):
    return Site(broker, tmp_path)


def taken(done):
    return sorted(re.findall(r"announced: http://127.0.0.1:9/(\S+)", done.stderr))


def queue_name(host):
    return host.json("check")[0]["settings"]["queue_name"]["value"]


def troubles(host):
    return " ".join(trouble["text"] for trouble in host.status()["troubles"])


def test_each_state_directory_gets_every_file(site):
    hosts = [site.host(state=name) for name in "ab"]
    for host in hosts:
        host.run("setup")
    site.announce("1", "2")
    assert [taken(host.run("once")) for host in hosts] == [["1", "2"]] * 2


@ONE_KIND
def test_hosts_share_by_a_suffix(site):
    first, second = (site.host("queue_suffix pair", state=name) for name in "ab")
    assert f"{site.format_1_queue}.pair is there" in first.run("setup").stdout
    site.announce("1")
    assert (taken(second.run("once")), taken(first.run("once"))) == (["1"], [])


@ONE_KIND
def test_everything_sees_one_name_which_outlasts_a_move_and_a_new_host_name(site, tmp_path, monkeypatch):
    (tmp_path / "tell.py").write_text("def on_start(parent):\n    print(parent.queue_name)\n")
    host = site.host(f"plugin {tmp_path}/tell.py", state="a")
    name = queue_name(host)
    assert not (tmp_path / "a").exists()
    assert name in host.run("setup").stdout
    site.announce("1")
    (tmp_path / "a").rename(tmp_path / "b")
    host = site.host(f"plugin {tmp_path}/tell.py", state="b")
    done = host.run("once")
    assert (done.stdout.strip(), taken(done)) == (name, ["1"])
    with monkeypatch.context() as changed:
        changed.setenv("XDG_STATE_HOME", str(tmp_path / "b"))
        changed.setattr(os, "uname", lambda: os.uname_result(("", "another", "", "", "")))
        assert load("subscribe", site.name).settings.queue_name == name
    site.announce("2")
    done = host.run("once", "--reset", "on")
    assert f"deleted the queue {name}" in done.stdout and not taken(done)
    assert f"deleted the queue {name}" in host.run("cleanup").stdout
    host.run("once")  # what we deleted ourselves is not lost


@pytest.mark.parametrize("user", ["anonymous", "everyone"])
def test_a_public_user_has_a_random_queue_that_expires(user):
    host, names = Program("subscribe", "dd_amis", f"broker amqps://{user}@pump.example/"), set()
    for _ in range(2):
        settings = load("subscribe", "dd_amis", writing=True).settings
        assert (load("subscribe", "dd_amis").settings.queue_name, settings.expire) == (settings.queue_name, DAY)
        names.add(settings.queue_name)
        shutil.rmtree(host.state)
    assert len(names) == 2
    host.add("expire 0")
    assert load("subscribe", "dd_amis").settings.expire is None


def test_format_1_state_keeps_its_queue_and_a_new_state_leaves_it_alone(site):
    old, new = site.host(), site.host(state="new")
    site.as_in_format_1(old)
    site.announce("1")
    assert queue_name(old) == site.format_1_queue
    assert taken(old.run("once")) == ["1"]
    site.announce("2")
    assert taken(new.run("once")) == []
    site.announce("3")
    assert (taken(old.run("once")), taken(new.run("once"))) == (["2", "3"], ["3"])


def test_what_waits_after_format_1s_setup_alone_is_taken(site):
    host = site.host("prefetch 5")
    site.as_in_format_1()
    site.announce(*(names := sorted(map(str, range(40)))))
    assert taken(host.run("once")) == names
    assert site.broker.usage(site.format_1_queue) is None
    site.announce("later")
    assert taken(host.run("once")) == ["later"]


@NOT_MQTT
def test_format_1s_queue_is_reported_if_the_upgrade_writes_another_name(site):
    host = site.host("queue_suffix pair")
    site.as_in_format_1(host)
    site.announce("1")
    assert f"messages wait in the former queue {site.format_1_queue} " in host.run("once", expect=1).stderr


def test_an_anonymous_subscriber_of_format_1_leaves_the_queue_that_strangers_have_too(amqp, tmp_path):
    site = Site(amqp.as_role("anonymous"), tmp_path, amqp)
    old, stranger = site.host(), site.host(state="stranger")
    site.as_in_format_1(old)
    site.announce("1")
    assert (taken(stranger.run("once")), taken(old.run("once"))) == ([], ["1"])
    assert site.broker.usage(site.format_1_queue) is None
    site.announce("2")
    assert (taken(stranger.run("once")), taken(old.run("once"))) == (["2"], ["2"])


def test_the_rights_of_a_subscriber_are_enough(amqp, tmp_path):
    site = Site(amqp.as_role("subscriber"), tmp_path, amqp)
    site.as_in_format_1()
    site.announce("a/1")
    assert taken(site.host().run("once")) == ["a/1"]
    site.host("subtopic b").run("setup")
    site.announce("a/2", "b/2")
    assert taken(site.host("subtopic b").run("once")) == ["b/2"]


def test_a_lost_queue_fails_the_status_until_it_is_dismissed(site):
    host = site.host("instances 2")
    host.run("once")
    assert site.broker.delete_queue(queue_name(host), force=True)
    assert "sr_poll replay" in host.run("once", expect=1).stderr
    host.run("start")
    assert "sr_poll replay" in host.run("status", expect=1).stdout
    host.run("dismiss")
    host.run("status")


@NOT_MQTT
def test_setup_does_not_hide_a_loss_even_if_it_cannot_bind(site):
    host = site.host()
    host.run("setup")
    site.broker.delete_queue(queue_name(host), force=True)
    site.broker.delete_exchange(site.access.exchange, force=True)
    host.run("setup", expect=1)
    assert "replay" in troubles(host)


def test_a_session_that_mosquitto_forgot_is_a_loss(mqtt, tmp_path):
    site = Site(mqtt, tmp_path)
    with Mosquitto(tmp_path / "forgetful", "persistence false") as server:
        site.lines[0] = f"broker {mqtt.url_at(server.port)}"
        host = site.host()
        host.run("start")
        host.wait(lambda: "taking messages" in host.log())
        host.run("status")
        server.restart()
        host.wait(lambda: "sr_poll replay" in troubles(host))
        host.run("stop")


class Stingy(Proxy):
    """Adds a session expiry of an hour to the CONNACK, which this Mosquitto cannot be made to send."""

    async def _redirect(self, reply):
        if reply[:1] != b"\x20":
            return reply
        return bytes([0x20, reply[1] + 5, *reply[2:4], reply[4] + 5, 0x11]) + (3600).to_bytes(4) + reply[5:]


def test_a_shortened_session_fails_the_status_until_the_config_accepts_it(mqtt, tmp_path):
    site = Site(mqtt, tmp_path)
    with Stingy(mqtt.port, ftp=True) as proxy:
        site.lines[0] = f"broker {mqtt.url_through(proxy)}"
        host = site.host()
        host.run("once", expect=1)
        assert "`replay`. Write `expire 3600s`" in troubles(host)
        site.host("expire 3600s").run("once")
        assert not troubles(host)


@pytest.mark.parametrize("naming", ["", "queue_suffix one"])
def test_what_is_no_longer_written_is_unbound(site, naming):
    site.host(naming, "subtopic #").run("setup")
    site.announce("a/1", "b/1")
    host = site.host(naming, "subtopic a")
    assert taken(host.run("once")) == ["a/1", "b/1"]
    site.announce("a/2", "b/2")
    assert taken(host.run("once", "--bind_queue", "off")) == ["a/2"]
    site.announce("a/3")
    site.broker.declare_exchange(other := f"{site.access.exchange}_other")
    host = site.host(naming, f"exchange {other}", "subtopic a")
    assert taken(host.run("once")) == ["a/3"]
    site.announce("a/4")
    assert taken(host.run("once")) == []


@NOT_MQTT
def test_a_queue_that_others_read_is_unbound_only_by_force(site):
    site.host(f"queue_name {site.access.queue}", "subtopic #").run("setup")
    deliveries, other = [], site.access.connect()
    other.consume(Queue(site.access.queue), 10, deliveries.append)
    host = site.host(f"queue_name {site.access.queue}", "subtopic a")
    assert "stays bound to v02.post.#" in host.run("setup").stderr
    site.announce("b/1")
    host.run("setup", "--force")
    site.announce("b/2", "a/3")
    host.wait(lambda: len(deliveries) >= 2)
    assert [delivery.message.body[-3:] for delivery in deliveries] == [b"b/1", b"a/3"]


def test_the_default_queue_is_emptied_and_deleted_once_another_is_written(site):
    name = queue_name(host := site.host())
    host.run("setup")
    site.announce("1")
    assert taken(site.host("queue_suffix pair").run("once")) == ["1"]
    assert site.broker.usage(name) is None


@NOT_MQTT
def test_a_written_former_queue_is_reported_with_the_commands_that_end_it(site):
    site.host("queue_suffix old").run("setup")
    site.announce("1")
    host = site.host()
    host.run("once", expect=1)
    site.announce("2")
    take, delete, _ = (shlex.split(command) for command in re.findall("`(.*?)`", troubles(host)))
    assert taken(run(*take)) == ["1", "2"]
    run(*delete)
    assert taken(host.run("once")) == ["2"]
    assert not troubles(host) and site.broker.usage(f"{site.format_1_queue}.old") is None


def test_a_former_broker_is_reported_until_it_is_dismissed(amqp, tmp_path):
    site = Site(amqp, tmp_path)
    with Proxy(amqp.port) as proxy:
        site.lines[0] = f"broker {amqp.url_through(proxy)}"
        site.host().run("setup")
        site.announce("1")
        site.lines[0] = f"broker {amqp.url_at(amqp.port, '/test')}"
        amqp.connect(site.lines[0].split()[1]).declare_exchange(amqp.exchange)
        host = site.host()
        assert "messages wait in the former queue" in host.run("once", expect=1).stderr
    assert "cannot tell whether messages wait" in host.run("once", expect=1).stderr
    host.run("dismiss")
    host.run("once")


def test_another_address_of_the_same_broker_is_no_trouble(amqp, tmp_path):
    site = Site(amqp, tmp_path)
    with Proxy(amqp.port) as proxy:
        site.host().run("setup", "--broker", amqp.url_through(proxy))
    site.announce("1")
    assert taken(site.host().run("once")) == ["1"]


def test_the_queue_of_a_config_that_is_gone_is_shown_and_can_be_deleted(site):
    name = queue_name(host := site.host())
    host.run("setup")
    site.announce("1")
    host.path.unlink()
    assert name in run("sr_subscribe", "status", expect=1).stdout
    assert [(summary.name, summary.health) for summary in everything()] == [(site.name, "failing")]
    assert "--force" in host.run("cleanup", "--state", expect=1).stderr
    host.run("cleanup", "--force")
    assert site.broker.usage(name) is None
    assert site.name not in run("sr_subscribe", "status", expect=3).stdout


@ONE_KIND
def test_a_renamed_config_takes_a_written_queue_along(site):
    host = site.host(f"queue_name {site.access.queue}")
    host.run("setup")
    host.path.rename(host.path.with_name("renamed.conf"))
    run("sr_subscribe", "setup", "renamed")
    assert site.name not in run("sr_subscribe", "status", expect=3).stdout
    host.run("cleanup", "--force", "--state")
    assert site.broker.usage(site.access.queue) is not None


@ONE_KIND
def test_a_config_that_is_renamed_with_its_state_keeps_its_default_queue(site):
    (host := site.host()).run("setup")
    site.announce("1")
    host.path.rename(host.path.with_name("renamed.conf"))
    host.state.rename(host.state.with_name("renamed"))
    assert taken(run("sr_subscribe", "once", "renamed")) == ["1"]


@ONE_KIND
def test_format_1_state_without_its_config_is_cleaned_up_given_the_broker(site):
    site.as_in_format_1(host := site.host())
    host.path.unlink()
    assert json.loads(run("sr_subscribe", "status", "--json", expect=1).stdout)["name"] == site.name
    assert "--broker" in host.run("cleanup", expect=2).stderr
    host.run("cleanup", "--broker", "local:")
    assert site.broker.usage(site.format_1_queue) is None
    run("sr_subscribe", "status", expect=3)


def test_a_message_that_keeps_coming_back_becomes_a_job_before_a_delivery_limit_drops_it(amqp, tmp_path):
    site, armed = Site(amqp, tmp_path), tmp_path / "armed"
    armed.touch()
    (tmp_path / "crash.py").write_text(
        f"import os\ndef on_message(parent):\n    if os.path.exists('{armed}'):\n        os._exit(9)\n    return True\n"
    )
    host = site.host(f"queue_name {amqp.queue}", "queue_type quorum", f"plugin {tmp_path}/crash.py")
    amqp.server.ctl("set_policy", amqp.queue, f"^{re.escape(amqp.queue)}$", '{"delivery-limit": 3}')
    host.run("setup")
    site.announce("1")
    for _ in range(5):
        host.run("once", expect=None)
        forget_faults(host.state)  # as if no plugin were to blame
    armed.unlink()
    assert taken(host.run("once")) == ["1"]


@NOT_MQTT
def test_format_1_state_that_is_renamed_at_the_upgrade_keeps_its_queue(site):
    host = site.host()
    site.as_in_format_1(host)
    (host.state / "service.json").write_text(json.dumps({"config": str(host.path)}))
    site.announce("1")
    host.path.unlink()
    site.name = "renamed"
    host.state.rename(site.host().state)
    assert taken(site.host().run("once")) == ["1"]


@NOT_MQTT
def test_format_1_state_notices_that_its_queue_went_before_the_upgrade(site):
    host = site.host()
    site.as_in_format_1(host)
    site.broker.delete_queue(site.format_1_queue, force=True)
    for _ in range(2):
        host.run("once", expect=1)
    assert "replay" in troubles(host)


def test_a_flag_unbinds_nothing_that_the_config_writes(site):
    host = site.host("subtopic radar.#")
    host.run("setup")
    host.run("once", "--subtopic", "other.#")
    site.announce("radar/1")
    assert taken(host.run("once")) == ["radar/1"]
