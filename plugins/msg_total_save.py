"""As msg_total, with `msg_total_interval` and `msg_total_maxlag`, but the totals outlast a restart."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_message = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "msg_total", keep=True)


plugin = Counter
