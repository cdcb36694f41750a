"""A second `broker`, `post_broker` or `vip`."""

import pytest

from sr_poll.config.load import load
from sr_poll.system.vip import has_address
from tests.rig.commands import Program

A, B = "amqp://a@127.0.0.1:1/", "amqp://b@127.0.0.1:2/"


def read(*lines, kind="subscribe", flags=()):
    return load(kind, Program(kind, "t", *lines).path, flags)


def subscribed(*lines, flags=()):
    each = read("dialect sr3", *lines, flags=flags).subscriptions
    return [(*one.settings.broker, *(f"{exchange} {topic}" for exchange, topic in one.bindings)) for one in each]


def test_each_broker_has_the_subtopics_below_it_and_the_options_above_them():
    lines = f"broker {A}", "subtopic x", f"broker {B}", "topicPrefix v02.post", "subtopic y", "exchange e", "subtopic z"
    assert subscribed(*lines) == [(A, "xs_a v03.x"), (B, "xs_b v02.post.y", "e v02.post.z")]


def test_each_has_its_own_queue():
    lines = f"broker {A}", "expire 1h", "subtopic x", f"broker {B}", "queueName q_${BROKER_USER}.n", "subtopic x"
    first, second = (each.settings for each in read("dialect sr3", *lines).subscriptions)
    assert (first.queue_name[:4], first.expire, second.queue_name, second.expire) == ("q_a.", 3600, "q_b.n", 3600)


def test_a_broker_with_no_subtopic_of_its_own_is_not_read_and_one_written_twice_is_read_once():
    assert subscribed(f"broker {A}", f"broker {B}", "subtopic x") == [(B, "xs_b v03.x")]
    assert subscribed(f"broker {A}", "subtopic x", f"broker {B}") == [(A, "xs_a v03.x")]
    assert subscribed(f"broker {A}", "subtopic x", f"broker {A}", "subtopic y") == [(A, "xs_a v03.x", "xs_a v03.y")]


def test_a_flag_replaces_them_all():
    lines = f"broker {A}", "subtopic x", f"broker {B}", "subtopic x"
    assert subscribed(*lines, flags=[("broker", B)]) == [(B, "xs_b v03.x")]


def test_each_post_broker_has_the_options_down_to_the_next():
    def posted(*lines):
        each = read("dialect sr3", "pollUrl http://127.0.0.1/", *lines, kind="poll").publishers
        return [(*one.settings.post_broker, one.settings.post_exchange, one.settings.post_format) for one in each]

    lines = f"post_broker {A}", f"post_broker {B}", "post_exchange e", "post_format v02"
    assert posted(*lines) == [(A, "xs_a", "v03"), (B, "e", "v02")]
    assert posted(f"post_broker {A}", f"post_broker {A}", "post_exchange e") == [(A, "e", "v03")]


def test_any_vip_will_do():
    vips = read("dialect sr3", f"broker {A}", "vip 127.0.0.1", "vip 127.9.9.9").settings.vip
    assert has_address(vips)
    assert not has_address(vips.split()[1])


@pytest.mark.parametrize("lines", [(f"broker {B}",), (f"post_broker {A}", f"post_broker {B}"), ("vip a", "vip b")])
def test_v2_says_that_it_is_replaced(lines):
    (notice,) = read(f"broker {A}", "notify_only", *lines).notices
    assert f"this {lines[0].split()[0]} is replaced by the one at" in notice


@pytest.mark.parametrize("dialect", ["v2", "sr3"])
def test_a_second_exchange_or_destination_is_said_to_replace_the_first(dialect):
    def replaced(*lines, kind="subscribe"):
        notices = read(f"dialect {dialect}", f"broker {A}", *lines, kind=kind).notices
        return [each.partition("t.conf:")[2].partition(" is replaced")[0] for each in notices if "replaced" in each]

    assert replaced("exchange a", "exchange b", "subtopic #") == ["3: this exchange"]
    assert replaced("exchange a", "subtopic #", "exchange b", "subtopic #") == []
    customers = "destination sftp://a/", "destination sftp://b/", "base_dir /a"
    assert replaced(*customers, kind="sender") == ["3: this destination"]


def test_v2_says_that_mirror_below_the_rules_differs():
    (notice,) = read(f"broker {A}", "accept .*", "mirror on").notices
    assert "t.conf:3: mirror holds for the rules above it here, and not in Sarracenia" in notice
    assert not read(f"broker {A}", "mirror on", "accept .*").notices
