"""A plugin that hangs or crashes on a file named for that, as in `a.on_file.hangs`, until it is cured."""

import ctypes
import os
import resource
import time

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
CURED = os.environ["FAULT_LANDINGS"] + ".cured"


def meet(hook, parent):
    name = os.path.basename(parent.msg.relpath)
    if hook in name and not os.path.exists(f"{CURED}.{name}"):
        if name.endswith("crashes"):
            ctypes.string_at(0)
        time.sleep(3600)
    return True


def on_message(parent):
    return meet("on_message", parent)


def on_file(parent):
    return meet("on_file", parent)
