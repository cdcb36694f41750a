"""sr_work: run steps on the files that arrive."""

from sr_poll.work.intake import add

__all__ = ["add"]
