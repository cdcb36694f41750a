"""Stops the subscriber after `MAX_MESSAGES` files, a variable of the environment.

Downloads that are under way still finish, so there may be a few more. The rest stay in the queue.
"""

import os
import signal

from sr_poll.plugin import Parent


class Stopper:
    def __init__(self, parent: Parent) -> None:
        self.left = int(os.environ.get("MAX_MESSAGES", "0"))

    def on_message(self, parent: Parent) -> bool:
        return self.on_file(parent) if parent.notify_only else True

    def on_file(self, parent: Parent) -> bool:
        self.left -= 1
        if self.left == 0:
            parent.logger.info("msg_stopper: that was the last of MAX_MESSAGES, so we stop")
            # A numbered instance has a supervisor, which would replace it.
            os.kill(os.getppid() if parent.instance else os.getpid(), signal.SIGTERM)
        return True


plugin = Stopper
