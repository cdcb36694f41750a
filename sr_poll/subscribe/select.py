"""From a message to the decision whether, and where, to deliver its file, and whether it has come before."""

import logging
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import TypeVar

from sr_poll.config import patterns
from sr_poll.config.model import Config, Rule
from sr_poll.config.regex import Match
from sr_poll.config.rules import Matcher
from sr_poll.errors import BadMessage, Postponed, Vetoed
from sr_poll.hooks import HookFile, Hooks
from sr_poll.identity import identity_of, query_mark, version_of
from sr_poll.model import DAY, MINUTE, Announcement
from sr_poll.subscribe.additions import made_task
from sr_poll.subscribe.deliver import attempt, current_task
from sr_poll.subscribe.order import OF_WHOLE_DIRECTORIES
from sr_poll.subscribe.placement import Placement, place
from sr_poll.subscribe.task import UNREAD, Original, State, Task
from sr_poll.system.files import is_inside
from sr_poll.wire import decode

log = logging.getLogger(__name__)

T = TypeVar("T")
BEFORE_RULES, ON_MESSAGE = "before_rules", "on_message"
RENAMED_TO, ONE_SOURCE = "renamed_to", "one_source"  # headers of a removal
EVENTS = {
    "file": ("create", "modify"),
    "rename": ("create", "modify"),
    "directory": ("mkdir",),
    "link": ("link",),
    "hardlink": ("link",),
    "remove": ("delete",),
    "remove_directory": ("rmdir",),
}


