"""One walk over the polled directories, with many listings under way at once."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple

from sr_poll.config import wildcards
from sr_poll.config.settings import Settings
from sr_poll.errors import Missing, NoKeys, RemoteError, Unreachable, Unsupported, stops_everything
from sr_poll.model import NOTHING, Listing
from sr_poll.poll.address import clean
from sr_poll.poll.clock import Clock
from sr_poll.poll.reach import Reach
from sr_poll.poll.reader import DirectoryView, Reader, Visit
from sr_poll.poll.targets import Target
from sr_poll.system.files import is_inside

UNDER_WAY, FEWEST_UNDER_WAY = 512, 8
ALWAYS_FIT, MOST_UNREAD = 128, 128_000  # listings, and entries in any more of them, that may wait in memory
DEEPEST = 100
MOST_DIRECTORIES = 2_000_000
TICK = 0.1


class Look(NamedTuple):
    """What came of asking for one directory."""

    view: DirectoryView | None
    hurried: bool = False
    again: bool = False  # this walk has listed it before
    below: Mapping[str, float | None] = NOTHING  # the paths that it leads to, each with the time that it shows for it


class _Ancestor(NamedTuple):
    visit: Visit
    subdirectories: list[str]
    links: int | None


class _Step(NamedTuple):
    visit: Visit
    ancestors: tuple[_Ancestor, ...] = ()
    linked: bool = False  # reached through a link, so its real path is another
    unseen: bool = False  # a wildcard led here, and no listing has shown it
    instead_of: str | None = None  # the directory that should have shown whether it is there
    late: bool = False  # it came during the walk, and is listed only if it is hurried, so that the walk ends


class _Asked(NamedTuple):
    step: _Step
    future: Future[Listing]
    at: float
    hurried: bool


class Walk:
    """Comes to each path once in its turn, however many `directory` lines reach it. `hurry` lists one out of turn."""

    def __init__(self, reader: Reader, settings: Settings, targets: Sequence[Target], clock: Clock) -> None:
        self._reader, self._settings, self._clock = reader, settings, clock
        self.targets = targets
        self._home = ""
        self._renewed = False
        self._starts: set[str] = set()
        self._steps: dict[str, _Step | None] = {}  # every path found so far; None if it is not to be asked for now
        self._waiting: deque[_Step] = deque()
        self._links: list[_Step] = []
        self._followed: set[str] = set()
        self._located: list[_Step] = []
        self._locations: set[tuple[object, ...]] = set()
        self._asked_at: dict[str, float] = {}
        self._under_way: dict[str, _Asked] = {}
        self._queued: dict[str, _Asked] = {}  # those of them that give way, unless they have begun
        self._done: SimpleQueue[tuple[str, Future[Listing]]] = SimpleQueue()
        # Under a limit, a long queue is no faster, and keeps the server's other feeds waiting.
        per_second = math.ceil(settings.max_requests_per_minute / 60) or UNDER_WAY
        self._width = self._widest = min(UNDER_WAY, max(per_second, FEWEST_UNDER_WAY))
        self._largest = 1
        self.on_answer: Callable[[], None] | None = None  # given this, it leaves the waiting to its caller
        self.hurried = 0  # how many are under way
        self.listed: set[str] = set()
        self.found: set[Target] = set()  # a directory of theirs was listed
        self.covered: set[Target] = set()  # and whole
        self.missing: dict[str, list[Target]] = {}  # dated directories that were not there
        self.unproven: set[str] = set()  # nothing is known of these paths, nor of what is below them
        self.failures: dict[str, RemoteError] = {}

    def find_reach(self) -> Reach:
        if not self._home and any(self._reader.address.needs_home(target.expanded) for target in self.targets):
            self._home = self._reader.site.home().result()
        self._reader.address.note_home(self._home)
        return Reach(self._reader, self._settings, self.targets, self._home, self._clock.now())

    def looks(self) -> Iterator[Look | None]:
        """Yields None now and then while it waits, so that the caller can see to other things."""
        self._reach = self.find_reach()
        self._starts = set(self._reach.roots)
        self.unproven.update(self._reach.starts.keys() - self._starts)
        for path in self._reach.roots:
            self._add(_Step(self._reach.visit_to(path)))
        self._reader.before_asking = self._give_way
        if not self._settings.max_requests_per_minute:  # under a limit they would delay the next question
            self._reader.after_asking = self._ask_in_turn
        try:
            yield Look(None, below=self._current_starts())
            while self._waiting or self._under_way or self._follow_links() or self._follow_locations():
                self._ask_in_turn()
                if self._done.empty():
                    yield None
                with suppress(Empty):
                    path, future = self._done.get(bool(self._under_way) and not self.on_answer, TICK)
                    if not future.cancelled():
                        yield self._arrived(self._under_way.pop(path))
        finally:
            self._reader.before_asking = self._reader.after_asking = None
            for asked in self._under_way.values():
                asked.future.cancel()

    @property
    def awaits_the_server(self) -> bool:
        return bool(self._under_way) and self._done.empty() and not self._has_room()

    def fail(self, path: str, error: RemoteError) -> None:
        self.failures[path] = error
        self.unproven.add(path)

    def visit_to(self, path: str) -> Visit:
        return self._reach.visit_to(path)

    def has_found(self, path: str) -> bool:
        return path in self._steps

    def next_toward(self, path: str) -> tuple[str, float] | None:
        """The directory itself, or the next on the way to it, with when it was last asked for. None if it cannot be."""
        nearest = path
        while nearest and nearest not in self._steps:
            nearest = nearest.rpartition("/")[0]
        if not self._steps.get(nearest):
            return None
        if nearest in self._under_way:
            return (nearest, -math.inf) if self._is_queued(nearest) else None
        at = self._asked_at.get(nearest, -math.inf)
        return (nearest, at) if nearest == path or at == -math.inf else None

    def hurry(self, path: str) -> None:
        self._give_way()
        if path not in self._under_way and (step := self._steps[path]):
            if self._renewed:
                step = step._replace(visit=self._reach.visit_to(path)._replace(location=step.visit.location))
            self._ask(step, hurried=True)

    @property
    def is_held_up(self) -> bool:
        """It has nothing more to ask until the server finishes what it has begun."""
        in_turn = len(self._under_way) - self.hurried
        return bool(in_turn) and not self._waiting and not any(map(self._is_queued, self._queued))

    def renew(self, targets: Sequence[Target]) -> dict[str, None]:
        """Take up the dates of the present, for what is hurried. Returns the directories that now stand for it."""
        self._reach = Reach(self._reader, self._settings, targets, self._home, self._clock.now())
        self._renewed, current = True, self._current_starts()
        for path in current.keys() - self._steps.keys():
            self._add(_Step(self._reach.visit_to(path), late=True))
        return current

    def _current_starts(self) -> dict[str, None]:
        starts = self._reach.starts.items()
        return {path: None for path, reaching in starts if any(each.target.is_current for each in reaching)}

    def _add(self, step: _Step) -> None:
        self._steps[step.visit.path] = step
        if not step.late:
            self._waiting.append(step)

    def _ask_in_turn(self) -> None:
        while self._has_room():
            step = self._waiting.pop() if len(self._waiting) > 10 * UNDER_WAY else self._waiting.popleft()
            if step.visit.path not in self._asked_at:
                self._ask(step, hurried=False)

    def _ask(self, step: _Step, hurried: bool) -> None:
        path, at = step.visit.path, self._clock.steady()
        asked = self._under_way[path] = _Asked(step, self._reader.ask(step.visit, in_turn=True), at, hurried)
        self._asked_at[path] = at
        self.hurried += hurried
        if not hurried:
            self._queued[path] = asked
        asked.future.add_done_callback(lambda future: self._note_answer(path, future))

    def _is_queued(self, path: str) -> bool:
        return path in self._queued and not (self._queued[path].future.running() or self._queued[path].future.done())

    def _give_way(self) -> None:
        """Take back the listings that still wait for the server, so that another request is next."""
        half = self._width // 2
        while self._queued:
            path, asked = self._queued.popitem()
            if asked.future.cancel():
                del self._under_way[path], self._asked_at[path]
                self._waiting.appendleft(asked.step)
                self._width = min(self._widest, max(FEWEST_UNDER_WAY, 2 * len(self._under_way), half))

    def _has_room(self) -> bool:
        """For one of those that wait to be asked for."""
        return bool(self._waiting) and len(self._under_way) < min(self._width, self._fitting()) + self.hurried

    def _note_answer(self, path: str, future: Future[Listing]) -> None:
        self._done.put((path, future))
        if self.on_answer:
            self.on_answer()

    def _fitting(self) -> int:
        """It grows as directories turn out to be small."""
        return max(ALWAYS_FIT, min(ALWAYS_FIT + 2 * len(self.listed), MOST_UNREAD // self._largest))

    def _arrived(self, asked: _Asked) -> Look:
        step, path = asked.step, asked.step.visit.path
        self._queued.pop(path, None)
        self.hurried -= asked.hurried
        self._width = min(self._widest, self._width + 1)
        again, nothing = path in self.listed, Look(None, asked.hurried)
        try:
            if (listing := self._listing(asked)) is None:
                self._miss(step)
                return nothing
            self._largest = max(self._largest, len(listing.entries))
            view = self._reader.read(step.visit, asked.at, listing)
            if not again and self._is_loop(step, view):
                self._steps[path] = None
                return nothing
            below = self._descend(step, view, late=again or step.late)
        except RemoteError as error:
            self.fail(path, error)
            if not (again or stops_everything(error)):
                self._try_names(step, with_choices=True)
            return nothing
        self.listed.add(path)
        self.missing.pop(path, None)
        self.failures.pop(path, None)  # of an earlier listing in this walk
        if step.instead_of is not None:
            self.failures.pop(step.instead_of, None)
        self.found.update(step.visit.targets, (each.target for each in step.visit.branches if each.rest == ("*",)))
        if view.is_whole:
            self.covered.update(step.visit.targets)
        else:
            self.unproven.add(path)
        self.unproven.update(f"{path}/{name}" for name in (*view.vetoed, *view.failed))
        if not (below or again or step.ancestors):
            self._try_names(step, with_choices=False)
        return Look(view, asked.hurried, again, below)

    def _listing(self, asked: _Asked) -> Listing | None:
        """None if it is not there, and need not be."""
        step = asked.step
        try:
            return asked.future.result()
        except NoKeys:
            return None if step.unseen else Listing([])
        except RemoteError as error:
            if isinstance(error, Missing) and self._may_be_missing(step):
                return None
            # Servers refuse a `*` in many ways.
            if step.instead_of is not None and wildcards.is_wild(step.visit.path) and not stops_everything(error):
                return None
            raise

    def _may_be_missing(self, step: _Step) -> bool:
        """A dated directory may not exist yet, and a subdirectory may have gone since its parent was listed."""
        if step.unseen:
            return True
        if not step.ancestors:
            return all(each.target.dated for each in self._reach.starts.get(step.visit.path, ()))
        name = step.visit.path.rpartition("/")[2]
        with suppress(Missing):
            parent = self._reader.ask(step.ancestors[-1].visit).result()
            return not parent.cut_short and all(entry.name != name for entry in parent.entries)
        return True

    def _miss(self, step: _Step) -> None:
        visit = step.visit
        dated = [target for target in (*visit.targets, *(each.target for each in visit.branches)) if target.dated]
        if dated and (step.unseen or not step.ancestors):
            self.missing[visit.path] = dated
            self.unproven.add(visit.path)
        else:
            self._steps[visit.path] = None

    def _try_names(self, step: _Step, with_choices: bool) -> None:
        """A wildcard's parent may be closed to us or show nothing, while what it names outright can be listed."""
        visit = Visit(step.visit.path, (), None, step.visit.branches)
        for target, (pattern, *_) in visit.branches:
            if with_choices or not (target.dated or pattern == "*"):
                for name in wildcards.outright_names(pattern) if with_choices else [pattern]:
                    for each in self._reach.onward(self._reach.below(visit, name)):
                        if each.path not in self._steps and not step.visit.scopes:
                            self._add(step._replace(visit=each, unseen=True, instead_of=visit.path))

    def _descend(self, step: _Step, view: DirectoryView, late: bool) -> dict[str, float | None]:
        ancestors = (
            *step.ancestors,
            _Ancestor(step.visit, view.subdirectories, _links_on(view) if view.elsewhere else None),
        )
        below = {}
        for name, entered, is_link in self._reach.subdirectories(view):
            for visit in self._reach.onward(entered):
                below[visit.path] = view.directory_times.get(name) if visit is entered else None
                if visit.path in self._steps:
                    continue
                found = _Step(visit, ancestors, step.linked or is_link, unseen=visit is not entered, late=late)
                if not visit.is_due:
                    self.unproven.add(visit.path)
                elif len(ancestors) > DEEPEST or len(self._steps) > MOST_DIRECTORIES:
                    limit = f"{DEEPEST} levels or {MOST_DIRECTORIES:,} directories"
                    self.fail(visit.path, RemoteError(f"the tree has more than {limit}: use prune or max_depth"))
                elif not (visit.location or found.linked):
                    self._add(found)
                elif not late:
                    # Below a link, even a plain directory may be one that has been listed under its real path.
                    self._steps[visit.path] = None
                    (self._located if visit.location else self._links).append(found)
        return below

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
                self._add(step)
        return bool(self._waiting)

    def _follow_locations(self) -> bool:
        """Directories with a link of their own wait as links do, and each address is listed once."""
        if self._located and not self._locations:
            self._locations.update(self._reader.location(Visit(path, ())).spelled_one_way() for path in self.listed)
        steps, self._located = sorted(self._located, key=lambda step: step.visit.path), []
        for step in steps:
            if (location := self._reader.location(step.visit).spelled_one_way()) not in self._locations:
                self._locations.add(location)
                self._add(step)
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
