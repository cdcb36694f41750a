"""What a message can ask for besides a download: directories, links, renames and removals."""

import errno
import os
from contextlib import suppress

from sr_poll.errors import BadMessage
from sr_poll.identity import identity_of
from sr_poll.store.receipts import LINKED, MOVED
from sr_poll.subscribe.download import directories
from sr_poll.subscribe.download.local_names import LocalNames
from sr_poll.subscribe.download.transfer import Transfer
from sr_poll.subscribe.task import State
from sr_poll.system.files import confine, sync_path


def perform(transfer: Transfer, names: LocalNames, directory_mode: int) -> bool:
    """False if the file must be downloaded after all: what it was renamed or linked from is not here."""
    try:
        return _perform(transfer, names, directory_mode)
    finally:
        transfer.release_reserved()


def _perform(transfer: Transfer, names: LocalNames, directory_mode: int) -> bool:
    task = transfer.task
    operation, placement = task.announcement.operation, task.placement
    if operation in ("directory", "remove_directory") and placement.mirror is None:
        task.end(State.SKIPPED, "ignored, as directories are not mirrored")
        return True
    if operation in ("remove", "remove_directory"):
        if own := names.find_to_remove(task):
            _remove(transfer, own)
        else:
            task.end(State.SKIPPED, "not removed, as the file of that name came from elsewhere")
        return True
    directories.make_parent(placement.target, placement.root, directory_mode)
    if operation == "directory":
        target = placement.target
        directories.make_directory(confine(target, placement.root), directory_mode)
        task.end(State.APPLIED, "directory made")
    elif operation == "link":
        leads_to = _link_end(placement.target, task.announcement.other_path or "", placement.root)
        _link(target := names.make_room(transfer), leads_to, placement.root)
        task.end(State.APPLIED, LINKED)
    elif not (target := _from_other(transfer, names)):
        return False
    sync_path(os.path.dirname(target))
    names.vouch_for_kept([transfer])
    transfer.stored = target
    return True


def _remove(transfer: Transfer, target: str) -> None:
    task = transfer.task
    confine(os.path.dirname(target), task.placement.root)
    is_a_directory = directories.is_real(target)
    if task.announcement.operation == "remove_directory" and os.path.lexists(target) and not is_a_directory:
        task.end(State.SKIPPED, "not removed, as it is no directory")
        return
    transfer.stored = target
    task.end(State.APPLIED, "removed")
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            (os.rmdir if is_a_directory else os.unlink)(target)
            sync_path(os.path.dirname(target))
            if target != task.placement.target:  # it was kept beside its name, in directories of our making
                directories.remove_empty(os.path.dirname(target), task.placement.keep_under or task.placement.root)
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise
        task.end(State.SKIPPED, "not removed, as it is not empty")


def _link_end(name: str, destination: str, root: str) -> str:
    if not destination or "\0" in destination:
        raise BadMessage("the link leads nowhere")
    end = os.path.join(os.path.realpath(os.path.dirname(name)), destination)
    confine(end, root)
    return end


def _link(target: str, end: str, root: str) -> None:
    # With `..` only at its start, no link that is made later can bend this one out of the root.
    parent = os.path.realpath(os.path.dirname(target))
    relative = os.path.relpath(end, parent)
    confine(os.path.join(parent, relative), root)
    os.symlink(relative, draft := directories.draft_beside(target))
    directories.put_in_place(draft, target)


def _from_other(transfer: Transfer, names: LocalNames) -> str:
    """Where it is now, or nothing if its other path is not here."""
    task = transfer.task
    announcement, root = task.announcement, task.placement.root
    if task.other is None:
        raise BadMessage(f"the {announcement.operation} does not name its other path")
    before = announcement._replace(path=announcement.other_path or "")
    other = names.find(task.other, identity_of(before), before.path)
    confine(os.path.dirname(other or task.other.target), task.other.root)
    if not other or not os.path.lexists(other):
        own = names.find(task.placement, task.source, task.remote_path) if task.again else None
        if own and os.path.lexists(own):
            task.end(State.APPLIED, MOVED)
            return own
        return ""
    target = other if other == task.placement.target else names.make_room(transfer)
    if os.path.islink(other):
        _link(target, _link_end(target, os.path.realpath(other), root), root)
        if announcement.operation == "rename" and other != target:
            os.unlink(other)
    elif announcement.operation == "rename":
        os.replace(other, target)
    else:
        os.link(other, draft := directories.draft_beside(target))
        directories.put_in_place(draft, target)
    sync_path(os.path.dirname(other))
    task.end(State.APPLIED, MOVED if announcement.operation == "rename" else LINKED)
    return target
