"""Deletes the local file that each message names, and downloads nothing."""

from pathlib import Path

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    path = Path(parent.msg.local_file)
    if not path.parent.resolve().is_relative_to(Path(parent.currentDir.partition("$")[0]).resolve()):
        raise PermissionError(f"{path} is outside {parent.currentDir}")
    path.unlink(missing_ok=True)
    parent.logger.info("msg_delete: %s", path)
    return False
