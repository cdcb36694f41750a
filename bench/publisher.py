"""The limit for a poller: pika sending one ready-made message over and over, with pipelined confirms.

python publisher.py URL EXCHANGE COUNT MESSAGE-AS-JSON
"""

import json
import sys

import pika

WINDOW = 4000  # unconfirmed messages
BURST = 1000  # between turns of the I/O loop, so that the broker works while we encode


class Publisher:
    def __init__(self, url, exchange, count, message):
        self.count, self.sent, self.unconfirmed, self.oldest = count, 0, set(), 1
        self.message = exchange, message["topic"], message["body"].encode()
        self.properties = pika.BasicProperties(**message["properties"] | {"delivery_mode": 2})
        self.connection = pika.SelectConnection(
            pika.URLParameters(url),
            on_open_callback=lambda connection: connection.channel(on_open_callback=self.opened),
            on_close_callback=lambda *_: sys.exit("the connection was closed"),
        )

    def opened(self, channel):
        self.channel = channel
        channel.add_on_return_callback(lambda *_: sys.exit("a message was returned"))
        channel.confirm_delivery(self.confirmed, lambda _: self.send())

    def send(self):
        tags = range(self.sent + 1, self.sent + 1 + min(BURST, self.count - self.sent, WINDOW - len(self.unconfirmed)))
        for _ in tags:
            self.channel.basic_publish(*self.message, self.properties, mandatory=True)
        self.unconfirmed.update(tags)
        self.sent += len(tags)
        if self.sent < self.count:
            self.connection.ioloop.call_later(0 if tags else 0.002, self.send)

    def confirmed(self, frame):
        method = frame.method
        if not isinstance(method, pika.spec.Basic.Ack):
            sys.exit("a message was refused")
        if method.multiple:
            self.unconfirmed.difference_update(range(self.oldest, method.delivery_tag))
            self.oldest = method.delivery_tag
        self.unconfirmed.discard(method.delivery_tag)
        if self.sent == self.count and not self.unconfirmed:
            self.connection.ioloop.stop()


if __name__ == "__main__":
    url, exchange, count, message = sys.argv[1:]
    Publisher(url, exchange, int(count), json.loads(message)).connection.ioloop.start()
