"""Logs each announcement as it leaves."""

from sr_poll.plugin import Parent


def on_post(parent: Parent) -> bool:
    parent.logger.info("post_log: %s %s", parent.msg.notice, parent.msg.hdrstr)
    return True
