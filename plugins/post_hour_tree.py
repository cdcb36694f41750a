"""Has subscribers store each file under the present hour (UTC), as its last directory."""

import posixpath
import time

from sr_poll.plugin import Parent


def on_post(parent: Parent) -> bool:
    msg = parent.msg
    directory, name = posixpath.split(msg.headers.get("rename") or msg.relpath)
    msg.headers["rename"] = posixpath.join(directory, time.strftime("%H", time.gmtime()), name)
    return True
