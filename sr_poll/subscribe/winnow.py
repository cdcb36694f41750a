"""Which announcements are the first of their product, when redundant sources each announce it.

Each path has a list of the contents that were passed on, and each source is somewhere along that list. What a source
announces is a duplicate if it is further along the list, or is what that source said last. Anything else is news: so a
source that lags brings nothing back, and a file that is rewritten or removed and made again is not taken for a copy.
"""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sr_poll.config.settings import Settings
from sr_poll.identity import identity_of, key_of, whole_url
from sr_poll.model import DAY, Announcement
from sr_poll.store.receipts import Receipts
from sr_poll.subscribe.select import duplicate_path
from sr_poll.subscribe.task import State, Task

MOST_CONTENTS, MOST_SOURCES = 100, 8  # of one path, and of one content. The oldest are forgotten, and may go twice


class Content(NamedTuple):
    operation: str
    method: str = ""  # of a checksum that tells one content from another
    checksum: str = ""
    size: int | None = None

    def is_like(self, other: "Content") -> bool:
        if self.operation != other.operation:
            return False
        return (
            self.checksum == other.checksum if self.method and self.method == other.method else self.size == other.size
        )


class Copy(NamedTuple):
    """What one announcement says."""

    content: Content
    source: int
    written: int  # differs when its source has written the file again, unless the checksum would tell
    version: str
    url: str


class Passed(NamedTuple):
    content: Content
    url: str
    at: float
    copies: list[tuple[int, int, str]]  # the `source`, `written` and `version` of each


def first_copy(passed: list[Passed], copy: Copy, now: float) -> Passed | None:
    """The one that it is a duplicate of. Either way `passed` has it afterwards."""
    own = [
        (place, written, version)
        for place, each in enumerate(passed)
        for source, written, version in each.copies
        if source == copy.source
    ]
    last = own[-1][0] if own else -1
    for place, written, version in own:
        is_said_again = version == copy.version or (place == last and written == copy.written)
        if is_said_again and passed[place].content.is_like(copy.content):
            return passed[place]
    mark = copy.source, copy.written, copy.version
    for each in passed[last + 1 :]:
        if each.content.is_like(copy.content):
            each.copies[:] = [*each.copies, mark][-MOST_SOURCES:]
            return each
    passed[:] = [*passed, Passed(copy.content, copy.url, now, [mark])][-MOST_CONTENTS:]
    return None


def _is_new_to_last(passed: list[Passed], copy: Copy) -> bool:
    return bool(passed) and all(source != copy.source for source, _, _ in passed[-1].copies)


class Winnow:
    def __init__(self, settings: Settings, receipts: Receipts) -> None:
        self._lifetime, self._basis = settings.suppress_duplicates, settings.suppress_duplicates_basis
        self._receipts = receipts

    def skip_duplicates(self, tasks: Sequence[Task], now: float, remember: bool) -> None:
        """`remember` only in the transaction that puts the others in the outbox. Instances take turns at that."""
        copies = {task: found for task in tasks if (found := list(self._copies(task)))}
        stored = self._receipts.versions_of({thing for found in copies.values() for thing, _ in found})
        lists = {thing: [Passed(Content(*each[0]), *each[1:]) for each in json.loads(text)] for thing, text in stored}
        until: dict[str, float] = {}
        for task, found in copies.items():
            file, firsts = task.announcement, []
            is_a_removal = file.operation.startswith("remove") and not file.identifier
            lifetime = max(self._lifetime, DAY) if file.identifier else self._lifetime
            since = min(now, file.published or now) - lifetime  # so that a wait in our queue does not count
            for thing, copy in found:
                passed = [each for each in lists.get(thing, ()) if each.at > since]
                is_own_removal = is_a_removal and _is_new_to_last(passed, copy)
                first = first_copy(passed, copy, now)
                # A subscriber obeys only the source that it fetched from. With nothing newer, the others' do no harm.
                firsts.append(None if is_own_removal and first is passed[-1] else first)
                if first or task.state is not State.SKIPPED:  # only what goes on is remembered as the first
                    lists[thing], until[thing] = passed, passed[-1].at + lifetime
            if all(firsts) and (first := firsts[0]):
                task.reposts, gap = (), max(0, now - first.at)
                task.end(State.SKIPPED, f"a duplicate of {first.url}, which came {gap:,.1f} s earlier; dropped")
        if remember:
            self._receipts.remember_versions([(thing, json.dumps(lists[thing]), at) for thing, at in until.items()])

    def _copies(self, task: Task) -> Iterator[tuple[str, Copy]]:
        """Each with what it is remembered under. A rename is news about its old path too."""
        file = task.announcement
        if file.replay or not (self._lifetime or file.identifier):
            return
        content, thing = self._content(task), duplicate_path(file, self._basis)
        if file.identifier:
            content, thing = Content(file.operation, "identifier"), file.identifier
        elif not thing:
            thing = ascii(content.checksum) if content.checksum else duplicate_path(file, "path")
        written = 0 if content.method else key_of(_written(file))
        copy = Copy(content, key_of(task.source), written, task.version, whole_url(file))
        yield thing, copy
        if file.operation == "rename" and file.other_path:
            old = file._replace(path=file.other_path)
            if (old_thing := duplicate_path(old, self._basis)) not in ("", thing):
                source = key_of(identity_of(old))
                yield old_thing, copy._replace(content=Content("rename away", "path", thing), source=source)

    def _content(self, task: Task) -> Content:
        file = task.announcement
        operation = ascii((file.operation, file.other_path, file.rename))
        if key := file.duplicate_by.get("key"):
            return Content(operation, "key", key)
        if self._basis.endswith("_only"):
            return Content(operation, "none")
        size = file.listed.size if file.size is None and file.listed else file.size
        method, value = file.checksum or ("", "")
        is_telling = task.has_digest or (method == "arbitrary" and value not in ("", "None"))
        return Content(operation, method, value, size) if is_telling else Content(operation, size=size)


def _written(file: Announcement) -> object:
    """Pollers of one server agree on a file's time. With none, a change shows in our own field, or in a varying sum."""
    listed = file.listed
    if mtime := (listed and listed.mtime) or file.mtime:
        return int(mtime), listed and listed.tag
    return (listed and (listed.tag or (listed.rewritten and file.version))) or file.checksum
