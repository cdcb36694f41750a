"""What a message can ask for besides a download: directories, links, renames and removals."""

import errno
import os
import secrets
from contextlib import suppress

from sr_poll.disk import sync_path
from sr_poll.errors import BadMessage
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe import disk
from sr_poll.subscribe.partial import MARK
from sr_poll.subscribe.placement import Placement
from sr_poll.subscribe.task import Task


def perform(task: Task, receipts: Receipts, directory_mode: int) -> bool:
    """False if the file must be downloaded after all: what it was renamed or linked from is not here."""
    operation, placement = task.announcement.operation, task.placement
    if operation in ("directory", "remove_directory") and placement.fallback:
        task.end(304, "ignored, as directories are not mirrored")
        return True
    target = _own(placement, task.remote_path, receipts)
    if operation in ("remove", "remove_directory"):
        _remove(task, target)
        return True
    disk.make_parent(target, placement.root, directory_mode)
    if operation == "directory":
        disk.make_directory(disk.confine(target, placement.root), directory_mode)
        task.end(201, "directory made")
    elif operation == "link":
        _link(target, task.announcement.other_path or "", placement.root)
        task.end(201, "linked")
    elif not _from_other(task, target, receipts):
        return False
    sync_path(os.path.dirname(target))
    task.stored = target
    return True


def _own(placement: Placement, remote_path: str, receipts: Receipts) -> str:
    """A file that came from another remote path is not this message's to touch."""
    owner = receipts.at(placement.target) if placement.fallback else None
    taken = owner and owner.path != remote_path and os.path.lexists(placement.target)
    return placement.fallback if taken and placement.fallback else placement.target


def _remove(task: Task, target: str) -> None:
    disk.confine(os.path.dirname(target), task.placement.root)
    task.stored = target
    task.end(201, "removed")
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            (os.rmdir if os.path.isdir(target) and not os.path.islink(target) else os.unlink)(target)
            sync_path(os.path.dirname(target))
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        task.end(304, "not removed, as it is not empty")


def _link(target: str, destination: str, root: str) -> None:
    if not destination or "\0" in destination:
        raise BadMessage("the link leads nowhere")
    parent = os.path.realpath(os.path.dirname(target))
    disk.confine(os.path.join(parent, destination), root)
    # With `..` only at its start, no link that is made later can bend this one out of the root.
    relative = os.path.relpath(os.path.join(parent, destination), parent)
    disk.confine(os.path.join(parent, relative), root)
    draft = _draft_beside(target)
    os.symlink(relative, draft)
    _replace(draft, target)


def _from_other(task: Task, target: str, receipts: Receipts) -> bool:
    if task.other is None:
        raise BadMessage(f"the {task.announcement.operation} does not name its other path")
    other = _own(task.other, "/" + (task.announcement.other_path or "").lstrip("/"), receipts)
    disk.confine(os.path.dirname(other), task.other.root)
    if not os.path.lexists(other):
        if task.again and os.path.lexists(target):
            task.end(201, "moved")
        return task.outcome is not None
    if os.path.islink(other):
        _link(target, os.path.realpath(other), task.placement.root)
        if task.announcement.operation == "rename" and other != target:
            os.unlink(other)
    elif task.announcement.operation == "rename":
        os.replace(other, target)
    else:
        draft = _draft_beside(target)
        os.link(other, draft)
        _replace(draft, target)
    sync_path(os.path.dirname(other))
    task.end(201, "moved" if task.announcement.operation == "rename" else "linked")
    return True


def _draft_beside(target: str) -> str:
    return f"{os.path.dirname(target)}/.{MARK}{secrets.token_hex(4)}"


def _replace(draft: str, target: str) -> None:
    try:
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
