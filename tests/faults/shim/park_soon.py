"""A plugin that makes a download count as long after a second, and not after ten minutes."""

from sr_poll.subscribe import pipeline


class ParkSoon:
    def __init__(self, parent):
        pipeline.PARK_AFTER = 1

    def on_start(self, parent):
        return True


self.plugin = "ParkSoon"  # noqa: F821
