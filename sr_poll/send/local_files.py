"""Which local file an announcement stands for, and whether that is still the version that was announced."""

import os
import stat
from typing import NamedTuple

from sr_poll.config.dialects import DIALECTS
from sr_poll.config.settings import Settings
from sr_poll.config.urls import split_url
from sr_poll.errors import BadMessage, Missing, Postponed
from sr_poll.model import Announcement
from sr_poll.subscribe.download.verify import WrongContent
from sr_poll.system.files import confine, is_inside

COARSEST_TIME = 2.0  # that a file system keeps
CLOCK_TICK = 0.02  # by which a file's ctime may lag the clock


class LocalFile(NamedTuple):
    path: str  # with no link in it
    facts: os.stat_result


def path_of(file: Announcement, settings: Settings) -> str:
    """By its text alone. The announced path starts at `base_dir`, unless it or a `file:` URL names the whole way."""
    base_dir, path = settings.base_dir or "/", "/" + file.path.lstrip("/")
    if ".." in path.split("/") or "\0" in path:
        raise BadMessage(f"the path {file.path[:300]} would leave `base_dir`")
    is_literal = DIALECTS[settings.dialect].takes_paths_literally
    path, beneath = os.path.normpath(path), os.path.normpath(base_dir.rstrip("/") + path)
    if file.base_url.startswith("file:"):
        whole = os.path.normpath("/" + f"{split_url(file.base_url).path}{path}".lstrip("/"))
        if is_inside(whole, base_dir):
            return whole
        if file.base_url == "file:" and not is_literal:
            raise BadMessage(f"{path} is not beneath `base_dir`, which is {base_dir}")
    return path if is_inside(path, base_dir) and not (is_literal and os.path.lexists(beneath)) else beneath


def real_path(path: str, settings: Settings) -> str:
    return confine(path, settings.base_dir or "/")


def find(path: str, settings: Settings) -> LocalFile:
    real = real_path(path, settings)
    try:
        facts = os.lstat(real)
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"there is no local file {path}") from None
    if stat.S_ISDIR(facts.st_mode):  # it may have taken the place of a file, whose removal follows
        raise Missing(f"there is no local file {path}, but a directory")
    if not stat.S_ISREG(facts.st_mode):
        raise BadMessage(f"{path} is not a regular file")
    return LocalFile(real, facts)


def link_text(path: str, settings: Settings) -> str:
    """Where the local link leads, with `..` only at the start, so that no later link can bend it elsewhere."""
    directory, base_dir = os.path.dirname(path), settings.base_dir or "/"
    if os.path.relpath(real_path(directory, settings), os.path.realpath(base_dir)) != os.path.relpath(
        directory, base_dir
    ):
        raise BadMessage(f"the link {path} lies behind another link")
    if not os.path.islink(path):
        raise Missing(f"there is no local link {path}")
    real_path(path, settings)
    return os.path.relpath(os.path.join(directory, os.readlink(path)), directory)


def is_back(path: str, removed_at: float | None) -> bool:
    """Whether a file was put there after its removal was announced. Its own announcement follows, or has passed."""
    try:
        return removed_at is not None and os.lstat(path).st_ctime > removed_at
    except (FileNotFoundError, NotADirectoryError):
        return False


def is_newer(file: Announcement, facts: os.stat_result, digest: str | None, settings: Settings, now: float) -> bool:
    """False if it is the announced version, as far as is known. Raises if it is neither that nor a whole later one.

    `digest` is by the method of the announced checksum: empty until the file is read, and None if there is none.
    `now` is when `facts` were taken.
    """
    since = file.mtime or file.published
    is_touched = facts.st_ctime > (file.published or 0) - CLOCK_TICK
    # A time in whole seconds may have been cut short.
    is_later = is_touched and since is not None and facts.st_mtime > since + (0.001 if since % 1 else 1)
    if file.size not in (None, facts.st_size):
        difference = f"it has {facts.st_size:,} bytes, and {file.size:,} were announced"
    elif digest and file.checksum and digest != file.checksum.value.lower():
        difference = f"its {file.checksum.method} checksum is not the announced one"
    elif digest is None and (is_later or facts.st_mtime < (file.mtime or 0) - COARSEST_TIME):
        difference = "its time is not the announced one"
    else:
        return False
    if not is_later and not (settings.accept_size_wrong and digest is None):
        advice = "; `accept_size_wrong on` would send it" if digest is None else ""
        raise WrongContent(f"the local file is not the announced one, nor newer: {difference}{advice}")
    if 0 < (wait := facts.st_ctime + settings.settle - now) <= 2 * settings.settle:
        raise Postponed("`settle`, as the local file has changed since it was announced", wait)
    return True
