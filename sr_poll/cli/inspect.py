"""why, ls and probe."""

from functools import lru_cache

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, progress, say
from sr_poll.model import DAY, MINUTE, SECOND, Entry
from sr_poll.operations import inspect
from sr_poll.operations.history import Search
from sr_poll.operations.status import everything
from sr_poll.operations.words import moment

PRECISIONS = {SECOND: "second", MINUTE: "minute", DAY: "day"}
SHOWN_OF_A_TIME = {SECOND: 19, MINUTE: 16, DAY: 10}

_moment = lru_cache(4096)(moment)


def why(call: Call) -> int:
    for config, answer in inspect.why_among(call.members(), call.words[1]):
        if call.json:
            whose = {"program": f"sr_{call.program}"} if call.over_all else {}
            print_json([{**whose, "feed": config.label, **answer.as_json()}])
            continue
        say(f"{call.shown(config.label) + ': ' if config.feed or call.targets[1:] else ''}{answer.file}: {answer.text}")
        for event in answer.events:
            say(f"  {moment(event.at)}  {event.text.splitlines()[0]}")
    return 0


def trace(call: Call) -> int:
    """`sr why NAME`: the file's way through every program, from what they have on record."""
    wanted, feed = call.words[0], call.options.get("feed")
    found = Search([each for each in everything() if not each.feed or feed in (None, each.feed)], wanted)
    if call.json:
        print_json(file.as_json() for file in found.files)
    else:
        for file in found.files:
            say(file.name)
            for where, answer in file.stops:
                say(f"  {where.program}/{where.label}: {answer.file}: {answer.text}")
            for event, where, _ in file.events:
                say(f"    {moment(event.at)}  {where.program}/{where.label}: {event.text.splitlines()[0]}")
    if found.more:
        complain("more names start like this; give more of it")
    if not found.files:
        advice = "`sr why CONFIG NAME` also tries the rules and the server"
        (complain if call.json else say)(f"{wanted}: no program has it on record; {advice}")
    for problem in sorted(found.problems):
        complain(problem)
    return int(bool(found.problems))


def probe(call: Call) -> int:
    """The checks are comments, so that all of the output can be saved as a config."""
    found = inspect.probe(call.words[0], call.flags)
    if call.json:
        print_json([{"checks": [check._asdict() for check in found.checks], "config": "\n".join(found.config)}])
    else:
        for check in found.checks:
            say(f"# {check.stage:<10} {'ok' if check.ok else 'FAILED':<7}{check.text}")
            if check.advice:
                say(f"# {'':<18}{check.advice}")
        for line in found.config and ["", *found.config]:
            say(line)
    return 0 if all(check.ok for check in found.checks) else 1


def ls(call: Call) -> int:
    with progress(lambda: "listing"):
        listing = inspect.ls(call.words[0], call.flags)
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
