"""`new_files`: a pass fills the outbox, as a poller's does, and a file leaves it only by `done`."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from sr_poll.api.file import DONE, Downloads, File, Shared, borrowed, raise_any, shared_state
from sr_poll.config import patterns, queues, vocabulary
from sr_poll.config.credentials import Credentials
from sr_poll.config.lines import COMMAND_LINE, blaming
from sr_poll.config.load import load
from sr_poll.config.model import Config, Rule
from sr_poll.errors import ConfigError, Error, Missing, PluginError, RemoteError, Vetoed
from sr_poll.hooks import Hooks
from sr_poll.identity import identity_of, version_of
from sr_poll.model import Announcement, Message
from sr_poll.poll.address import FeedAddress, clean
from sr_poll.poll.clock import Clock
from sr_poll.poll.posts import Posts
from sr_poll.poll.reach import Reach
from sr_poll.poll.reader import Visit
from sr_poll.poll.scan import Lister, Scan
from sr_poll.poll.whole_listing import WholeListing
from sr_poll.remote.pool import Pool
from sr_poll.runtime import arrival
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.runtime.relay import ready_made, screened
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.history import Event, History
from sr_poll.store.journal import Journal
from sr_poll.store.outbox import AFTER_ERROR, Outbox, Pending
from sr_poll.store.record import Record
from sr_poll.subscribe.task import Task
from sr_poll.wire import Encoder, load_announcement

FEEDS_AT_ONCE = 16
PAGE = 2000
PROBLEMS_SHOWN = 3
FAILED_TURN = "failed_turn"  # the fact that names the file whose download failed last
RULE_SETTINGS = ("mirror", "strip", "flatten")
DOWNLOAD_SETTINGS = (
    "accept_size_wrong", "chmod_dir", "inflight", "kbytes_ps", "overwrite", "preserve_mode", "preserve_time",
    *RULE_SETTINGS,
)  # fmt: skip


class Found(NamedTuple):
    hooks: Hooks
    files: list[tuple[Pending, Announcement]]


def listed_files(name: str, flags: Sequence[tuple[str, str]], feed: str | None) -> Iterator[File]:
    for_downloads = _download_settings(flags)
    own = [flag for flag in flags if _setting_name(flag[0]) not in DOWNLOAD_SETTINGS]
    config = load("poll", name, own, writing=True, announcing=False)
    members = _members(config, feed)
    errors: list[Error] = []
    with borrowed(config):
        for member, found in zip(members, _make_passes(members, errors), strict=True):
            if found and found.files:
                state, downloads = shared_state(member), Downloads(_as_subscriber(member, for_downloads), found.hooks)
                with state.held(), downloads.parts.held():
                    for file, announcement in found.files:
                        download = partial(_download, state, downloads, file, announcement)
                        yield File(announcement, member.feed, download, partial(_confirm, state, file))
    raise_any(errors)


def _members(config: Config, feed: str | None) -> list[Config]:
    members = [member for member in config.members if feed in (None, member.feed)]
    if not members:
        known = ", ".join(member.feed for member in config.feeds) or "none"
        raise ConfigError(f"{config.name} has no feed {feed}; it has: {known}")
    if any(member.settings.failover or member.settings.vip for member in members):
        raise ConfigError(f"{config.name} takes turns with other hosts; to poll alone, pass failover=False, vip=None")
    return members


def _make_passes(members: Sequence[Config], errors: list[Error]) -> list[Found | None]:
    """A feed that fails, fails alone."""
    credentials, control = Credentials(), Control(once=True)

    def make_pass(member: Config) -> Found | None:
        try:
            with Context(member, control, credentials) as context:
                context.start()
                is_paused = Facts(context.database).get(Fact.PAUSED_UNTIL, 0) > time.time()
                scan = None if is_paused else _scan(context, pool)
                if not is_paused and (problems := _fill_outbox(context, pool, scan)):
                    errors.append(RemoteError(f"{member.label}: {problems}"))
                return Found(context.hooks, _waiting(context, _rejection(scan), errors))
        except Error as error:
            errors.append(error)
            return None

    with ThreadPoolExecutor(FEEDS_AT_ONCE) as threads, closing(Pool(credentials)) as pool:
        try:
            return list(threads.map(make_pass, members))
        finally:
            control.stop()  # after a KeyboardInterrupt they are still at it


def _scan(context: Context, pool: Pool) -> Scan | None:
    """None if a plugin finds its files."""
    config, database, credentials = context.config, context.database, context.credentials
    if context.hooks.polls(FeedAddress(config.settings, credentials).scheme):
        return None
    site = pool.site(config.settings.destination, config.settings)
    return Scan(config, database, site, credentials, context.hooks, Clock())


def _fill_outbox(context: Context, pool: Pool, scan: Scan | None) -> str:
    """Returns what went wrong."""
    config, database, hooks, stopping = context.config, context.database, context.hooks, context.control.stopping
    source: Lister | Posts
    if scan is None:
        listing = WholeListing(config, database, pool, context.credentials, hooks)
        source = Posts(config, database, hooks, Clock(), partial(Record(database).append, now=time.time()), listing)
    else:
        source = Lister(config, database, scan, Clock(), lambda: None)
    problems = source.make_pass(stopping.is_set).problems
    while (due := source.next_look()) is not None and not stopping.wait(due - time.monotonic()):
        problems += source.look_again().problems
    text = "; ".join(problems[:PROBLEMS_SHOWN])
    if stopping.is_set():
        return text
    if text:
        context.health.failing("pass", text)
    else:
        context.health.fine("pass")
        context.health.passed()
    return text


def _rejection(scan: Scan | None) -> Callable[[Pending], bool]:
    """Whether today's rules are against a file. Those with dates cannot tell: they took it on its own day."""
    if not scan:
        return lambda _: False

    @cache
    def find_reach() -> Reach | None:
        with suppress(RemoteError):  # the pass has said so
            return scan.walk(everything=True).find_reach()
        return None

    @cache
    def undated_visit(directory: str) -> Visit | None:
        if not (reach := find_reach()):
            return None
        visit = reach.visit_to(directory)
        rules = [rule for target, _ in visit.scopes for rule in target.directory.rules]
        return visit if rules and not any(patterns.is_dated(rule.pattern) for rule in rules) else None

    def is_rejected(file: Pending) -> bool:
        directory, _, name = file.path.rpartition("/")
        if file.removal or not (visit := undated_visit(directory)):
            return False
        choice = visit.choose(scan.reader.address.origin + file.path, name)
        return not (choice and choice.rule.accept)

    return is_rejected


