"""The way of a batch of files through the entry points that take a worklist."""

import copy
import logging
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sr_poll.config.model import Config
from sr_poll.errors import Error, PluginError, Postponed, Vetoed
from sr_poll.hooks.deadlines import about_file, subject
from sr_poll.hooks.dialect import Caller, Hook, HookFile, with_added
from sr_poll.hooks.files import absolute, beside
from sr_poll.hooks.sr3.message import (
    TICKET,
    Message,
    local_path,
    own_keys,
    read,
    sent_keys,
    to_send,
    twin,
    written_back,
)
from sr_poll.hooks.sr3.options import Options
from sr_poll.model import Announcement
from sr_poll.wire.checksums import DIGESTS
from sr_poll.wire.fields import FLAWS
from sr_poll.wire.topics import topic_of

log = logging.getLogger(__name__)

STAGES = ("after_gather", "after_accept", "after_work", "post", "after_post")
BEFORE_WORK = STAGES[:2]
_REMEMBERED = 20_000  # files, several times as many as can be under way
_HELD_FOR = 5.0
_ADDRESS = "_address"  # the key under which what after_accept has asked to be announced waits for after_work
_LOCAL = ("new_baseUrl", "new_relPath", "new_file", "subtopic")


@dataclass
class Worklist:
    incoming: list[Any] = field(default_factory=list)
    ok: list[Any] = field(default_factory=list)
    rejected: list[Any] = field(default_factory=list)
    failed: list[Any] = field(default_factory=list)
    directories_ok: list[str] = field(default_factory=list)


@dataclass(eq=False)
class _Entry:
    """A file in a worklist."""

    file: HookFile
    message: Any  # None during a call, so that it lives on only where the callback has put it
    shown: dict[str, Any]  # its keys that are sent, before any call
    local: dict[str, Any]  # and some others
    comes_again: bool = True  # if it is put off. Not one that was added in a call with no message


@dataclass(eq=False)
class _Hold:
    """A message that a callback has kept for later. Its file waits as a retry, and is not shown to that one again."""

    hook: Hook
    message: "weakref.ref[Message]"
    outcome: Message | Error | None = None  # once the callback has put it in a list


