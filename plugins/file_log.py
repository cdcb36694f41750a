"""Logs where each file was stored."""

from sr_poll.plugin import Parent


def on_file(parent: Parent) -> bool:
    parent.logger.info("file_log downloaded to: %s", parent.msg.local_file)
    return True
