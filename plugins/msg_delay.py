"""Holds each message back until it is `msg_delay` old (5m). The others go on meanwhile."""

from sr_poll.plugin import Parent


class Delay:
    def __init__(self, parent: Parent) -> None:
        self.delay = parent.duration_from_str(parent.option("msg_delay", "5m"))

    def on_message(self, parent: Parent) -> bool:
        left = self.delay - parent.msg.get_elapse()
        return left <= 0 or parent.postpone(left)


plugin = Delay
