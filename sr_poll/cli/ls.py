"""ls."""

from functools import lru_cache

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, progress
from sr_poll.model import DAY, MINUTE, SECOND, Entry
from sr_poll.operations.ls import ls as list_directory
from sr_poll.operations.words import moment

PRECISIONS = {SECOND: "second", MINUTE: "minute", DAY: "day"}
SHOWN_OF_A_TIME = {SECOND: 19, MINUTE: 16, DAY: 10}

_moment = lru_cache(4096)(moment)


def ls(call: Call) -> int:
    with progress(lambda: "listing"):
        listing = list_directory(call.words[0], call.flags)
    if call.json:
        print_json(map(_as_json, listing.entries))
    else:
        print_table(("KIND", "MODE", "SIZE", "MODIFIED (UTC)", "NAME"), map(_as_row, listing.entries))
    for line in listing.unreadable[:20]:
        complain(f"cannot read this line: {line}")
    if listing.unreadable:
        complain(f"{len(listing.unreadable)} lines could not be read")
    if listing.cut_short:
        complain(f"the server lists only a part of this directory: {listing.cut_short}")
    return int(bool(listing.cut_short))


def _as_json(entry: Entry) -> dict[str, object]:
    return {
        "name": entry.name,
        "kind": entry.kind,
        "size": entry.size,
        "size_exact": entry.size_exact,
        "mtime": _moment(entry.mtime),
        "mtime_precision": PRECISIONS.get(entry.precision),
        "mode": _mode(entry),
        **({"other_mtime": _moment(entry.other_mtime)} if entry.other_mtime else {}),
        **({"target": entry.target} if entry.target else {}),
        **({"url": entry.url} if entry.url else {}),
    }


def _as_row(entry: Entry) -> tuple[object, ...]:
    size = entry.size if entry.size_exact or entry.size is None else f"~{entry.size}"
    when = (_moment(entry.mtime) or "-")[: SHOWN_OF_A_TIME.get(entry.precision)].replace("T", " ")
    return entry.kind, _mode(entry), size, when, f"{entry.name} -> {entry.target}" if entry.target else entry.name


def _mode(entry: Entry) -> str | None:
    return None if entry.mode is None else f"{entry.mode:04o}"
