"""on_line: each entry of a listing is kept, changed or skipped."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from sr_poll import listing as parsers  # each is loaded when first used
from sr_poll.errors import PluginError, Vetoed
from sr_poll.hooks.deadlines import about_entry, subject
from sr_poll.hooks.dialect import Caller, Hook, Screened
from sr_poll.hooks.sarra2.parent import Parent
from sr_poll.listing.entries import is_plain_name
from sr_poll.model import Entry, Listing

_NAME_WORD = 8
_FACTS = (("kind",), ("size", "size_exact"), ("mtime", "precision", "other_mtime"), ("mode",))


def with_changes(entry: Entry, before: Entry | None, after: Entry) -> Entry:
    """A line shows less than an entry knows, so only what a plugin altered in it is taken over."""
    altered = [
        fields for fields in _FACTS if not before or any(getattr(before, f) != getattr(after, f) for f in fields)
    ]
    return entry._replace(**{field: getattr(after, field) for fields in altered for field in fields})


class LineScreen:
    """For one listing."""

    def __init__(self, hooks: Sequence[Hook], caller: Caller, parent: Parent, now: float) -> None:
        settings = parent.config.settings
        self._now, self._timezone = now, settings.timezone
        self._hooks = hooks
        self._caller = caller
        self._parent = parent
        self._name_column = settings.ls_file_index
        self._by_mode: dict[tuple[Hook, int | None], bool] = {}
        self._mode_hooks = [hook for hook in hooks if hook.is_by_mode]
        parent.render = partial(_line_of, lambda entry: parsers.render_line(entry, now, timezone=settings.timezone))

    def screen(self, listing: Listing) -> Screened:
        result = Screened([], {}, {}, [])
        if len(self._mode_hooks) == len(self._hooks) and self._all_modes_pass(listing.entries):
            result.entries.extend(listing.entries)
        else:
            for entry in listing.entries:
                self._judge(entry, self._hooks, result)
        if listing.unreadable:
            self._mend_all(listing, result)
        return result

    def _parse(self, line: str, **options: Any) -> Entry | None:
        return parsers.parse_line(line, self._now, timezone=self._timezone, **options)

    def _all_modes_pass(self, entries: list[Entry]) -> bool:
        samples = {entry.mode: entry for entry in entries}.values()
        try:
            return all(self._mode_passes(hook, entry) for entry in samples for hook in self._hooks)
        except PluginError:
            return False

    def _mode_passes(self, hook: Hook, entry: Entry) -> bool:
        passes = self._by_mode.get((hook, entry.mode))
        if passes is None:
            self._parent.show(entry)
            subject.set(about_entry(self._parent.directory_url, entry))
            passes = self._by_mode[hook, entry.mode] = bool(self._caller.call(hook, self._parent))
        return passes

    def _judge(self, entry: Entry, hooks: Sequence[Hook], result: Screened) -> None:
        parent, is_shown = self._parent, False
        try:
            for hook in hooks:
                if hook.is_by_mode:
                    passes, is_shown = self._mode_passes(hook, entry), False
                else:
                    if not is_shown:
                        parent.show(entry)
                        subject.set(about_entry(parent.directory_url, entry))
                    passes, is_shown = bool(self._caller.call(hook, parent)), True
                    if passes and (parent.entry is not entry or parent.rewritten is not None):
                        entry = self._revised(entry, hook)
                if not passes:
                    result.vetoed[entry.name] = hook.plugin
                    return
        except PluginError as error:
            result.failed[entry.name] = str(error)
        else:
            result.entries.append(entry)

    def _revised(self, entry: Entry, hook: Hook) -> Entry:
        parent = self._parent
        given, line = parent.entry, parent.rewritten
        if not isinstance(given, Entry) or not isinstance(line, str | None):
            raise self._caller.failure(hook, TypeError("parent.entry must stay an Entry, and parent.line a str"))
        revised = given._replace(name=entry.name, line=entry.line if given is entry else None)
        if (
            line is not None
            and line != (shown := parent.shown or parent.render(entry))
            and (after := self._parse(line))
        ):
            revised = with_changes(revised, self._parse(shown), after)
        parent.show(revised, line)
        return revised

    def _mend_all(self, listing: Listing, result: Screened) -> None:
        names = {entry.name for entry in listing.entries}
        for line in listing.unreadable:
            try:
                entry = self._mend(line)
            except Vetoed:
                continue
            if entry is None:
                result.unreadable.append(line)
            elif entry.name not in names:
                names.add(entry.name)
                self._judge(entry, self._mode_hooks, result)

    def _mend(self, line: str) -> Entry | None:
        parent = self._parent
        parent.show(None, line)
        subject.set(parent.directory_url + line)
        for hook in self._hooks:
            if hook.is_by_mode:
                continue
            try:
                passes = self._caller.call(hook, parent)
            except PluginError:
                return None
            if not passes:
                raise Vetoed(hook.plugin)
            if isinstance(parent.rewritten, str):
                parent.show(self._parse(parent.rewritten, name_column=self._name_column), parent.rewritten)
        entry = parent.entry
        return entry if isinstance(entry, Entry) and is_plain_name(entry.name) else None


def _line_of(render: Callable[[Entry], str], entry: Entry) -> str:
    """The server's own words, owner and group included, if they stand where plugins expect them."""
    if entry.line:
        words = entry.line.split(None, _NAME_WORD)
        name = f"{entry.name} -> {entry.target}" if entry.target else entry.name
        if len(words) > _NAME_WORD and words[-1] == name.lstrip() and len(words[0]) > 9 and words[4].isdecimal():
            return f"{' '.join(words[:-1])} {name}"
    return render(entry)
