"""Logs each line of each listing."""

from sr_poll.plugin import Parent


def on_line(parent: Parent) -> bool:
    parent.logger.info("line_log: %s", parent.line)
    return True
