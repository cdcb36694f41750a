"""Keeps the entries that have every permission bit of `chmod`, and those whose permissions are not shown."""

from sr_poll.plugin import Parent, by_mode


@by_mode
def on_line(parent: Parent) -> bool:
    mode = parent.entry.mode if parent.entry else None
    wanted: int = parent.chmod
    return mode is None or mode & wanted == wanted
