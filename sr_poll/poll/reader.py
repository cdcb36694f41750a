"""One remote directory as the poller sees it: listed, screened by plugins, with links resolved."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote

from sr_poll.config import wildcards
from sr_poll.config.settings import Settings
from sr_poll.errors import Missing, NotAListing, RemoteError, Unsupported, stops_everything
from sr_poll.hooks import Hooks
from sr_poll.model import SECOND, Entry, Listing, to_bytes
from sr_poll.poll import change
from sr_poll.poll.address import FeedAddress, Location
from sr_poll.poll.clock import Clock
from sr_poll.poll.targets import Choice, Target
from sr_poll.remote.site import Site
from sr_poll.store.record import Record

OWN_TIMES = ("sftp", "file", "s3")  # their listings and their downloads tell the same times

_name_of = itemgetter(Entry._fields.index("name"))
_kind_of = itemgetter(Entry._fields.index("kind"))


class Branch(NamedTuple):
    """A `directory` on its way down."""

    target: Target
    rest: tuple[str, ...]  # the levels that it has yet to match


class Visit(NamedTuple):
    path: str
    scopes: tuple[tuple[Target, int], ...]  # each `directory` that reaches here, and how many levels up it is
    location: Location | None = None  # where it is listed, if that is not at its path
    branches: tuple[Branch, ...] = ()  # each `directory` with a wildcard that leads through here

    @property
    def targets(self) -> list[Target]:
        """Those that name this very directory."""
        return [target for target, up in self.scopes if not up]

    @property
    def must_be_listed(self) -> bool:
        return bool(self.scopes or self.location) or any(wildcards.is_wild(each.rest[0]) for each in self.branches)

    @property
    def is_due(self) -> bool:
        return any(up or target.is_due for target, up in self.scopes) or any(t.is_due for t, _ in self.branches)

    def choose(self, url: str, name: str) -> Choice | None:
        """The first `directory` that accepts the file decides."""
        refusal = None
        for target, _ in self.scopes:
            choice = target.choose(url, name)
            if choice and choice.rule.accept:
                return choice
            refusal = refusal or choice
        return refusal


class DirectoryView(NamedTuple):
    visit: Visit
    asked: float  # on the monotonic clock: the listing is no older than this
    files: dict[str, Entry]
    subdirectories: list[str]
    linked_directories: list[str]
    vetoed: Mapping[str, str]  # listed, and refused by this plugin
    failed: Mapping[str, str]  # listed, and left for the next try for this reason
    unreadable: Collection[str]
    cut_short: str | None
    hidden: Mapping[str, Entry]  # those that were refused
    elsewhere: Mapping[str, str]  # subdirectories that have a link of their own
    resolved: Collection[str]  # links, whose facts are the server's own answer
    own_times: bool
    directory_times: Mapping[str, float | None]
    cached_at: float | None
    is_own: bool  # on the web: it answered for itself, and has something at its own address

    @property
    def is_whole(self) -> bool:
        """Only then does it prove that a name is absent."""
        return not (self.unreadable or self.cut_short)

    def has_own_time(self, entry: Entry) -> bool:
        """Whether the entry's time is the one that its download will show, and so in no zone."""
        return entry.precision == SECOND and (self.own_times or entry.name in self.resolved)


