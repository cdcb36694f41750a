"""Logs how long ago each message was published."""

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    parent.logger.info("msg_print_lag: %.3f s for %s", parent.msg.get_elapse(), parent.msg.urlstr)
    return True
