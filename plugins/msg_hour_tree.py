"""Stores each file under the present hour (UTC), as its last directory."""

import time

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    parent.msg.new_dir += time.strftime("/%H", time.gmtime())
    return True
