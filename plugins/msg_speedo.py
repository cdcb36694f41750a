"""Logs the throughput of each `msg_speedo_interval`, and warns above `msg_speedo_maxlag`."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_message = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "msg_speedo", restart=True)


plugin = Counter
