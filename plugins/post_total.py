"""Logs the totals of announcements every `post_total_interval`, and warns above `post_total_maxlag`."""

from sr_poll.plugin import Parent, Totals


class Counter(Totals):
    on_post = Totals.count

    def __init__(self, parent: Parent) -> None:
        super().__init__(parent, "post_total")


plugin = Counter
