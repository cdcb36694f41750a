"""Logs the totals of accepted messages every `msg_total_interval`, and warns above `msg_total_maxlag`."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_message = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "msg_total")


plugin = Counter
