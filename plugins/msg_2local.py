"""Reads each file from beneath `base_dir` on this machine, in place of downloading it."""

from sr_poll.plugin import Parent


class ToLocal:
    def __init__(self, parent: Parent) -> None:
        if not parent.base_dir:
            raise ValueError("it needs `base_dir`, the directory that the announced paths are under")

    def on_message(self, parent: Parent) -> bool:
        msg = parent.msg
        if not msg.baseurl.startswith("file:"):
            msg.baseurl, msg.relpath = "file:", f"{parent.base_dir.rstrip('/')}/{msg.relpath.lstrip('/')}"
        return True


plugin = ToLocal
