"""One file's way through the entry points that take a worklist."""

import copy
import logging
import os
import weakref
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

from sr_poll.config.model import Config
from sr_poll.errors import PluginError, Postponed, Vetoed
from sr_poll.hooks.dialect import Caller, Hook, HookFile
from sr_poll.hooks.files import absolute, beside
from sr_poll.hooks.sr3.message import Message, local_path, own_keys, read, sent_keys, to_send, written_back
from sr_poll.hooks.sr3.options import Options
from sr_poll.model import Announcement
from sr_poll.wire.topics import topic_of

log = logging.getLogger(__name__)

STAGES = ("after_gather", "after_accept", "after_work", "post", "after_post")
BEFORE_WORK = STAGES[:2]
_REMEMBERED = 20_000  # files, several times as many as can be under way
_HELD_FOR = 5.0
_ADDRESS = "_address"  # the key under which what after_accept has asked to be announced waits for after_work


@dataclass
class Worklist:
    incoming: list[Any] = field(default_factory=list)
    ok: list[Any] = field(default_factory=list)
    rejected: list[Any] = field(default_factory=list)
    failed: list[Any] = field(default_factory=list)
    directories_ok: list[str] = field(default_factory=list)


class Worklists:
    def __init__(self, config: Config, options: Options, caller: Caller) -> None:
        self._config, self._options, self._caller = config, options, caller
        self._kept: dict[tuple[str, float | None], dict[str, Any]] = {}  # keys that last from one stage to the next
        self._held: weakref.WeakValueDictionary[int, Message] = weakref.WeakValueDictionary()
        self._unheeded = {"nodupe_override", "exchangeSplitOverride"}  # and not warned of yet
        self._prepended = {line.path for line in config.plugins if line.is_prepended}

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
        message.update(subtopic=announcement.path.lstrip("/").split("/")[:-1], exchange=self._options.exchange)
        message["local_offset"] = 0
        if file.is_retry:
            message["_isRetry"] = True
        if stage != "after_gather":
            base_dir = self._options.post_baseDir or ""
            message.updatePaths(
                self._options, *os.path.split(file.target or f"{base_dir.rstrip('/')}/{announcement.path.lstrip('/')}")
            )
        if is_outgoing:
            message.update(new_baseUrl=announcement.base_url, new_relPath=shown["relPath"])
        if stage == "after_work" and file.origin:
            message.update(old_baseUrl=file.origin.base_url, old_relPath=file.origin.path)
            message.update(new_path=local_path(message), new_inflight_path=message["new_file"])
            message.setReport(201, "Download successful")
        kept = self._kept.get(_key(file.origin or announcement), {})
        message.update(kept)
        message["_deleteOnPost"] |= kept.keys()
        return message, shown

    def run(self, stage: str, hooks: Sequence[Hook], file: HookFile) -> None:
        """Changes the file, or raises its refusal."""
        message, shown = self.show(file, stage)
        local = {key: copy.copy(message.get(key)) for key in ("new_baseUrl", "new_relPath", "new_file", "subtopic")}
        if stage == "after_work":
            message.update(message.pop(_ADDRESS, {}))
            _readdress(message)
        worklist, original = Worklist(), weakref.ref(message)
        name = "incoming" if stage in BEFORE_WORK else "ok"
        getattr(worklist, name).append(message)
        del message  # so that it lives on only where a callback has put it
        is_on_disk = stage == "after_work" and file.target and os.path.isdir(os.path.dirname(file.target))
        with beside(file.target or "") if is_on_disk else nullcontext():
            for hook in hooks:
                self._caller.call(hook, worklist)
                messages = self._going_on(hook, worklist, name, original)
                # sr3 looks for duplicates before the after_accept of any callback that is not prepended.
                if stage == "after_gather" or (stage == "after_accept" and hook.path in self._prepended):
                    self._take_duplicate_key(file, messages[0])
            self.take(file, shown, messages[0])
        first = messages[0]
        if stage == "after_accept" and file.target:
            first[_ADDRESS] = {key: first[key] for key in ("new_baseUrl", "new_relPath") if first[key] != local[key]}
        elif stage == "after_accept":  # a poll, which has no work between this and announcing
            _readdress(first, local["new_file"])
            self.take(file, shown, first)
        if stage not in BEFORE_WORK or not file.target:
            self._take_topic(file, first, local["subtopic"])
        if messages[1:] and not (stage == "after_work" and file.origin):
            raise self._caller.failure(hook, TypeError("only a subscriber's after_work can add to the worklist"))
        if self._config.relays:
            file.added = [*file.added, *(read(to_send(each)) for each in messages[1:])]
        self.keep(file, first)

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
            self._kept[key] = kept
            if len(self._kept) > _REMEMBERED:
                del self._kept[next(iter(self._kept))]

    def _going_on(self, hook: Hook, worklist: Worklist, name: str, original: "weakref.ref[Message]") -> list[Any]:
        """What was held back at an earlier call is left out, since it is offered again."""
        for each in ("incoming", "ok", "rejected", "failed"):
            setattr(worklist, each, [message for message in getattr(worklist, each) if id(message) not in self._held])
        if worklist.failed:
            raise PluginError(f"plugin {hook.plugin} asked in {hook.name} for another try{_reason(worklist.failed)}")
        going_on = [each for each in getattr(worklist, name) if not any(each is other for other in worklist.rejected)]
        if going_on:
            return going_on
        if name == "incoming" and not (worklist.ok or worklist.rejected) and (held := original()) is not None:
            self._held[id(held)] = held
            raise Postponed(hook.plugin, _HELD_FOR)
        raise Vetoed(hook.plugin + _reason(worklist.rejected if name == "incoming" else ()))

    def _take_duplicate_key(self, file: HookFile, message: Any) -> None:
        if self._config.traits.consumes and (override := message.get("nodupe_override")):
            self._unheeded.discard("nodupe_override")
            given = {name: str(value) for name, value in dict(override).items() if value is not None}
            file.announcement = file.announcement._replace(duplicate_by=given)

    def _take_topic(self, file: HookFile, message: Any, subtopic: object) -> None:
        topic = message.get("topic")
        if not topic and message.get("subtopic", subtopic) != subtopic:
            topic = topic_of(self._config.settings.post_topic_prefix, "/".join(message["subtopic"]))
        if topic:
            file.announcement = file.announcement._replace(topic=topic if isinstance(topic, str) else ".".join(topic))


def _readdress(message: Any, name_before: str | None = None) -> None:
    """What after_accept has asked to be announced."""
    message.update(baseUrl=message["new_baseUrl"], relPath=message["new_relPath"])
    if name_before not in (None, message["new_file"]):
        message["relPath"] = os.path.join(os.path.dirname(message["relPath"]), message["new_file"])


def _key(file: Announcement) -> tuple[str, float | None]:
    return file.url, file.published


def _reason(messages: Sequence[Any]) -> str:
    report = messages[0].get("report", {}) if messages else {}
    return f" ({report['message']})" if report.get("message") and report.get("code") != 201 else ""
