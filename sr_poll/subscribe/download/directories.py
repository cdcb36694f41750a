"""Directories: staying inside the root, and making their changes last."""

import errno
import os
import secrets
from collections.abc import Container
from contextlib import suppress

from sr_poll.errors import BadMessage
from sr_poll.system.files import TEMPORARY, confine, is_inside, sync_path

DEEPEST = 256  # levels. Much that walks a tree, ours included, recurses


def make_parent(path: str, root: str, mode: int) -> None:
    parent = os.path.dirname(path)
    if parent != root:
        confine(parent, root)
    make_directory(parent, mode)


def make_directory(path: str, mode: int) -> None:
    if os.path.isdir(path):
        return
    if (levels := path.count("/")) > DEEPEST:
        raise BadMessage(f"its directory would be {levels:,} levels deep, and the most is {DEEPEST}")
    make_directory(os.path.dirname(path), mode)
    with suppress(FileExistsError):  # another instance was first; or it is a file, and the next step fails
        os.mkdir(path)
        os.chmod(path, mode | os.stat(path).st_mode & 0o2000)
    sync_path(os.path.dirname(path))


def remove_empty(directory: str, root: str, spared: Container[str] = ()) -> None:
    """And those above it that this leaves empty, short of the root. `spared` has real paths."""
    with suppress(OSError):
        while is_inside(os.path.dirname(directory), root) and os.path.realpath(directory) not in spared:
            os.rmdir(directory)
            directory = os.path.dirname(directory)


def is_real(path: str) -> bool:
    """A directory, and no link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def draft_beside(target: str) -> str:
    return f"{os.path.dirname(target)}/.{TEMPORARY}{secrets.token_hex(4)}"


def put_in_place(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):  # a rename between two links to one file leaves both
            os.unlink(draft)


def link_or_move(path: str, target: str) -> None:
    """Give a file a second name. A symbolic link goes on leading to the same place."""
    draft = draft_beside(target)
    if os.path.islink(path):
        os.symlink(os.path.relpath(os.path.realpath(path), os.path.realpath(os.path.dirname(target))), draft)
    else:
        try:
            os.link(path, draft)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EMLINK):  # this file system has no hard links
                raise
            return os.replace(path, target)
    return put_in_place(draft, target)