def _waiting(
    context: Context, is_rejected: Callable[[Pending], bool], errors: list[Error]
) -> list[tuple[Pending, Announcement]]:
    """From after the last download that failed, so that a loop which ends at that file gets to the others."""
    outbox, found, turn = Outbox(context.database), list[tuple[Pending, Announcement]](), 0
    outbox.release_all()
    while page := outbox.ready(turn, PAGE):  # which also comes to what plugins add meanwhile
        turn = page[-1].turn
        found += _screened(context, [each for each in _still_there(context, page) if not is_rejected(each[0])], errors)
    failed = Facts(context.database).get(FAILED_TURN, 0)
    found.sort(key=lambda pair: pair[0].turn <= failed)
    return [(file, each._replace(mtime=each.mtime or file.mtime)) for file, each in found]


def _still_there(context: Context, files: Sequence[Pending]) -> Iterator[tuple[Pending, Announcement]]:
    outbox, record = Outbox(context.database), Record(context.database)
    address = FeedAddress(context.config.settings, context.credentials, context.config.rules)
    for file in files:
        directory, _, name = file.path.rpartition("/")
        if file.removal:
            outbox.drop(file, "`new_files` passes on no deletions", time.time())
        elif not file.details and any(each.gone_at for each in record.stories(directory, name)):
            outbox.hold(file.turn, AFTER_ERROR)  # which forgets it, so that it is new if it comes back
        elif file.prepared:
            yield file, load_announcement(file.prepared)
        else:
            yield file, ready_made(file) if file.details else address.announcement(file)


def _screened(
    context: Context, made: list[tuple[Pending, Announcement]], errors: list[Error]
) -> list[tuple[Pending, Announcement]]:
    if not context.hooks.has("on_post"):
        return made
    made, refused = screened(made, context.hooks, Encoder(context.config.settings, "localhost"), context.database)
    for file, refusal in refused:
        if isinstance(refusal, Vetoed):
            Outbox(context.database).drop(file, f"refused by the plugin {refusal}", time.time())
        else:
            errors.append(PluginError(f"cannot pass on {file.path}: {refusal}"))
    return made


def _download(
    state: Shared[Database], downloads: Downloads, file: Pending, announcement: Announcement, directory: str | None
) -> str:
    task = Task(Message("", "", b""), time.time(), announcement=announcement, source=identity_of(announcement))
    task.remote_path, task.version = clean(announcement.path), version_of(announcement)
    with state.held() as database:
        try:
            return downloads.download(task, directory or os.getcwd(), History(database))
        except (Error, OSError) as error:
            Facts(database).set(FAILED_TURN, file.turn)
            # No pass comes to its directory any more, so none would find it gone.
            directory, _, name = file.path.rpartition("/")
            if isinstance(error, Missing) and not Record(database).directories().get(directory):
                Record(database).mark_gone(directory, [name], time.time())
            raise


def _confirm(state: Shared[Database], file: Pending) -> None:
    """It needs no lock: a later version of the file has another turn."""
    with state.held() as database, database.transaction():
        outbox, now = Outbox(database), time.time()
        if [(each.turn, each.path) for each in outbox.ready(file.turn - 1, 1)] == [(file.turn, file.path)]:
            outbox.confirm(file.turn, file.turn, now)
            History(database).add([Event(now, "announced", file.version, file.url, file.size, file.mtime, text=DONE)])
            Journal(database).note_arrivals([arrival.announced(file, now)], now)


def _setting_name(name: str) -> str:
    setting = vocabulary.find(name)
    return setting.name if setting else name


def _download_settings(flags: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """A poll config has no place for these."""
    found = {}
    for name, text in flags:
        if (setting := vocabulary.find(name)) and setting.name in DOWNLOAD_SETTINGS:
            with blaming(COMMAND_LINE, name):
                found[setting.name] = setting.parse(text)
    return found


def _as_subscriber(config: Config, given: dict[str, Any]) -> Config:
    """All polls keep their receipts in one hidden subscriber's state, where whoever shares a directory looks."""
    # A poll's `chmod` selects files. And it has listed its local files itself, so no stranger has named them.
    base_dir = config.settings.base_dir or ("/" if config.settings.destination.startswith("file:") else None)
    of_rule = {name: value for name, value in given.items() if name in RULE_SETTINGS}
    others = {name: value for name, value in given.items() if name not in RULE_SETTINGS}
    settings = replace(config.settings, chmod=0, base_dir=base_dir, post_broker=(), **others)
    subscriber = Config("subscribe", ".api", config.path, settings, rules=(Rule(True, "", COMMAND_LINE, **of_rule),))
    with queues.remembering(subscriber.state_dir):  # that it has no queue, or `status` would warn of one
        return subscriber
