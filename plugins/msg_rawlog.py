"""Logs each accepted message with its topic and headers."""

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    msg = parent.msg
    parent.logger.info("msg_rawlog: %s topic=%s lag=%.3f %s", msg.notice, msg.topic, msg.get_elapse(), msg.hdrstr)
    return True
