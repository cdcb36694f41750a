"""Questions that need a config or the server: is it sound, what is there, and why a file was or was not sent.

Each imports what only it needs, so that `ls` starts quickly.
"""

import os
import posixpath
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.model import Config
from sr_poll.config.rules import Matcher
from sr_poll.config.urls import split_url
from sr_poll.errors import ConfigError, RemoteError, Unsupported
from sr_poll.model import Listing
from sr_poll.operations.history import MOST, Answer, fits, on_record, path_in
from sr_poll.operations.words import moment
from sr_poll.store.database import Database, require_sqlite
from sr_poll.store.journal import Journal
from sr_poll.store.sightings import Sightings

if TYPE_CHECKING:
    from sr_poll.poll.probe import ProbeReport


def check(program: str, name: str, flags: Sequence[tuple[str, str]] = ()) -> dict[str, Any]:
    """The config as it is understood, or ConfigError. It loads the plugins, and uses no network."""
    from sr_poll.config.describe import describe
    from sr_poll.config.values import SOURCE_SCHEMES
    from sr_poll.hooks import Hooks
    from sr_poll.service.daemon import load_plan

    require_sqlite()
    whole = load_plan(program, name, flags, writing=False).config
    for config in whole.members:
        os.environ.update(config.environment)
        hooks, scheme = Hooks(config, Credentials()), config.settings.destination.partition(":")[0].lower()
        if config.traits.polls and scheme not in SOURCE_SCHEMES and not hooks.polls(scheme):
            where = config.origins.get("destination", config.path)
            raise ConfigError(f"{where}: {scheme}: needs a do_poll plugin; built in are {', '.join(SOURCE_SCHEMES)}")
    return describe(whole, time.time())


def ls(url: str, flags: Sequence[tuple[str, str]] = ()) -> Listing:
    """A remote directory, sorted by name. `flags` are settings as a config would write them."""
    from sr_poll.remote.pool import Pool

    credentials, config, read_page = Credentials(), bare_config(flags), None
    if any(line.hook != "on_line" for line in config.plugins):
        from sr_poll.hooks import Hooks

        hooks = Hooks(config, credentials)
        read_page = lambda page: hooks.read_page(page, time.time())  # noqa: E731
    with Pool(credentials) as pool:
        try:
            site = pool.site(url, config.settings)
        except Unsupported as error:
            raise ConfigError(str(error)) from None
        path = credentials.endpoint(url).path or site.home().result()
        listing = site.list(path.rstrip("/") or "/", split_url(url).query or None, read_page=read_page).result()
    return listing._replace(entries=sorted(listing.entries))


def probe(url: str, flags: Sequence[tuple[str, str]] = ()) -> "ProbeReport":
    from sr_poll.poll import probe as prober

    try:
        return prober.probe(url, bare_config(flags).settings, Credentials())
    except Unsupported as error:
        raise ConfigError(str(error)) from None


def why_among(feeds: Sequence[Config], name_or_url: str) -> Iterator[tuple[Config, Answer]]:
    """No need to ask two hundred servers if one feed has it on record."""
    from sr_poll.service.worker import prepare_process

    def has_it(config: Config) -> bool:
        with Database(config.state_file, read_only=True) as database:
            return bool(on_record(config.program, database, name_or_url))

    for config in (feeds[1:] and list(filter(has_it, feeds))) or feeds:
        prepare_process(config)
        yield from ((config, answer) for answer in why(config, name_or_url))


def why(config: Config, name_or_url: str) -> list[Answer]:
    with Database(config.state_file, read_only=True) as database:
        answers = on_record(config.program, database, name_or_url)
        troubles = Journal(database).troubles()
        if config.traits.polls:
            unseen = "".join(
                f"; a later version may be unseen: {each.text}" for each in troubles if each.topic == "pass"
            )
            answers = [_with_later_version(config, database, answer) for answer in answers]
            answers = [answer._replace(text=answer.text + unseen) for answer in answers]
    if answers:
        return answers
    if config.traits.polls:
        return _from_the_server(config, path_in(name_or_url))
    text = _by_steps(config, name_or_url) if config.traits.processes else _by_rules(config, name_or_url)
    return [Answer(name_or_url, "unknown", "; ".join([text, *(trouble.text for trouble in troubles)]))]


def _with_later_version(config: Config, database: Database, answer: Answer) -> Answer:
    directory, _, name = answer.file.rpartition("/")
    later = Sightings(database).within(directory).get(name)
    if later is None:
        return answer
    settings = config.settings
    if settings.file_age_max and later.written is not None and later.written < time.time() - settings.file_age_max:
        state = "older than file_age_max"
    elif settings.done_file:
        state = "waiting for its done_file"
    else:
        return answer
    return answer._replace(text=f"{answer.text}; the version seen at {moment(later.since)} is {state}")


def _from_the_server(config: Config, wanted: str) -> list[Answer]:
    from sr_poll.poll.detect import Verdict
    from sr_poll.poll.inspection import inspecting

    answers: list[Answer] = []

    def observe(path: str, verdict: Verdict, reason: str) -> None:
        if fits(path, wanted) and len(answers) < MOST:
            if verdict is Verdict.VETOED and reason.startswith("line_mode"):
                text = f"its permissions lack some of `chmod {config.settings.chmod:03o}` (the line_mode plugin)"
            elif verdict in (Verdict.NEW, Verdict.CHANGED):
                text = f"on the server, and the next pass will announce it: {reason}"
            elif verdict is Verdict.SETTLING:
                text = f"still settling: a pass must see it hold still for {config.settings.settle:g} s"
                text += ", or longer if it has been seen to grow"
            else:
                text = f"{verdict.value}: {reason}" if reason else verdict.value
            answers.append(Answer(path, verdict.name.lower().replace("_", " "), text))

    with inspecting(config) as inspection:
        try:
            if wanted.startswith("/"):
                reason = inspection.look_at(posixpath.normpath(wanted), observe)
                if reason:
                    return [Answer(wanted, "not listed", reason)]
                problems = []
            else:
                problems = inspection.look(observe).problems
        except RemoteError as error:
            problems = [str(error)]
    if problems and not answers:
        return [Answer(wanted, "unknown", f"not on record, and the server cannot tell: {problems[0]}")]
    return answers or [Answer(wanted, "absent", "not on the server, in any directory that a pass lists")]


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
