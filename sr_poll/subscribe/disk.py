"""Directories: staying inside the root, and making their changes last."""

import os
from contextlib import suppress

from sr_poll.disk import sync_path
from sr_poll.errors import BadMessage


def is_inside(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def confine(path: str, root: str) -> str:
    """The real path, unless a link takes it out of the root."""
    real = os.path.realpath(path)
    if not is_inside(real, os.path.realpath(root)):
        raise BadMessage(f"{path} leads out of {root}")
    return real


def make_parent(path: str, root: str, mode: int) -> None:
    parent = os.path.dirname(path)
    if parent != root:
        confine(parent, root)
    make_directory(parent, mode)


def make_directory(path: str, mode: int) -> None:
    if os.path.isdir(path):
        return
    make_directory(os.path.dirname(path), mode)
    with suppress(FileExistsError):  # another instance was first; or it is a file, and the next step fails
        os.mkdir(path)
        os.chmod(path, mode | os.stat(path).st_mode & 0o2000)
    sync_path(os.path.dirname(path))
