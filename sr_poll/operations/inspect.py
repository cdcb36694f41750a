"""Questions that need a config or the server: is it sound, and why a file was or was not sent."""

import os
import posixpath
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.model import Config
from sr_poll.config.rules import Matcher
from sr_poll.errors import ConfigError, RemoteError, StateError, Unsupported
from sr_poll.operations.answers import WITHHELD, Answer
from sr_poll.operations.history import FILES, Search, Story, Version, as_things_stand
from sr_poll.operations.status import Summary, summaries
from sr_poll.store.database import Database, require_sqlite
from sr_poll.store.journal import Journal
from sr_poll.store.name_query import NameQuery, is_a_glob, path_in

if TYPE_CHECKING:
    from sr_poll.poll.probe import ProbeReport

NOT_THERE = ("absent", "unknown", "not listed")


def check(program: str, name: str, flags: Sequence[tuple[str, str]] = ()) -> dict[str, Any]:
    """The config as it is understood, or ConfigError. It loads the plugins, and uses no network."""
    from sr_poll.config.describe import describe
    from sr_poll.config.values import SOURCE_SCHEMES
    from sr_poll.hooks import Hooks
    from sr_poll.send.destination import check_protocol
    from sr_poll.service.daemon import load_plan

    require_sqlite()
    whole = load_plan(program, name, flags, writing=False).config
    for config in whole.members:
        os.environ.update(config.environment)
        hooks, scheme = Hooks(config, Credentials()), config.settings.destination.partition(":")[0].lower()
        if config.traits.polls and scheme not in SOURCE_SCHEMES and not hooks.polls(scheme):
            where = config.origins.get("destination", config.path)
            raise ConfigError(f"{where}: {scheme}: needs a do_poll plugin; built in are {', '.join(SOURCE_SCHEMES)}")
        if config.traits.sends:
            check_protocol(config, hooks)
    return describe(whole, time.time())


def probe(url: str, flags: Sequence[tuple[str, str]] = ()) -> "ProbeReport":
    from sr_poll.poll import probe as prober

    try:
        return prober.probe(url, bare_config(flags).settings, Credentials())
    except Unsupported as error:
        raise ConfigError(str(error)) from None


class Explanation(NamedTuple):
    config: Config
    stories: list[Story]
    more: bool = False  # there is another page


def why_among(feeds: Sequence[Config], wanted: str, page: int = 1) -> Iterator[Explanation]:
    """No need to ask two hundred servers if one feed has it on record."""
    from sr_poll.service.worker import prepare_process

    having_it = [config for config in feeds if feeds[1:] and _on_record(config, wanted, 1, whole=True).stories]
    for config in having_it or feeds:
        prepare_process(config)
        yield why(config, wanted, page)


def why(config: Config, wanted: str, page: int = 1) -> Explanation:
    """A file of that very name comes first: on record, or else on the server. Then any that has a part of it.

    A glob is for the record first. A file that a poller has rejected or keeps back is tried by the rules of today.
    """
    found = _on_record(config, wanted, page, whole=None if is_a_glob(wanted) else True)
    unrecorded = []
    if config.traits.finds_files and page == 1 and all(map(_was_never_taken, found.stories)):
        unrecorded = _from_the_server(config, wanted)
    if all(answer.state in NOT_THERE for answer in unrecorded):
        if found.stories or (found := _on_record(config, wanted, page, whole=False)).stories or page > 1:
            return found
        unrecorded = unrecorded or [_never_seen(config, wanted)]
    summary = _summary(config)
    stops = [(summary, as_things_stand(summary, each)) for each in unrecorded]
    return Explanation(config, [Story(stop[1].file, [Version("", 1, None, None, [stop])], 1) for stop in stops])


def _was_never_taken(story: Story) -> bool:
    state = story.versions[0].state
    return state == "rejected" or (story.total == 1 and state in WITHHELD)


