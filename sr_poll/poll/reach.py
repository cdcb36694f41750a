"""Which `directory` lines reach a path, by recursion or by a wildcard. Pure decisions."""

from collections.abc import Container, Iterator, Sequence

from sr_poll.config import wildcards
from sr_poll.config.model import Origin, Rule
from sr_poll.config.rules import Matcher
from sr_poll.config.settings import Settings
from sr_poll.poll.address import clean
from sr_poll.poll.reader import Branch, DirectoryView, Reader, Visit
from sr_poll.poll.targets import Target


class Reach:
    def __init__(self, reader: Reader, settings: Settings, targets: Sequence[Target], home: str, now: float) -> None:
        self._reader, self._settings, address = reader, settings, reader.address
        self._prune = Matcher([Rule(False, pattern, Origin("prune")) for pattern in settings.prune], now)
        self.starts: dict[str, list[Branch]] = {}
        for target in targets:
            for directory in wildcards.paths(target.expanded):
                own_home = home if address.needs_home(directory) else ""
                path = address.path_of(directory, own_home)
                levels, given = path.split("/"), clean(own_home or address.root).count("/")
                wild = (at for at in range(given + 1, len(levels)) if wildcards.is_wild(levels[at]))
                first = next(wild, len(levels))
                self.starts.setdefault("/".join(levels[:first]), []).append(Branch(target, tuple(levels[first:])))
        self.roots = [path for path, reaching in self.starts.items() if any(each.target.is_due for each in reaching)]

    def visit_to(self, path: str) -> Visit:
        """With no scopes if no pass would take files from it."""
        visit = _visit("", self.starts.get("", ()), ())
        for name in path.split("/")[1:]:
            visit = self.below(visit, name)
        return visit

    def below(self, visit: Visit, name: str, beside: Container[str] = ()) -> Visit:
        path, settings = f"{visit.path}/{name}", self._settings
        deepest = settings.max_depth if settings.recursive else 0
        scopes = [(target, up + 1) for target, up in visit.scopes if deepest is None or up < deepest]
        branches = [
            Branch(target, rest[1:]) for target, rest in visit.branches if wildcards.fits(rest[0], name, beside)
        ]
        if (scopes or branches) and settings.prune:
            url = self._reader.address.origin + path
            if self._prune.match(url, name) or self._prune.match(url + "/", name):
                scopes, branches = [], []
        return _visit(path, [*self.starts.get(path, ()), *branches], scopes)

    def subdirectories(self, view: DirectoryView) -> Iterator[tuple[str, Visit, bool]]:
        """Each that is wanted: its name, its visit, and whether it is a link that is followed."""
        visit, follows = view.visit, self._settings.follow_symlinks
        # Like any `directory`, one that is named outright may be a link, or closed to `chmod`.
        others = [name for name, entry in view.hidden.items() if entry.kind == "dir"] if visit.branches else []
        names = {*view.subdirectories, *view.linked_directories, *others} if visit.branches else ()
        found = [(name, self.below(visit, name, names), False) for name in view.subdirectories]
        if follows:
            found += [(name, self.below(visit, name, names), True) for name in view.linked_directories]
        for name in [*others, *(view.linked_directories if visit.branches and not follows else ())]:
            naming = tuple(each for each in visit.branches if name in wildcards.outright_names(each.rest[0]))
            found.append((name, self.below(Visit(visit.path, (), None, naming), name, names), False))
        for name, each, is_link in found:
            if (each.scopes or each.branches) and (located := self._located(view, name, each)):
                yield name, located, is_link

    def onward(self, visit: Visit) -> Iterator[Visit]:
        """Itself, or what lies below it if it need not be listed, as `a` in `*/radar`."""
        if visit.must_be_listed:
            yield visit
        else:
            for name in dict.fromkeys(each.rest[0] for each in visit.branches):
                yield from self.onward(self.below(visit, name))

    def _located(self, view: DirectoryView, name: str, visit: Visit) -> Visit | None:
        """None if its link leads to another server, or back up."""
        if (url := view.elsewhere.get(name)) is None:
            return visit
        location = self._reader.address.directory_at(url)
        if location is None or location.is_at_or_above(self._reader.location(view.visit)):
            return None
        return visit if location == self._reader.location(visit) else visit._replace(location=location)


def _visit(path: str, branches: Sequence[Branch], scopes: Sequence[tuple[Target, int]]) -> Visit:
    if not branches:
        return Visit(path, tuple(scopes))
    ended = [(target, 0) for target, rest in branches if not rest]
    return Visit(path, (*ended, *scopes), None, tuple(each for each in branches if each.rest))
