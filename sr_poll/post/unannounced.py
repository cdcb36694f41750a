"""Which local files this user's watches have yet to announce, whether or not they are running."""

import math
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from sr_poll.config.load import as_last_run, names_in_use
from sr_poll.config.model import Config
from sr_poll.config.programs import WATCHERS
from sr_poll.model import MINUTE
from sr_poll.poll.detect import Verdict
from sr_poll.post.selection import Refusal, Selection
from sr_poll.post.versions import split, tag_at
from sr_poll.store.database import Database
from sr_poll.store.outbox import AFTER_ERROR, unannounced_since
from sr_poll.store.record import Record
from sr_poll.system.files import is_inside
from sr_poll.system.vip import has_address


class _Watch(NamedTuple):
    config: Config
    selection: Selection
    record: Record
    stuck_since: float  # one of several brokers may lack what has left its record since


class Unannounced:
    """Raises if the state or config of a watch cannot be read, as nothing then shows what it needs."""

    def __init__(self, directories: Collection[str]) -> None:
        """Only the watches that see into these directories count. One that stands by leaves them to another host."""
        self._watches: list[_Watch] = []
        with ExitStack() as opened:
            for config in (as_last_run(program, name) for program in WATCHERS for name in names_in_use(program)):
                if config and _overlap(config.settings.watch, directories) and _is_active(config):
                    record = Record(opened.enter_context(Database(config.state_file, read_only=True)))
                    stuck_since = unannounced_since(config.state_file) - MINUTE if config.publishers[1:] else math.inf
                    self._watches.append(_Watch(config, Selection(config), record, stuck_since))
            self.close = opened.pop_all().close
        self.configs = [watch.config for watch in self._watches]

    def announced_at(self, path: str) -> tuple[float, str]:
        """When the last of them announced the file, and which. Infinity if it has yet to; 0 if none will."""
        times = (
            (_announced_at(watch, name), f"{watch.config.program}/{watch.config.name}")
            for watch in self._watches
            for name in _as_watched(path, watch.selection)
        )
        return max(times, default=(0.0, ""))


def _is_active(config: Config) -> bool:
    return not config.settings.vip or has_address(config.settings.vip)


def _overlap(some: Collection[str], others: Collection[str]) -> bool:
    pairs = ((os.path.realpath(one), os.path.realpath(other)) for one in some for other in others)
    return any(is_inside(one, other) or is_inside(other, one) for one, other in pairs)


def _as_watched(path: str, selection: Selection) -> Iterator[str]:
    """A watch names a file through its own `path`, which may be a link."""
    directory, name = os.path.split(path)
    directory = os.path.realpath(directory)
    for root in selection.roots:
        if is_inside(directory, real := os.path.realpath(root)):
            watched = os.path.normpath(os.path.join(root, os.path.relpath(directory, real), name))
            if selection.reaches(os.path.dirname(watched)) and not selection.ignores(watched):
                yield watched


def _announced_at(watch: _Watch, path: str) -> float:
    status = os.lstat(path)
    story = next(iter(watch.record.stories(*split(path))), None)
    if story and story.known.tag == tag_at(path, status):
        left_at = (story.left_at or 0) if story.was_announced else 0
        is_waiting = story.waiting and story.hold in (None, AFTER_ERROR)
        return math.inf if is_waiting or left_at >= watch.stuck_since else left_at
    chosen = watch.selection.choose(path, status)
    is_wanted = not isinstance(chosen, Refusal) or chosen.verdict is Verdict.TOO_YOUNG
    return math.inf if is_wanted and watch.selection.tells_of("link" if stat.S_ISLNK(status.st_mode) else "file") else 0
