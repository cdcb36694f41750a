"""Holds each message back until it, and the local file if there is one, are `msg_fdelay` old (5m)."""

import os
import time

from sr_poll.plugin import Parent


class FileDelay:
    def __init__(self, parent: Parent) -> None:
        self.delay = parent.duration_from_str(parent.option("msg_fdelay", "5m"))

    def on_message(self, parent: Parent) -> bool:
        age, path = parent.msg.get_elapse(), parent.msg.local_file
        if os.path.exists(path):
            age = min(age, time.time() - os.path.getmtime(path))
        return age >= self.delay or parent.postpone(self.delay - age)


plugin = FileDelay
