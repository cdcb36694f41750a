"""Keeps only the messages whose `from_cluster` is named by a `msg_from_cluster` line."""

from sr_poll.plugin import Parent


class Filter:
    def __init__(self, parent: Parent) -> None:
        self.wanted = parent.option_words("msg_from_cluster")

    def on_message(self, parent: Parent) -> bool:
        return parent.msg.headers.get("from_cluster") in self.wanted


plugin = Filter
