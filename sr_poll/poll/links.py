"""Keeps the links of recorded files fresh, since a signed one expires before a replay or a late broker needs it."""

from collections.abc import Iterable

from sr_poll.identity import at_link
from sr_poll.poll.reader import DirectoryView
from sr_poll.store.record import Known, Record
from sr_poll.wire import dump_announcement, load_announcement


def with_fresh_links(view: DirectoryView, record: Record, changing: Iterable[str]) -> list[Known]:
    links = {name: entry.url for name, entry in view.files.items() if entry.url and "?" in entry.url}
    if not links:
        return []
    renewed = []
    for name, known in record.look_up(view.visit.path, list(links.keys() - changing)).items():
        if known.details and (file := load_announcement(known.details)) != (fresh := at_link(file, links[name])):
            renewed.append(known._replace(details=dump_announcement(fresh)))
    return renewed