def _on_record(config: Config, wanted: str, page: int, whole: bool | None) -> Explanation:
    servers = {}
    if config.traits.polls:
        from sr_poll.poll.address import FeedAddress

        servers[config.label] = FeedAddress(config.settings, Credentials()).origin
    search = Search([_summary(config)], servers)
    stories = search.find(wanted, page, whole)
    for problem in search.problems:
        raise StateError(problem)
    if config.traits.scans and stories:
        with Database(config.state_file, read_only=True) as database:
            troubles = [each.text for each in Journal(database).troubles() if each.topic == "pass"]
            for latest in (story.versions[0] for story in stories if story.versions[0].number == story.total):
                feed, answer = latest.stops[-1]
                unseen = "".join(f"; a later version may be unseen: {text}" for text in troubles)
                latest.stops[-1] = feed, answer._replace(text=answer.text + unseen)
    return Explanation(config, stories, search.more)


def _never_seen(config: Config, wanted: str) -> Answer:
    with Database(config.state_file, read_only=True) as database:
        troubles = [trouble.text for trouble in Journal(database).troubles()]
    text = _by_steps(config, wanted) if config.traits.processes else _by_rules(config, wanted)
    return Answer(wanted, "unknown", "; ".join([text, *troubles]))


def _summary(config: Config) -> Summary:
    known = iter(summaries(config.program, config.name, only=config.feed))
    return next(known, Summary(config.program, config.name, config.feed, None, "", []))


def _from_the_server(config: Config, name_or_url: str) -> list[Answer]:
    from sr_poll.operations.passes import inspecting
    from sr_poll.poll.detect import Verdict

    answers: list[Answer] = []
    wanted, where = path_in(name_or_url), "on disk" if config.traits.posts else "on the server"
    queries = [NameQuery(wanted, whole) for whole in (True, False) if whole or is_a_glob(wanted)]

    def observe(path: str, verdict: Verdict, reason: str) -> None:
        if len(answers) < FILES and any(query.fits(path) for query in queries):
            if verdict is Verdict.VETOED and reason.startswith("line_mode"):
                text = f"its permissions lack some of `chmod {config.settings.chmod:03o}` (the line_mode plugin)"
            elif verdict is Verdict.NEW and config.traits.is_a_command:
                text = f"{where}, and not posted yet: {reason}"
            elif verdict in (Verdict.NEW, Verdict.CHANGED):
                text = f"{where}, and the next pass will announce it: {reason}"
            else:
                text = verdict.because(reason)
            answers.append(Answer(path, verdict.state, text))

    with inspecting(config) as inspection:
        origin = inspection.origin
        if "://" in name_or_url and not NameQuery(name_or_url, whole=True).fits(origin + wanted):
            return [Answer(name_or_url, "not listed", f"not on this feed's server, which is {origin}")]
        try:
            if wanted.startswith("/") and "*" not in wanted:
                reason = inspection.look_at(posixpath.normpath(wanted), observe)
                if reason:
                    return [Answer(wanted, "not listed", reason)]
                problems = []
            else:
                result = inspection.look(observe)
                problems = result.problems or list(filter(None, [result.oldest_copy()]))
        except RemoteError as error:
            problems = [str(error)]
    if problems and not answers:
        return [Answer(wanted, "unknown", f"not on record, and the server cannot tell: {problems[0]}")]
    return answers or [Answer(wanted, "absent", f"not {where}, in any directory that a pass lists")]


def _by_rules(config: Config, name_or_url: str) -> str:
    found = Matcher(config.rules, time.time()).match(name_or_url, posixpath.basename(name_or_url))
    if found and found[0].accept:
        bindings = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in config.bindings)
        return f"no announcement of it has been handled; {found[0]} would take it, if it came by {bindings}"
    hint = "" if ":" in name_or_url else "; give its whole URL to try the rules that look at directories"
    return (f"rejected: {found[0]}" if found else "matched by no rule") + hint


def _by_steps(config: Config, path: str) -> str:
    from sr_poll.work.stage import Stage

    steps = [step.name for step in Stage(config).steps_for(path)]
    if not steps:
        return "no step's `files` match its name"
    watched = f" in {', '.join(config.settings.watch)}" if config.settings.watch else ""
    return f"not seen yet{watched}, or still being written; it would start with {', '.join(steps)}"
