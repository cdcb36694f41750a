"""As post_total, with `post_total_interval` and `post_total_maxlag`, but the totals outlast a restart."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_post = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "post_total", keep=True)


plugin = Counter
