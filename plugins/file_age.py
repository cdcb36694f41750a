"""Logs how old each file was when it arrived."""

import os
import time

from sr_poll.plugin import Parent


def on_file(parent: Parent) -> bool:
    path = parent.msg.local_file
    parent.logger.info("file_age: %.1f s for %s", time.time() - os.lstat(path).st_mtime, path)
    return True
