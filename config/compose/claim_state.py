"""claim_state.py VOLUME COMMAND...: run the command with a state directory that no other replica is using.

The directories are VOLUME/1, VOLUME/2 and so on, so a new container takes up the retries that an old one left.
$XDG_STATE_HOME becomes a link to the one claimed, for the health check to find it too.
"""

import fcntl
import itertools
import os
import sys
from pathlib import Path


def claim(volume: Path) -> Path:
    for number in itertools.count(1):
        folder = volume / str(number)
        folder.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
        else:
            os.set_inheritable(descriptor, True)  # the command holds the lock for as long as it runs
            break
    return folder


if __name__ == "__main__":
    link = Path(os.environ["XDG_STATE_HOME"])
    link.unlink(missing_ok=True)
    link.symlink_to(claim(Path(sys.argv[1])))
    os.execvp(sys.argv[2], sys.argv[2:])
