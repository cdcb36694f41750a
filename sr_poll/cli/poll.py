"""plan, baseline, replay, deletions, now, pause and resume."""

import re
import time

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, progress, say
from sr_poll.config import patterns, values
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.errors import ConfigError, Error
from sr_poll.operations import control, passes
from sr_poll.operations.times import instant
from sr_poll.operations.words import moment
from sr_poll.poll.address import FeedAddress
from sr_poll.poll.detect import Verdict
from sr_poll.service import logs
from sr_poll.service.worker import prepare_process

NAMES_SHOWN = 50


def plan(call: Call) -> int:
    return max(_plan(member, call) for member in _prepared(call))


def _plan(config: Config, call: Call) -> int:
    dry = passes.DryRun(config)
    with progress(lambda: f"{dry.counts.total():,} files"):
        result, files = dry.run(), dry.files
    rows = [
        (count, "to announce" if verdict is Verdict.NEW else verdict.value, by)
        for (verdict, by), count in dry.counts.items()
    ]
    if call.json:
        listed = [{"path": path, "as": verdict.name.lower()} for path, verdict in files]
        totals = [{"files": count, "verdict": verdict, "by": by or None} for count, verdict, by in rows]
        print_json([{"feed": config.label, "announce": listed, "counts": totals, "problems": result.problems}])
    else:
        label = call.shown(config.label)
        say(f"{label}: a pass would announce {len(files)} of the files in {result.directories} directories")
        _say_some([path if verdict is Verdict.NEW else f"{path}  ({verdict.value})" for path, verdict in files])
        print_table(("FILES", "VERDICT", "BY"), rows)
    return _problems(result.problems)


def baseline(call: Call) -> int:
    before = instant(call.options["before"], "--before") if "before" in call.options else None
    status = 0
    for member, result in passes.baseline(_prepared(call), before):
        say(f"{call.shown(member.label)}: recorded {result.new} of {result.files} files without announcing them")
        status = max(status, _problems(result.problems))
    return status


def replay(call: Call) -> int:
    from sr_poll.post.selection import ORIGIN

    missing, pattern = "missing" in call.options, None
    if "since" not in call.options and not missing:
        raise ConfigError("replay needs --missing, or --since, as in --since 1d or --since 2030-01-31T06:00")
    since = instant(call.options["since"], "--since") if "since" in call.options else None
    until = instant(call.options["until"], "--until") if "until" in call.options else float("inf")
    try:
        if "match" in call.options:
            pattern = patterns.compile_pattern(call.options["match"], time.time())
    except re.error as error:
        raise ConfigError(f"--match: {error}") from None
    for member in call.members():
        origin = ORIGIN if member.traits.posts else FeedAddress(member.settings, Credentials()).origin
        count = control.replay(member, origin, since, until, pattern, missing)
        when = "" if control.pidfile(member).pid() or not count else "; they go out at the next `start` or `once`"
        say(f"{call.shown(member.label)}: {count} files queued to be announced again{when}")
    return 0


def deletions(call: Call) -> int:
    """A word about one feed must not release another's, which its operator may not have seen."""
    orders = {"confirm": control.confirm_deletions, "dismiss": control.dismiss_deletions}
    given = [orders[name] for name in orders if name in call.options]
    held = [(member, paths) for member in call.members() if (paths := control.held_deletions(member))]
    if given[1:]:
        raise ConfigError("give either --confirm or --dismiss")
    if given and held[1:]:
        raise ConfigError(f"several feeds hold deletions; add --feed with one of {', '.join(m.feed for m, _ in held)}")
    if call.json and not given:
        print_json([{"feed": member.label, "held": paths} for member, paths in held])
        return 0
    for member, paths in held:
        if given:
            say(f"{call.shown(member.label)}: {given[0](member)}")
        else:
            say(f"{call.shown(member.label)}: the deletions of {len(paths):,} files are held")
            _say_some(paths)
    if not held:
        say("no deletions are held")
    return 0


def now(call: Call) -> int:
    for member in call.members():
        if not control.pidfile(member).pid():
            raise Error(f"{member.name} is not running; `sr_{call.program} once {member.name}` makes one pass")
        control.poll_now(member)
        say(f"{call.shown(member.label)}: polling now")
    return 0


def pause(call: Call) -> int:
    try:
        seconds = values.positive_duration(call.words[1]) if call.words[1:] else None
    except ValueError as error:
        raise ConfigError(f"pause: {error}") from None
    for member in call.members():
        until = control.pause(member, seconds)
        say(f"{call.shown(member.label)}: paused until {moment(until) if seconds else '`resume`'}")
    return 0


def resume(call: Call) -> int:
    for member in call.members():
        control.resume(member)
        say(f"{call.shown(member.label)}: resumed")
    return 0


def _prepared(call: Call) -> tuple[Config, ...]:
    members = call.members()
    logs.set_up(members[0].settings)
    for member in members:
        prepare_process(member)
    return members


def _say_some(names: list[str]) -> None:
    for name in names[:NAMES_SHOWN]:
        say(f"  {name}")
    if len(names) > NAMES_SHOWN:
        say(f"  and {len(names) - NAMES_SHOWN} more; --json lists all")


def _problems(problems: list[str]) -> int:
    for problem in problems:
        complain(problem)
    return int(bool(problems))
