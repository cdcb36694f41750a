"""One walk over the polled directories, with many listings under way at once."""

import posixpath
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from sr_poll.config.model import Origin, Rule
from sr_poll.config.rules import Matcher
from sr_poll.config.settings import Settings
from sr_poll.errors import Missing, NoKeys, RemoteError, Unreachable, Unsupported
from sr_poll.model import Listing
from sr_poll.poll.address import clean, is_under
from sr_poll.poll.clock import Clock
from sr_poll.poll.reader import Look, Reader, Visit
from sr_poll.poll.targets import Target

UNDER_WAY = 128
DEEPEST = 100
MOST_DIRECTORIES = 2_000_000
TICK = 0.1


class _Ancestor(NamedTuple):
    path: str
    subdirectories: list[str]


class _Step(NamedTuple):
    visit: Visit
    ancestors: tuple[_Ancestor, ...] = ()
    linked: bool = False  # reached through a link, so its real path is another


class Walk:
    """Visits each path once, however many `directory` lines reach it."""

    def __init__(self, reader: Reader, settings: Settings, targets: Sequence[Target], clock: Clock) -> None:
        self._reader, self._settings, self._targets, self._clock = reader, settings, targets, clock
        self._prune = Matcher([Rule(False, pattern, Origin("prune")) for pattern in settings.prune], clock.now())
        self._roots: dict[str, list[Target]] = {}
        self._waiting: deque[_Step] = deque()
        self._links: list[_Step] = []
        self._followed: set[str] = set()
        self.listed: set[str] = set()
        self.unproven: set[str] = set()  # nothing is known of these paths, nor of what is below them
        self.failures: dict[str, RemoteError] = {}

    def roots(self) -> list[Visit]:
        address = self._reader.address
        if not self._roots:
            relative = any(address.needs_home(target.expanded) for target in self._targets)
            home = self._reader.site.home().result() if relative else ""
            for target in self._targets:
                path = address.path_of(target.expanded, home if address.needs_home(target.expanded) else "")
                self._roots.setdefault(path, []).append(target)
        return [self.visit_to(path) for path in self._roots]

    def visit_to(self, path: str) -> Visit:
        """With no scopes if no pass would list it."""
        visit = Visit("", tuple((target, 0) for target in self._roots.get("", ())))
        for name in path.split("/")[1:]:
            visit = self._below(visit, name)
        return visit

    def looks(self) -> Iterator[Look | None]:
        """Yields None now and then while it waits, so that the caller can see to other things."""
        self._waiting.extend(_Step(visit) for visit in self.roots())
        done: SimpleQueue[Future[Listing]] = SimpleQueue()
        under_way: dict[Future[Listing], tuple[_Step, float]] = {}
        try:
            while self._waiting or under_way or self._follow_links():
                while self._waiting and len(under_way) < UNDER_WAY:
                    step = self._waiting.pop() if len(self._waiting) > 10 * UNDER_WAY else self._waiting.popleft()
                    asked = self._clock.steady()
                    future = self._reader.ask(step.visit.path)
                    under_way[future] = step, asked
                    future.add_done_callback(done.put)
                if done.empty():
                    yield None
                with suppress(Empty):
                    future = done.get(timeout=TICK)
                    yield self._arrived(future, *under_way.pop(future))
        finally:
            for future in under_way:
                future.cancel()

    def fail(self, path: str, error: RemoteError) -> None:
        self.failures[path] = error
        self.unproven.add(path)

    def _arrived(self, future: Future[Listing], step: _Step, asked: float) -> Look | None:
        path = step.visit.path
        try:
            try:
                listing = future.result()
            except NoKeys:
                listing = Listing([])
            except Missing:
                if self._may_be_missing(step):
                    return None
                raise
            look = self._reader.read(step.visit, asked, listing)
            if self._is_loop(step, look):
                return None
            self._descend(step, look)
        except RemoteError as error:
            self.fail(path, error)
            return None
        self.listed.add(path)
        self.unproven.update(f"{path}/{name}" for name in (*look.vetoed, *look.failed))
        return look

    def _may_be_missing(self, step: _Step) -> bool:
        """A dated directory may not exist yet, and a subdirectory may have gone since its parent was listed."""
        if not step.ancestors:
            return all(target.dated for target in self._roots[step.visit.path])
        parent, name = posixpath.split(step.visit.path)
        with suppress(Missing):
            return all(entry.name != name for entry in self._reader.ask(parent).result().entries)
        return True

    def _below(self, visit: Visit, name: str) -> Visit:
        path, settings = f"{visit.path}/{name}", self._settings
        deepest = settings.max_depth if settings.recursive else 0
        scopes = tuple((target, up + 1) for target, up in visit.scopes if deepest is None or up < deepest)
        if scopes and settings.prune:
            url = self._reader.address.origin + path
            if self._prune.match(url, name) or self._prune.match(url + "/", name):
                scopes = ()
        return Visit(path, (*((target, 0) for target in self._roots.get(path, ())), *scopes))

    def _descend(self, step: _Step, look: Look) -> None:
        ancestors = (*step.ancestors, _Ancestor(step.visit.path, look.subdirectories))
        links = look.linked_directories if self._settings.follow_symlinks else []
        for names, queue, linked in ((look.subdirectories, self._waiting, step.linked), (links, self._links, True)):
            for name in names:
                visit = self._below(step.visit, name)
                if not visit.scopes or visit.path in self._roots:
                    continue
                if len(ancestors) > DEEPEST or len(self.listed) + len(self._waiting) > MOST_DIRECTORIES:
                    limit = f"{DEEPEST} levels or {MOST_DIRECTORIES:,} directories"
                    self.fail(visit.path, RemoteError(f"the tree has more than {limit}: use prune or max_depth"))
                else:
                    # Below a link, even a plain directory may be one that has been listed under its real path.
                    (self._links if linked else queue).append(_Step(visit, ancestors, linked))

    def _follow_links(self) -> bool:
        """Links wait until the rest is done, and go in order, so that a directory has the same path in every pass."""
        if not self._links:
            return False
        site = self._reader.site
        if not self._followed:
            for root in self._roots:
                with suppress(RemoteError):
                    real = clean(site.real_path(root or "/").result())
                    self._followed.update(real + path[len(root) :] for path in self.listed if is_under(path, root))
        links, self._links = sorted(self._links, key=lambda step: step.visit.path), []
        for step, answer in [(step, site.real_path(step.visit.path)) for step in links]:
            try:
                real = clean(answer.result())
            except Unsupported:
                real = step.visit.path
            except RemoteError as error:
                self.fail(step.visit.path, error)
                continue
            if real not in self._followed:
                self._followed.add(real)
                self._waiting.append(step)
        return bool(self._waiting)

    def _is_loop(self, step: _Step, look: Look) -> bool:
        """For servers that show a link as a directory.

        Looking like an ancestor proves nothing: 2027/ and 2027/01/ may both hold just 01/. Going on for ever does.
        """
        path = step.visit.path
        for ancestor in step.ancestors:
            if ancestor.subdirectories == look.subdirectories:
                try:
                    further = self._reader.ask(path + path[len(ancestor.path) :] * 4).result()
                except Unreachable:
                    raise
                except RemoteError:
                    continue
                if {entry.name for entry in further.entries} >= set(look.subdirectories):
                    return True
        return False
