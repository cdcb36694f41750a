"""One remote directory as the poller sees it: listed, screened by plugins, with links resolved."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from operator import itemgetter
from typing import NamedTuple

from sr_poll.errors import Missing, RemoteError, Unreachable, Unsupported
from sr_poll.hooks import Hooks
from sr_poll.model import Entry, Listing
from sr_poll.poll.address import Address
from sr_poll.poll.clock import Clock
from sr_poll.poll.targets import Choice, Target
from sr_poll.remote.base import Site

_kind_of = itemgetter(Entry._fields.index("kind"))


class Visit(NamedTuple):
    path: str
    scopes: tuple[tuple[Target, int], ...]  # each `directory` that reaches here, and how many levels up it is

    def choose(self, url: str, name: str) -> Choice | None:
        """The first `directory` that accepts the file decides."""
        refusal = None
        for target, _ in self.scopes:
            choice = target.choose(url, name)
            if choice and choice.rule.accept:
                return choice
            refusal = refusal or choice
        return refusal


class Look(NamedTuple):
    visit: Visit
    asked: float  # on the monotonic clock: the listing is no older than this
    files: dict[str, Entry]
    subdirectories: list[str]
    linked_directories: list[str]
    vetoed: Mapping[str, str]  # listed, and refused by this plugin
    failed: Mapping[str, str]  # listed, and left for the next try for this reason
    unreadable: Collection[str]
    resolved: Collection[str]  # links, whose facts are the server's own answer


class Reader:
    def __init__(self, site: Site, address: Address, hooks: Hooks, clock: Clock, follow_links: bool) -> None:
        self.site, self.address = site, address
        self._hooks, self._clock, self._follow_links = hooks, clock, follow_links

    def ask(self, path: str) -> Future[Listing]:
        hooks = self._hooks
        read_page = (lambda page: hooks.read_page(page, self._clock.now())) if hooks.has("on_html_page") else None
        return self.site.list(path or "/", keep_lines=hooks.wants_lines, read_page=read_page)

    def read(self, visit: Visit, asked: float, listing: Listing) -> Look:
        url = f"{self.address.origin}{visit.path}/"

        def wanted(name: str) -> bool:
            return self._follow_links or bool((choice := visit.choose(url + name, name)) and choice.rule.accept)

        linked, failed = self._resolve_links(visit.path, listing.entries, wanted)
        screened = self._hooks.screen(listing, url, self._clock.now())
        files = {entry.name: entry for entry in screened.entries if entry.kind != "dir"}
        only_files = len(files) == len(screened.entries)
        below = [] if only_files else sorted(entry.name for entry in screened.entries if entry.kind == "dir")
        for name in failed:
            files.pop(name, None)
        return Look(
            visit,
            asked,
            files,
            [name for name in below if name not in linked],
            [name for name in below if name in linked],
            screened.vetoed,
            {**failed, **screened.failed},
            screened.unreadable,
            linked,
        )

    def _resolve_links(
        self, path: str, entries: list[Entry], wanted: Callable[[str], bool]
    ) -> tuple[set[str], dict[str, str]]:
        """Give each link its target's facts, in place, and take out those that lead nowhere."""
        if "link" not in map(_kind_of, entries):
            return set(), {}
        asked = [
            (index, self.site.stat(f"{path}/{entry.name}"))
            for index, entry in enumerate(entries)
            if entry.kind == "link" and wanted(entry.name)
        ]
        linked, failed, dangling = set(), {}, set()
        for index, answer in asked:
            name = entries[index].name
            try:
                entries[index] = answer.result()._replace(name=name)
                linked.add(name)
            except Missing:
                dangling.add(name)
            except Unsupported:
                pass  # it is announced with no size
            except Unreachable:
                raise
            except RemoteError as error:
                failed[name] = str(error)
        if dangling:
            entries[:] = [entry for entry in entries if entry.name not in dangling]
        return linked, failed
