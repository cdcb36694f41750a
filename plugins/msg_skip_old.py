"""Drops messages that are older than `msg_skip_threshold` (1h)."""

from sr_poll.plugin import Parent


class SkipOld:
    def __init__(self, parent: Parent) -> None:
        self.oldest = parent.duration_from_str(parent.option("msg_skip_threshold", "1h"))

    def on_message(self, parent: Parent) -> bool:
        return parent.msg.get_elapse() <= self.oldest


plugin = SkipOld
