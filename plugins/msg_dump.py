"""Logs what an on_message hook can read in `parent.msg`."""

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    for name in ("topic", "pubtime", "baseurl", "relpath", "headers", "new_dir", "new_file", "isRetry"):
        parent.logger.info("msg_dump: %s = %r", name, getattr(parent.msg, name))
    return True
