"""Messages in hand are bounded by their bytes too."""

import os
import random
import time

import pytest

from sr_poll import wire
from sr_poll.broker.base import Delivery
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, Message
from sr_poll.subscribe import overflow
from sr_poll.subscribe.overflow import SMALL, Overflow
from tests.rig.commands import subscriber, tree


@pytest.mark.parametrize("has_disk", [True, False])
def test_all_are_passed_on_whole_and_in_order_and_few_large_ones_at_once(tmp_path, monkeypatch, has_disk):
    monkeypatch.setattr(overflow, "MOST_BYTES", 3 * SMALL)
    dice, passed, in_hand = random.Random(1), [], {}

    def pass_on(delivery):
        passed.append(delivery)
        in_hand[delivery.tag] = len(delivery.message.body)
        assert not has_disk or sum(size > SMALL for size in in_hand.values()) <= 3

    def acknowledge():
        del in_hand[tag := dice.choice(list(in_hand))]
        held.acknowledged([tag])

    held = Overflow(tmp_path if has_disk else tmp_path / "gone", pass_on)
    sent = [Delivery(n, Message("x", "t", dice.randbytes(dice.choice([9, SMALL + 1]))), False) for n in range(100)]
    for delivery in sent:
        held.add(delivery)
        if dice.random() < 0.3:
            acknowledge()
    assert len(held)
    while in_hand:
        acknowledge()
    assert passed == sent


def test_one_that_is_too_large_to_read_is_cut_at_once_and_stays_refused(tmp_path):
    Overflow(tmp_path, (passed := []).append).add(Delivery(1, Message("x", "v03", bytes(5 << 20)), False))
    assert len(passed[0].message.body) < 5000
    with pytest.raises(BadMessage, match="larger than 4 MiB"):
        wire.decode(passed[0].message)


def test_once_gets_through_more_inline_content_than_it_holds(amqp, tmp_path):
    fetch = subscriber(None, amqp, tmp_path / "in")
    encoder = wire.Encoder(Settings(post_exchange=amqp.exchange, post_format="v03"), "localhost")
    files = {f"f{number}": os.urandom(2 << 20) for number in range(20)}
    each = (Announcement("file:", name, len(data), published=time.time(), content=data) for name, data in files.items())
    amqp.connect().publish(list(map(encoder.encode, each))).result()
    fetch.run("once")
    assert tree(tmp_path / "in") == files
