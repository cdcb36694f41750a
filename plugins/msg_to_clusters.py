"""Keeps only the messages that are addressed to a cluster named by a `msg_to_clusters` line."""

from sr_poll.plugin import Parent


class Filter:
    def __init__(self, parent: Parent) -> None:
        self.wanted = parent.option_words("msg_to_clusters")

    def on_message(self, parent: Parent) -> bool:
        return any(cluster.strip() in self.wanted for cluster in parent.msg.to_clusters)


plugin = Filter
