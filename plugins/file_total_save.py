"""As file_total, with `file_total_interval` and `file_total_maxlag`, but the totals outlast a restart."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_file = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "file_total", keep=True)


plugin = Counter