class Worklists:
    def __init__(self, config: Config, options: Options, caller: Caller) -> None:
        self._config, self._options, self._caller = config, options, caller
        self._kept: dict[tuple[str, float | None], dict[str, Any]] = {}  # keys that last from one stage to the next
        self._held: weakref.WeakValueDictionary[int, Message] = weakref.WeakValueDictionary()
        self._holds: dict[tuple[object, ...], _Hold] = {}  # by hook and file
        self._hold_of: weakref.WeakValueDictionary[int, _Hold] = weakref.WeakValueDictionary()  # by ticket
        self._unheeded = {"nodupe_override", "exchangeSplitOverride"}  # and not warned of yet
        self._prepended = {line.path for line in config.plugins if line.is_prepended}
        self._tickets = count()

    def show(self, file: HookFile, stage: str) -> tuple[Message, dict[str, Any]]:
        """The message, and a copy of those of its keys that are sent."""
        announcement, message = file.announcement, Message()
        shown, is_outgoing = sent_keys(announcement), stage not in BEFORE_WORK or not file.target
        if is_outgoing:
            shown["relPath"] = announcement.path.removeprefix("/")
        if stage != "after_gather" and self._options.download:
            shown.pop("rename", None)  # it has gone into new_file
        message.update(
            {key: copy.deepcopy(each) if isinstance(each, dict | list) else each for key, each in shown.items()}
        )
        message.update(subtopic=_subtopic(announcement), exchange=self._options.exchange, local_offset=0)
        message[TICKET] = next(self._tickets)
        if file.is_retry:
            message["_isRetry"] = True
        if stage != "after_gather":
            base_dir = self._options.post_baseDir or ""
            message.updatePaths(
                self._options, *os.path.split(file.target or f"{base_dir.rstrip('/')}/{announcement.path.lstrip('/')}")
            )
        if (
            stage == "after_work" and self._options.download and not self._config.relays
        ):  # as if it were to be announced
            message["relPath"] = shown["relPath"] = message["new_relPath"]
        if is_outgoing:
            message.update(new_baseUrl=announcement.base_url, new_relPath=shown["relPath"])
        if stage not in BEFORE_WORK:
            message.update(old_subtopic=_subtopic(file.origin or announcement), old_format="v03")
        if stage not in BEFORE_WORK and announcement.checksum and announcement.checksum.method in DIGESTS:
            message.update(onfly_checksum=dict(shown["identity"]), data_checksum=shown["identity"]["value"])
        if stage == "after_work" and file.origin:
            message.update(old_baseUrl=file.origin.base_url, old_relPath=file.origin.path)
            message.update(new_path=local_path(message), new_inflight_path=message["new_file"])
            message.setReport(201, "Download successful")
        kept = self._kept.get(_key(file.origin or announcement))
        if kept is None:  # what `poll` returns has no time of publishing until it is announced
            kept = self._kept.get((announcement.url, None), {})
        message.update(kept)
        message["_deleteOnPost"] |= kept.keys()
        return message, shown

    def run(self, stage: str, hooks: Sequence[Hook], files: Sequence[HookFile]) -> None:
        """Changes each file, or sets its refusal. The messages that a callback adds go to a file's `added`."""
        entries = []
        for file in files:
            with self._failing(file, hooks[0]):
                entries.append(self._entry(file, *self.show(file, stage)))
                if stage == "after_work":
                    entries[-1].message.update(entries[-1].message.pop(_ADDRESS, {}))
                    _readdress(entries[-1].message)
        with _beside_the_last(stage, entries):
            for hook in hooks:
                entries = self._pass(stage, hook, entries) if entries else []
                # sr3 looks for duplicates before the after_accept of any callback that is not prepended.
                if stage == "after_gather" or (stage == "after_accept" and hook.path in self._prepended):
                    for entry in entries if self._config.traits.consumes else ():  # a poll has recorded them by now
                        with self._failing(entry.file, hook):
                            entry.file.announcement = self.with_duplicate_key(entry.file.announcement, entry.message)
            for entry in entries:
                with self._failing(entry.file, hooks[-1]):
                    self._read_back(stage, entry)

    def run_empty(self, stage: str, hooks: Sequence[Hook]) -> list[HookFile]:
        """sr3 also calls them when nothing has come, so they may act on time alone. Returns what they add."""
        entries: list[_Entry] = []
        collector = HookFile(Announcement("", ""))
        for hook in hooks:
            entries = self._offer(stage, hook, entries, collector)
        for entry in entries:
            with self._failing(entry.file, hooks[-1]):
                self._read_back(stage, entry)
        return [file for file in with_added(collector.added) if not file.refusal]

    def is_held(self, message: object) -> bool:
        """It was kept at an earlier call. Its file comes again, so it must not go on as one more."""
        return id(message) in self._held

    @contextmanager
    def blaming(self, hook: Hook) -> Iterator[None]:
        try:
            yield
        except FLAWS as flaw:
            problem = ValueError(f"it left a message that is not valid: {type(flaw).__name__}: {flaw}")
            raise self._caller.failure(hook, problem) from None

    def with_duplicate_key(self, file: Announcement, message: Any) -> Announcement:
        if not (override := message.get("nodupe_override")):
            return file
        self._unheeded.discard("nodupe_override")
        return file._replace(duplicate_by={key: str(each) for key, each in dict(override).items() if each is not None})

    def take(self, file: HookFile, shown: dict[str, Any], message: Any) -> None:
        file.announcement = written_back(file.announcement, shown, message)
        if file.target and "new_dir" in message:
            file.target = absolute(local_path(message))

    def keep(self, file: HookFile, message: Any) -> None:
        key = _key(file.announcement)
        self._kept.pop(key, None)
        if kept := {name: message[name] for name in own_keys(message) if name != _ADDRESS or message[name]}:
            for name in self._unheeded.intersection(kept):
                self._unheeded.remove(name)
                log.warning("%s: a callback sets %s, which has no effect here", self._config.label, name)
            _remember(self._kept, key, kept)

    @contextmanager
    def _failing(self, file: HookFile, hook: Hook) -> Iterator[None]:
        try:
            with self.blaming(hook):
                yield
        except PluginError as error:
            file.refusal = error

    def _entry(self, file: HookFile, message: Message, shown: dict[str, Any]) -> _Entry:
        return _Entry(file, message, shown, {key: copy.copy(message.get(key)) for key in _LOCAL})

    def _pass(self, stage: str, hook: Hook, entries: list[_Entry]) -> list[_Entry]:
        """Those that go on. One whose message the callback has kept does so once that is let go."""
        holds = {e: hold for e in entries if (hold := self._holds.get(_hold_key(hook, e.file)))} if self._holds else {}
        going = self._offer(stage, hook, [entry for entry in entries if entry not in holds], entries[0].file)
        for entry, hold in holds.items():
            key = _hold_key(hook, entry.file)
            if self._holds.get(key) is not hold or (hold.outcome is None and hold.message() is not None):
                entry.file.refusal = Postponed(hook.plugin, _HELD_FOR)
            elif isinstance(outcome := self._holds.pop(key).outcome, Message):
                entry.message = outcome
                going.append(entry)
            else:
                entry.file.refusal = outcome or Vetoed(hook.plugin)
        return going

    def _offer(self, stage: str, hook: Hook, entries: list[_Entry], collector: HookFile) -> list[_Entry]:
        """If the call fails, each is offered alone, so that only the file at fault fails.

        What is added goes with the first of them, or else with `collector`.
        """
        spares = [twin(entry.message) for entry in entries] if entries[1:] else []
        originals = {entry.message[TICKET]: (entry, weakref.ref(entry.message)) for entry in entries}
        worklist = Worklist()
        getattr(worklist, _list_of(stage)).extend(entry.message for entry in entries)
        for entry in entries:
            entry.message = None
        subject.set(" ".join(about_file(entry.file.announcement) for entry in entries))
        try:
            with _beside_the_last(stage, entries):
                self._caller.call(hook, worklist)
            with self.blaming(hook):
                self._note_let_go(hook, worklist)
                return self._sort_out(stage, hook, worklist, originals, entries[0].file if entries else collector)
        except PluginError as error:
            # It may have lost those that it had kept, so their files are shown to it anew.
            self._holds = {k: h for k, h in self._holds.items() if h.hook is not hook or h.outcome is not None}
            if not spares:
                for entry in entries:
                    entry.file.refusal = error
                return []
        for (entry, original), spare in zip(originals.values(), spares, strict=True):
            self._hold(original())
            entry.message = spare
        spares.clear()
        del spare
        return [each for entry in entries for each in self._offer(stage, hook, [entry], collector)]

    def _note_let_go(self, hook: Hook, worklist: Worklist) -> None:
        """Of the lists that a message is in, the last here decides."""
        for name in ("ok", "incoming", "rejected", "failed") if self._holds else ():
            for message in getattr(worklist, name):
                if (hold := self._hold_of.get(message.get(TICKET))) and id(hold.message()) == id(message):
                    if name == "failed":
                        hold.outcome = _asked_for_a_retry(hook, message)
                    else:
                        hold.outcome = twin(message) if name == "incoming" else Vetoed(hook.plugin + _reason(message))

    def _sort_out(
        self,
        stage: str,
        hook: Hook,
        worklist: Worklist,
        originals: "dict[int, tuple[_Entry, weakref.ref[Any]]]",
        first: HookFile,
    ) -> list[_Entry]:
        """A copy of a message has its ticket, and stands for it if the message itself does not go on."""
        failed = {each.get(TICKET): each for each in worklist.failed if not self.is_held(each)}
        if any(ticket not in originals for ticket in failed):  # no file of its own would bring it again
            raise _asked_for_a_retry(hook, None)
        done = {each.get(TICKET): each for each in (*worklist.ok, *worklist.rejected)}
        left_out = {id(each) for each in (*worklist.failed, *worklist.rejected)}
        going = {id(each): each for each in getattr(worklist, _list_of(stage)) if id(each) not in left_out}
        messages = [each for each in going.values() if not self.is_held(each) and each.get(TICKET) not in failed]
        own = {ticket: each for each in reversed(messages) if (ticket := each.get(TICKET)) in originals}
        own |= {ticket: original() for ticket, (_, original) in originals.items() if id(original()) in going}
        others = [each for each in messages if own.get(each.get(TICKET)) is not each]
        added = [self._added(stage, each) for each in others if stage != "after_post"]
        for entry, message in zip(added, others, strict=False):
            copied = originals.get(message.get(TICKET))
            (copied[0].file if copied else first).added.append(entry.file)
            entry.local, entry.comes_again = copied[0].local if copied else entry.local, bool(originals)
        for ticket, (entry, original) in originals.items():
            if ticket in failed:
                entry.file.refusal = _asked_for_a_retry(hook, failed[ticket])
            elif ticket in own:
                entry.message = own[ticket] if own[ticket] is original() else twin(own[ticket])
                entry.message[TICKET] = ticket
            elif stage in BEFORE_WORK and entry.comes_again and ticket not in done and self._hold(original()):
                hold = self._hold_of[ticket] = _Hold(hook, original)
                _remember(self._holds, _hold_key(hook, entry.file), hold)
                entry.file.refusal = Postponed(hook.plugin, _HELD_FOR)
            else:
                entry.file.refusal = Vetoed(hook.plugin + _reason(done.get(ticket) if stage in BEFORE_WORK else None))
        return [entry for entry, _ in originals.values() if not entry.file.refusal] + added

    def _hold(self, message: Message | None) -> bool:
        if message is not None:
            self._held[id(message)] = message
        return message is not None

    def _added(self, stage: str, given: Any) -> _Entry:
        message = twin(given)
        message[TICKET] = next(self._tickets)
        has_target = self._config.traits.consumes and stage in ("after_accept", "after_work") and "new_dir" in message
        file = HookFile(read(to_send(message)), absolute(local_path(message)) if has_target else None)
        if stage == "after_accept" and not self._config.traits.consumes and "new_relPath" not in message:
            message.updatePaths(self._options, *os.path.split(message["relPath"]))
        return self._entry(file, message, copy.deepcopy(to_send(message)))

    def _read_back(self, stage: str, entry: _Entry) -> None:
        file, message, local = entry.file, entry.message, entry.local
        if stage == "after_accept" and file.target:
            message[_ADDRESS] = {key: message[key] for key in _LOCAL[:2] if message.get(key) != local[key]}
        elif stage == "after_accept" and not self._config.traits.consumes:  # no work comes before announcing
            _readdress(message, local["new_file"])
        self.take(file, entry.shown, message)
        if stage not in BEFORE_WORK or not file.target:
            self._take_topic(file, message, local["subtopic"])
        self.keep(file, message)

    def _take_topic(self, file: HookFile, message: Any, subtopic: object) -> None:
        topic = message.get("topic")
        if not topic and message.get("subtopic", subtopic) != subtopic:
            topic = topic_of(self._config.settings.post_topic_prefix, "/".join(message["subtopic"]))
        if topic:
            file.announcement = file.announcement._replace(topic=topic if isinstance(topic, str) else ".".join(topic))


