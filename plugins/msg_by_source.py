"""Keeps only the messages whose `source` is named by a `msg_by_source` line."""

from sr_poll.plugin import Parent


class Filter:
    def __init__(self, parent: Parent) -> None:
        self.wanted = parent.option_words("msg_by_source")

    def on_message(self, parent: Parent) -> bool:
        return parent.msg.headers.get("source") in self.wanted


plugin = Filter
