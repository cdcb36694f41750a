"""Logs each message that the rules accept."""

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    parent.logger.info("msg_log: received %s", parent.msg.notice)
    return True