class Selector:
    def __init__(self, config: Config, hooks: Hooks) -> None:
        self._config, self._settings, self._hooks = config, config.settings, hooks
        replacing = dict(config.settings.header) if config.dialect.headers_replace else {}
        replacing = ({} if config.settings.source_from_message else {"source": config.settings.source}) | replacing
        self._own_headers = {name: value for name, value in replacing.items() if value}
        limits = attrgetter("message_age_max", "file_age_max", "file_age_min", "file_size_max")
        self._has_limits = any(limits(config.settings))
        self._dated = any(patterns.is_dated(rule.pattern) for rule in config.rules)
        self._matcher, self._minute = Matcher(config.rules, time.time()), 0.0

    def select(self, tasks: Sequence[Task]) -> list[tuple[Task, Task]]:
        """Gives each its announcement. It then has its place and waits, or has ended with the reason, or has failed.

        Returns the tasks that callbacks have added, each after the one that it came with.
        """
        added: list[tuple[Task, Task]] = []
        tasks = [task for task in tasks if _goes_on(task, self._read)]
        if self._hooks.has(BEFORE_RULES):
            tasks = self._ask(BEFORE_RULES, {task: HookFile(task.announcement) for task in tasks}, added)
        rules = {task: rule for task in tasks if (rule := _goes_on(task, self._choose))}
        tasks = list(rules)
        if self._hooks.has(ON_MESSAGE):
            files = {
                task: HookFile(task.announcement, task.placement.target, rule_directory=rule.directory)
                for task, rule in rules.items()
            }
            tasks = self._ask(ON_MESSAGE, files, added)
        for task in tasks:
            with attempt(task):
                task.source = identity_of(task.announcement)
                # As in sr3, what after_accept adds comes after the search for duplicates.
                task.original = None if task.made and task.made.moment == ON_MESSAGE else self._original(task)
                task.state = State.WAITING
        return added

    def glance(self, task: Task) -> tuple[Announcement, str, tuple[str, ...]]:
        """As far as can be told with no plugin: its announcement, its version, and its paths if the rules want it.

        An operation that takes along what is beneath its paths has two.
        """
        file = self._decoded(task) or UNREAD
        version, found = version_of(file), self.rule_for(file)
        if file is UNREAD or not (found and found[0].accept):
            return file, version, ()
        files = [file := _with_priority(file, found[0])]
        if other := _other(file) or (file if file.operation in OF_WHOLE_DIRECTORIES else None):
            files.append(other)
        try:
            places = [place(each, *found, self._settings, task.received, _as_it_is) for each in files]
        except BadMessage:
            return file, version, ()
        return file, version, tuple(each.target for each in places)

    def overlaps(self, task: Task, others: Iterable[Task]) -> bool:
        """Whether it must keep its order with any of them, as far as can be told with no plugin."""
        try:
            ours, theirs = self.glance(task)[2], [path for other in others for path in self.glance(other)[2]]
        except Exception:  # `select` will say why
            return False
        return any(is_inside(one, other) or is_inside(other, one) for one in ours for other in theirs)

    def _decoded(self, task: Task) -> Announcement | None:
        if task.decoded:
            return task.decoded
        announcement = decode(task.message)
        if announcement is None:
            return None
        if self._settings.source_from_exchange and task.message.exchange.startswith("xs_"):
            source = task.message.exchange.split("_")[1]
            announcement = announcement._replace(headers={**announcement.headers, "source": source})
        if self._own_headers:
            announcement = announcement._replace(headers={**announcement.headers, **self._own_headers})
        task.decoded = announcement
        return announcement

    def _read(self, task: Task) -> bool:
        if (announcement := self._decoded(task)) is None:
            return False
        task.announcement, task.version = announcement, version_of(announcement)
        if task.made:
            task.announcement = announcement._replace(duplicate_by=task.made.duplicate_by)
        return True

    def _ask(self, moment: str, files: dict[Task, HookFile], added: list[tuple[Task, Task]]) -> list[Task]:
        """The tasks that the plugins let through. One that they have made is not shown to them again."""
        shown = {
            task: file for task, file in files.items() if not (task.made and task.made.moment in (moment, ON_MESSAGE))
        }
        for task, file in shown.items():
            file.is_retry, file.on_turn = task.is_retry, partial(current_task.set, task)
        self._hooks.filter(moment, list(shown.values()))
        for task, file in shown.items():
            with attempt(task):
                added += [(task, made_task(each, moment)) for each in file.added]
                if isinstance(file.refusal, Vetoed):
                    task.end(State.REFUSED, f"refused by the plugin {file.refusal}")
                elif file.refusal:
                    task.fail(file.refusal)
                else:
                    task.announcement, task.remote_path = file.announcement, _normal(file.announcement.path)
                    task.placement = _moved(task.placement, file.target)
        return [task for task in files if task.state is State.RECEIVED]

    def _choose(self, task: Task) -> Rule | None:
        """Gives it its place, if a rule wants it."""
        announcement = task.announcement
        task.remote_path = _normal(announcement.path)
        if task.made and task.made.target:
            task.placement = Placement(os.path.dirname(task.made.target), task.made.target, mirror=False)
            return self._config.rules[-1]
        found = self.rule_for(announcement)
        if not found or not found[0].accept or self._settings.events.isdisjoint(EVENTS[announcement.operation]):
            why = "matched by no rule" if not found else "not in `events`" if found[0].accept else str(found[0])
            task.outcome = f"rejected: {why}" if found else why
            if self._settings.log_reject:
                log.info("%s: not taken: %s: %s", self._config.label, announcement.url, why)
            return None
        if self._is_left_to_its_rename(announcement, found[0]):
            task.outcome = "rejected: the rename that follows moves the file"
            return None
        if self._has_limits and (beyond := self._beyond_limits(announcement, task.received, task.again)):
            task.outcome = f"rejected: {beyond}"
            log.info("%s: not taken: %s: %s", self._config.label, announcement.url, beyond)
            return None
        task.announcement = announcement = _with_priority(announcement, found[0])
        task.placement = self._place(announcement, *found, task.received)
        if other := _other(announcement):
            task.other = self._place(other, *found, task.received)
        return found[0]

    def _is_left_to_its_rename(self, file: Announcement, rule: Rule) -> bool:
        """For Sarracenia's sake, sr_watch announces the removal of the old name before each rename."""
        if not (file.operation == "remove" and file.version and (path := file.headers.get(RENAMED_TO))):
            return False
        found = self.rule_for(file._replace(path=str(path)))
        obeys_it = self._config.traits.delivers and not self._settings.events.isdisjoint(EVENTS["rename"])
        return obeys_it and found is not None and found[0] is rule

    def rule_for(self, announcement: Announcement) -> tuple[Rule, Match] | None:
        """Dates in rules are those of the announcement's own time, so a backlog is judged as it would have been."""
        if self._dated:
            instant = announcement.published or time.time()
            if instant // MINUTE != self._minute:
                self._matcher, self._minute = Matcher(self._config.rules, instant), instant // MINUTE
        url, extension = announcement.url, announcement.headers.get("sundew_extension")
        # Both Sarracenias append it, unless the name seems to have Sundew's fields already.
        is_extended = extension and announcement.path.count(":") < self._config.dialect.sundew_colons
        suffix = f":{extension}" if is_extended else ""
        return self._matcher.match(url + suffix, url.rpartition("/")[2] + suffix)

    def _original(self, task: Task) -> Original | None:
        announcement, lifetime = task.announcement, self._settings.suppress_duplicates
        if self._config.traits.passes_on:  # it has a memory of its own, in `winnow`
            return None
        if announcement.identifier:
            return Original(announcement.identifier, "", max(lifetime, DAY))
        if not lifetime:
            return None
        # Without a real checksum, nothing but being the same announcement shows that it is the same content.
        checksum, basis = announcement.checksum, self._settings.suppress_duplicates_basis
        thing = duplicate_path(announcement, basis)
        if key := announcement.duplicate_by.get("key"):
            return Original(thing or key, ascii((announcement.operation, key)), lifetime)
        if basis.endswith("_only"):
            return Original(thing, announcement.operation, lifetime)
        proof = checksum if task.has_digest else (checksum, announcement.published)
        facts = (announcement.operation, announcement.other_path, announcement.rename, announcement.size, proof)
        return Original((thing or ascii(checksum)) if task.has_digest else task.source, ascii(facts), lifetime)

    def _beyond_limits(self, file: Announcement, received: float, again: bool) -> str | None:
        """Ages are as at its first coming, so that a retry is not dropped for our own delay."""
        settings, is_a_file = self._settings, file.operation == "file"
        if settings.message_age_max and file.published and received - file.published > settings.message_age_max:
            return "announced longer ago than `message_age_max`"
        is_too_old = settings.file_age_max and file.mtime and received - file.mtime > settings.file_age_max
        # A sender drops these itself, as the customer may have the old name, or what an earlier try has left.
        is_left_to_sender = self._config.traits.sends and (file.operation == "rename" or (again and is_a_file))
        if is_too_old and not is_left_to_sender:
            return "older than `file_age_max`"
        if is_a_file and not settings.notify_only and 0 < settings.file_size_max < (file.size or 0):
            return "larger than `file_size_max`"
        if file.mtime and (wait := min(file.mtime, received) + settings.file_age_min - time.time()) > 0:
            raise Postponed("`file_age_min`", wait)
        return None

    def _place(self, announcement: Announcement, rule: Rule, match: Match, now: float) -> Placement:
        return place(announcement, rule, match, self._settings, now, self._hooks.file_name)


