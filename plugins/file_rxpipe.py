"""Writes the path of each stored file, as a line, to the named pipe `file_rxpipe_name`.

While nobody reads the pipe, or it is full, files wait for another try.
"""

import os

from sr_poll.plugin import Parent


class Pipe:
    def __init__(self, parent: Parent) -> None:
        self.path = parent.option("file_rxpipe_name")
        self.descriptor: int | None = None

    def on_file(self, parent: Parent) -> bool:
        line = os.fsencode(parent.msg.local_file)
        if b"\n" in line:
            raise ValueError("the reader would take a name with a line break for two names")
        if self.descriptor is None:
            self.descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
        if os.write(self.descriptor, line + b"\n") <= len(line):
            raise BlockingIOError(f"{self.path} is full")
        return True

    def on_stop(self, parent: Parent) -> bool:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
        return True


plugin = Pipe
