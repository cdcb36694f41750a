"""Messages from one exchange to another, until the last is in the next queue."""

import hashlib
import math
import time
from contextlib import contextmanager

import pika

from bench.peers import start_sr3
from bench.process import verify
from bench.queues import AmqpQueue
from bench.table import Timing, speed
from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, Checksum
from sr_poll.wire import Encoder

DIRECTORIES = 200  # neighbours in a feed are seldom of one directory


@contextmanager
def filled(lab, products, sources):
    """A user, the lines that read a queue with each product from each source, and the queue that they post to."""
    with lab.user() as user, AmqpQueue(lab, user) as queue, AmqpQueue(lab, user) as onward:
        encoder = Encoder(Settings(post_format="v03", post_topic_prefix="v03", leading_slash=False), "localhost")
        with pika.BlockingConnection(pika.URLParameters(queue.login)) as connection:
            channel, kept = connection.channel(), pika.BasicProperties("application/json", delivery_mode=2)
            for number in range(products):
                path, digest = f"d{number % DIRECTORIES}/{number}.grib2", hashlib.sha512(b"%d" % number).hexdigest()
                for source in range(sources):
                    file = Announcement(f"http://127.0.0.1/{source}/", path, 1000, checksum=Checksum("sha512", digest))
                    message = encoder.encode(file)
                    channel.basic_publish(queue.exchange, message.topic, message.body, kept)
        while queue.count() < products * sources:
            time.sleep(0.05)
        reading = [f"broker {queue.url}", f"exchange {queue.exchange}", f"queueName {queue.name}", "topicPrefix v03"]
        yield user, [*reading, "subtopic #", f"post_broker {onward.url}", f"post_exchange {onward.exchange}"], onward


def ours(lab, program, products, sources):
    with filled(lab, products, sources) as (user, lines, onward):
        user.configure(program, *lines)
        timing = user.run(f"sr_{program}", "once", "bench", count=products * sources)
        verify("messages passed on", onward.count(), products)
        return timing


def sr3(lab, program, products, sources):
    """Timed from its first message, and with the large batches that suit it best."""
    with (
        filled(lab, products, sources) as (user, lines, onward),
        start_sr3(user, program, "prefetch 1000", "batch 1000", *lines) as process,
    ):
        early = process.wait_until(onward.count, every=0.05)
        began, limit = process.elapsed(), lab.options.peer_limit or math.inf
        process.wait_until(lambda: onward.count() >= products or process.elapsed() > began + limit, every=0.05)
        late, ended = onward.count(), process.elapsed()
        if late == early:
            return Timing(ended, late * sources)
        return Timing(ended - began, (late - early) * sources, note=f"{late:,} passed on, timed from its first")


def row(program, sources, lab):
    products = lab.scaled(50_000 // sources)
    work = f"`sr_{program}`, {products * sources:,} messages from {sources} source{'s' * (sources > 1)}, RabbitMQ"
    arguments = program, products, sources
    yield speed(work, lab.median(ours, lab, *arguments), "sr3", lab.peer(sr3, *arguments))


ROWS = {"shovel": lambda lab: row("shovel", 1, lab), "winnow": lambda lab: row("winnow", 2, lab)}
