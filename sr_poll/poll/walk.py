"""One walk over the polled directories, with many listings under way at once."""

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
from sr_poll.poll.address import clean
from sr_poll.poll.clock import Clock
from sr_poll.poll.reader import DirectoryView, Reader, Visit
from sr_poll.poll.targets import Target
from sr_poll.system.files import is_inside

UNDER_WAY = 128
DEEPEST = 100
MOST_DIRECTORIES = 2_000_000
TICK = 0.1


class _Ancestor(NamedTuple):
    visit: Visit
    subdirectories: list[str]
    links: int | None


class _Step(NamedTuple):
    visit: Visit
    ancestors: tuple[_Ancestor, ...] = ()
    linked: bool = False  # reached through a link, so its real path is another


class Walk:
    """Visits each path once, however many `directory` lines reach it."""

    def __init__(self, reader: Reader, settings: Settings, targets: Sequence[Target], clock: Clock) -> None:
        self._reader, self._settings, self._targets, self._clock = reader, settings, targets, clock
        self._prune = Matcher([Rule(False, pattern, Origin("prune")) for pattern in settings.prune], clock.now())
        self.targets_at: dict[str, list[Target]] = {}
        self._waiting: deque[_Step] = deque()
        self._links: list[_Step] = []
        self._followed: set[str] = set()
        self._located: list[_Step] = []
        self._locations: set[tuple[object, ...]] = set()
        self._starts: set[str] = set()
        self.listed: set[str] = set()
        self.missing: set[str] = set()  # dated directories that were not there
        self.unproven: set[str] = set()  # nothing is known of these paths, nor of what is below them
        self.failures: dict[str, RemoteError] = {}

    def roots(self) -> list[Visit]:
        """Those that are due."""
        address = self._reader.address
        if not self.targets_at:
            relative = any(address.needs_home(target.expanded) for target in self._targets)
            home = self._reader.site.home().result() if relative else ""
            for target in self._targets:
                path = address.path_of(target.expanded, home if address.needs_home(target.expanded) else "")
                self.targets_at.setdefault(path, []).append(target)
        self._starts = {path for path, reaching in self.targets_at.items() if any(each.is_due for each in reaching)}
        self.unproven.update(self.targets_at.keys() - self._starts)
        return [self.visit_to(path) for path in self.targets_at if path in self._starts]

    def visit_to(self, path: str) -> Visit:
        """With no scopes if no pass would list it."""
        visit = Visit("", tuple((target, 0) for target in self.targets_at.get("", ())))
        for name in path.split("/")[1:]:
            visit = self._below(visit, name)
        return visit

    def into(self, view: DirectoryView, name: str) -> Visit:
        """A subdirectory, with no scopes if it is not to be listed."""
        visit, url = self._below(view.visit, name), view.elsewhere.get(name)
        if url is None:
            return visit
        location = self._reader.address.directory_at(url)
        if location is None or location.is_at_or_above(self._reader.location(view.visit)):
            return visit._replace(scopes=())
        return visit if location == self._reader.location(visit) else visit._replace(location=location)

    def looks(self) -> Iterator[DirectoryView | None]:
        """Yields None now and then while it waits, so that the caller can see to other things."""
        self._waiting.extend(_Step(visit) for visit in self.roots())
        done: SimpleQueue[Future[Listing]] = SimpleQueue()
        under_way: dict[Future[Listing], tuple[_Step, float]] = {}
        try:
            while self._waiting or under_way or self._follow_links() or self._follow_locations():
                while self._waiting and len(under_way) < UNDER_WAY:
                    step = self._waiting.pop() if len(self._waiting) > 10 * UNDER_WAY else self._waiting.popleft()
                    asked = self._clock.steady()
                    future = self._reader.ask(step.visit)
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

    def _arrived(self, future: Future[Listing], step: _Step, asked: float) -> DirectoryView | None:
        path = step.visit.path
        try:
            try:
                listing = future.result()
            except NoKeys:
                listing = Listing([])
            except Missing:
                if self._may_be_missing(step):
                    if not step.ancestors:
                        self.missing.add(path)
                        self.unproven.add(path)
                    return None
                raise
            view = self._reader.read(step.visit, asked, listing)
            if self._is_loop(step, view):
                return None
            self._descend(step, view)
        except RemoteError as error:
            self.fail(path, error)
            return None
        self.listed.add(path)
        if not view.is_whole:
            self.unproven.add(path)
        self.unproven.update(f"{path}/{name}" for name in (*view.vetoed, *view.failed))
        return view

    def _may_be_missing(self, step: _Step) -> bool:
        """A dated directory may not exist yet, and a subdirectory may have gone since its parent was listed."""
        if not step.ancestors:
            return all(target.dated for target in self.targets_at[step.visit.path])
        name = step.visit.path.rpartition("/")[2]
        with suppress(Missing):
            parent = self._reader.ask(step.ancestors[-1].visit).result()
            return not parent.cut_short and all(entry.name != name for entry in parent.entries)
        return True

    def _below(self, visit: Visit, name: str) -> Visit:
        path, settings = f"{visit.path}/{name}", self._settings
        deepest = settings.max_depth if settings.recursive else 0
        scopes = tuple((target, up + 1) for target, up in visit.scopes if deepest is None or up < deepest)
        if scopes and settings.prune:
            url = self._reader.address.origin + path
            if self._prune.match(url, name) or self._prune.match(url + "/", name):
                scopes = ()
        return Visit(path, (*((target, 0) for target in self.targets_at.get(path, ())), *scopes))

    def _descend(self, step: _Step, view: DirectoryView) -> None:
        ancestors = (
            *step.ancestors,
            _Ancestor(step.visit, view.subdirectories, _links_on(view) if view.elsewhere else None),
        )
        links = view.linked_directories if self._settings.follow_symlinks else []
        for names, queue, linked in ((view.subdirectories, self._waiting, step.linked), (links, self._links, True)):
            for name in names:
                visit = self.into(view, name)
                if not visit.scopes or visit.path in self._starts:
                    continue
                if len(ancestors) > DEEPEST or len(self.listed) + len(self._waiting) > MOST_DIRECTORIES:
                    limit = f"{DEEPEST} levels or {MOST_DIRECTORIES:,} directories"
                    self.fail(visit.path, RemoteError(f"the tree has more than {limit}: use prune or max_depth"))
                elif visit.location:
                    self._located.append(_Step(visit, ancestors, linked))
                else:
                    # Below a link, even a plain directory may be one that has been listed under its real path.
                    (self._links if linked else queue).append(_Step(visit, ancestors, linked))

    def _follow_links(self) -> bool:
        """Links wait until the rest is done, and go in order, so that a directory has the same path in every pass."""
        if not self._links:
            return False
        site = self._reader.site
        if not self._followed:
            for root in self._starts:
                with suppress(RemoteError):
                    real = clean(site.real_path(root or "/").result())
                    self._followed.update(real + path[len(root) :] for path in self.listed if is_inside(path, root))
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

    def _follow_locations(self) -> bool:
        """Directories with a link of their own wait as links do, and each address is listed once."""
        if self._located and not self._locations:
            self._locations.update(self._reader.location(Visit(path, ())).spelled_one_way() for path in self.listed)
        steps, self._located = sorted(self._located, key=lambda step: step.visit.path), []
        for step in steps:
            if (location := self._reader.location(step.visit).spelled_one_way()) not in self._locations:
                self._locations.add(location)
                self._waiting.append(step)
        return bool(self._waiting)

    def _is_loop(self, step: _Step, view: DirectoryView) -> bool:
        """For servers that show a link as a directory.

        Looking like an ancestor proves nothing: 2027/ and 2027/01/ may both hold just 01/. Going on for ever does.
        """
        path = step.visit.path
        if step.visit.location:  # the same page under another query, such as one that sorts it
            return any(ancestor.links == _links_on(view) for ancestor in step.ancestors)
        for ancestor in step.ancestors:
            if ancestor.subdirectories == view.subdirectories:
                try:
                    further = self._reader.ask(Visit(path + path[len(ancestor.visit.path) :] * 4, ())).result()
                except Unreachable:
                    raise
                except RemoteError:
                    continue
                if {entry.name for entry in further.entries} >= set(view.subdirectories):
                    return True
        return False


def _links_on(view: DirectoryView) -> int:
    return hash(frozenset([*view.elsewhere.items(), *((name, entry.url) for name, entry in view.files.items())]))