def duplicate_path(file: Announcement, basis: str) -> str:
    """What a duplicate has in common with it, besides its content."""
    path = _normal(file.path)
    thing = posixpath.basename(path) if basis.startswith("name") else "" if basis == "data" else path + query_mark(file)
    return file.duplicate_by.get("path", thing)


def _goes_on(task: Task, step: Callable[[Task], T]) -> T | None:
    """What the step gives. If that is nothing, the task is ignored."""
    with attempt(task):
        if not (result := step(task)):
            task.state = State.IGNORED
        return result
    return None


def _moved(placement: Placement, target: str | None) -> Placement:
    """A plugin's target is the operator's choice, and may be anywhere."""
    if not target or target == placement.target:
        return placement
    target = os.path.abspath(target)
    if not is_inside(target, placement.root):
        root = os.path.dirname(target)
        placement = placement._replace(root=root, keep_under=None if placement.keep_under is None else root)
    return placement._replace(target=target, mirror=bool(placement.mirror))


def _with_priority(file: Announcement, rule: Rule) -> Announcement:
    return file if rule.priority is None else file._replace(priority=rule.priority)


def _other(file: Announcement) -> Announcement | None:
    is_of_two = file.other_path and file.operation in ("rename", "hardlink")
    return file._replace(path=file.other_path or "", rename=None) if is_of_two else None


def _as_it_is(_script: str, _file: Announcement, name: str) -> str:
    return name


def _normal(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))