class Reader:
    def __init__(
        self, site: Site, address: FeedAddress, record: Record, hooks: Hooks, clock: Clock, settings: Settings
    ) -> None:
        self.site, self.address, self._record = site, address, record
        self._hooks, self._clock = hooks, clock
        # On the web a link may be nothing but a directory that was written with no slash.
        self._enters_links = settings.recursive and (settings.follow_symlinks or address.on_the_web)
        self.before_asking: Callable[[], None] | None = None  # lets a walk take back what it has queued
        self.after_asking: Callable[[], None] | None = None  # and queue it again behind the questions
        self.questions = 0  # about single files, so far

    def location(self, visit: Visit) -> Location:
        return visit.location or Location(visit.path, self.address.query)

    def ask(self, visit: Visit, in_turn: bool = False) -> Future[Listing]:
        if self.before_asking and not in_turn:
            self.before_asking()
        hooks, (path, query) = self._hooks, self.location(visit)
        read_page = (lambda page: hooks.read_page(page, self._clock.now())) if hooks.has("on_html_page") else None
        return self.site.list(path or "/", query, keep_lines=hooks.wants_lines, read_page=read_page)

    def ask_about(self, directory: str, entry: Entry) -> Future[Entry] | None:
        """As its download will ask: with no query but its link's own. None if it is on another server."""
        if self.before_asking:
            self.before_asking()
        self.questions += 1
        if entry.url is None:
            ask = self.site.mtime if entry.size_exact and entry.kind == "file" else self.site.stat
            return ask(f"{directory}/{entry.name}")
        request = self.address.request_for(entry.url)
        return self.site.stat(*request) if request else None

    def read(self, visit: Visit, asked: float, listing: Listing) -> DirectoryView:
        url, entries, on_the_web = f"{self.address.origin}{visit.path}/", listing.entries, self.address.on_the_web
        if listing.diverted_to and self._record.had_its_own_files(visit.path):
            raise NotAListing(
                f"it had files of its own, and now redirects to {listing.diverted_to}. "
                "If it has moved there for good, write that as the `directory`"
            )
        if visit.location and visit.location.path != visit.path:
            base = f"{self.address.origin}{quote(to_bytes(visit.location.path))}/"
            entries[:] = [each._replace(url=each.url or base + quote(to_bytes(each.name))) for each in entries]

        def accepted(name: str) -> bool:
            if visit.branches and any(wildcards.fits(each.rest[0], name) for each in visit.branches):
                return True
            return bool((choice := visit.choose(url + name, name)) and choice.rule.accept)

        linked, failed = self._resolve_links(visit.path, entries, accepted)
        screened = self._hooks.screen(listing, url, self._clock.now())
        files = {entry.name: entry for entry in screened.entries if entry.kind != "dir"}
        only_files = len(files) == len(screened.entries)
        below = [] if only_files else sorted((each for each in screened.entries if each.kind == "dir"), key=_name_of)
        for name in failed:
            files.pop(name, None)
        if visit.branches and not visit.scopes:
            files = {}
        return DirectoryView(
            visit,
            asked,
            files,
            [entry.name for entry in below if on_the_web or entry.name not in linked],
            [entry.name for entry in below if not on_the_web and entry.name in linked],
            screened.vetoed,
            {**failed, **screened.failed},
            screened.unreadable,
            listing.cut_short,
            {entry.name: entry for entry in entries if entry.name in screened.vetoed} if screened.vetoed else {},
            {entry.name: entry.url for entry in below if entry.url},
            linked,
            self.address.scheme in OWN_TIMES,
            {entry.name: entry.mtime for entry in below},
            listing.cached_at,
            on_the_web and not listing.diverted_to and any(entry.url is None for entry in entries),
        )

    def _resolve_links(
        self, path: str, entries: list[Entry], accepted: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, str]]:
        """Give each link its target's facts, in place, and take out those that lead nowhere."""
        if "link" not in map(_kind_of, entries):
            return set(), {}
        asked = [
            (index, answer)
            for index, entry in enumerate(entries)
            if entry.kind == "link" and (self._enters_links or accepted(entry.name))
            if (answer := self.ask_about(path, entry))
        ]
        linked, failed, dangling = set(), {}, set()
        for index, answer in asked:
            link = entries[index]
            try:
                entries[index] = change.as_target(link, answer.result(), self.address.on_the_web)
                linked.add(link.name)
            except Missing:
                dangling.add(link.name)
            except Unsupported:
                pass  # it is announced with no size
            except RemoteError as error:
                if stops_everything(error):
                    raise
                # A file that no rule wants is no trouble for being closed to us.
                if accepted(link.name) or "." not in link.name or not self.address.on_the_web:
                    failed[link.name] = str(error)
        if dangling:
            entries[:] = [entry for entry in entries if entry.name not in dangling]
        return linked, failed