def _list_of(stage: str) -> str:
    return "incoming" if stage in BEFORE_WORK else "ok"


def _beside_the_last(stage: str, entries: Sequence[_Entry]) -> AbstractContextManager[None]:
    """Where sr3 is after a batch of downloads."""
    target = entries[-1].file.target if entries and stage == "after_work" else None
    return beside(target) if target and os.path.isdir(os.path.dirname(target)) else nullcontext()


def _subtopic(file: Announcement) -> list[str]:
    return file.path.lstrip("/").split("/")[:-1]


def _readdress(message: Any, name_before: str | None = None) -> None:
    """What after_accept has asked to be announced."""
    message.update(baseUrl=message["new_baseUrl"], relPath=message["new_relPath"])
    if name_before not in (None, message["new_file"]):
        message["relPath"] = os.path.join(os.path.dirname(message["relPath"]), message["new_file"])


def _key(file: Announcement) -> tuple[str, float | None]:
    return file.url, file.published


def _hold_key(hook: Hook, file: HookFile) -> tuple[object, ...]:
    return hook, file.announcement.url, file.announcement.version or file.announcement.published, file.target


def _remember(memory: dict[Any, Any], key: object, value: object) -> None:
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]


def _asked_for_a_retry(hook: Hook, message: Any) -> PluginError:
    return PluginError(f"plugin {hook.plugin} asked in {hook.title} for another try{_reason(message)}")


def _reason(message: Any) -> str:
    report = message.get("report", {}) if message else {}
    return f" ({report['message']})" if report.get("message") and report.get("code") != 201 else ""
