"""on_html_page: a plugin reads an index page in its own way."""

import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sr_poll import listing as parsers  # each is loaded when first used
from sr_poll.hooks.dialect import Caller, Hook
from sr_poll.hooks.sarra2.parent import Parent
from sr_poll.listing.entries import collect
from sr_poll.model import Entry, Listing, Page

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

log = logging.getLogger(__name__)


class PageParent:
    """What an on_html_page hook is handed."""

    def __init__(self, parent: Parent, page: Page, now: float, found: Listing) -> None:
        self.parent = parent
        self.logger = parent.logger
        self.url = page.url
        self.content_type = page.content_type
        self.body = page.body
        self._now = now
        self._found = found
        self._entry_of: dict[tuple[str, str], Entry] = {}

    @cached_property
    def data(self) -> str:
        return self.body.decode(self.parent.config.settings.encoding, "surrogateescape")

    @cached_property
    def soup(self) -> "BeautifulSoup":
        from bs4 import BeautifulSoup

        return BeautifulSoup(self.body, "lxml")

    @cached_property
    def entries(self) -> Any:
        """At first what the built-in reader found, as a dict of name to `ls -l` line. A directory's name ends in `/`.

        A hook may change it, or assign a list of Entry.
        """
        timezone = self.parent.config.settings.timezone
        for entry in self._found.entries:
            name = entry.name + "/" * (entry.kind == "dir")
            self._entry_of[name, parsers.render_line(entry, self._now, timezone=timezone)] = entry
        self._offered = dict(self._entry_of.keys())
        return self._offered

    def listing(self) -> Listing | None:
        """None if no hook has given any entries."""
        given = vars(self).get("entries")
        if given is None or (given is vars(self).get("_offered") and given == dict(self._entry_of.keys())):
            return None
        entries: Iterable[Entry] = map(self._entry, given.items()) if isinstance(given, dict) else given
        return collect([Entry._make(entry) for entry in entries])

    def _entry(self, item: tuple[str, str | Entry]) -> Entry:
        key, line = item
        name = key.removesuffix("/")
        if isinstance(line, Entry):
            return line._replace(name=name)
        if (key, line) in self._entry_of:
            return self._entry_of[key, line]
        head = line.removesuffix(key).removesuffix(name).rstrip()
        entry = parsers.parse_line(f"{head} name", self._now, timezone=self.parent.config.settings.timezone) or Entry(
            name
        )
        if key != name or line.startswith("d"):
            entry = entry._replace(kind="dir", size=None, size_exact=False)
        return entry._replace(name=name)


def read_with_hooks(hooks: Sequence[Hook], caller: Caller, page: PageParent) -> Listing | None:
    for hook in hooks:
        if not caller.call(hook, page):
            log.warning("plugin %s returned false for a page; the entries found so far are used", hook.plugin)
            break
    try:
        return page.listing()
    except (TypeError, AttributeError) as error:
        problem = TypeError(f"parent.entries must be a list of Entry, or a dict of name to line ({error})")
        raise caller.failure(hook, problem) from None
