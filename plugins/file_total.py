"""Logs the totals of stored files every `file_total_interval`, and warns above `file_total_maxlag`."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_file = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "file_total")


plugin = Counter
