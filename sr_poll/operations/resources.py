"""A config's exchanges and queues: making them, deleting them, and no longer watching them."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from sr_poll.broker import connect
from sr_poll.broker.base import Broker, Queue
from sr_poll.config import queues
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import Flags, bare_config
from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.queues import KnownQueue, Use
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import BrokerError, ConfigError, Error, StateError
from sr_poll.operations.control import while_stopped
from sr_poll.poll.failover import node_queue
from sr_poll.runtime.health import from_outside
from sr_poll.runtime.post_link import post_exchanges
from sr_poll.store.database import Database
from sr_poll.store.fact_names import Fact
from sr_poll.store.facts import Facts
from sr_poll.store.waiting import Waiting
from sr_poll.subscribe import former_queues, subscription
from sr_poll.subscribe.sharing import hand_back_all
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

SHARED_EXCHANGES = ("xpublic", "xreport", "xwinnow")
PATIENCE = 5.0  # for a broker, when starting waits on it


class Effect(Enum):
    QUEUE_DELETED = auto()
    QUEUE_IN_USE = auto()
    QUEUE_READ_BY_OTHERS = auto()
    QUEUE_FORGOTTEN = auto()
    EXCHANGE_DELETED = auto()
    EXCHANGE_SPARED = auto()
    STATE_REMOVED = auto()
    TROUBLE_ENDED = auto()


class ResourceChange(NamedTuple):
    effect: Effect
    subject: str


def declare_exchanges(config: Config) -> list[str]:
    """Those that it announces to."""
    if not _announces(config):
        return []
    with _connected(config, config.settings.post_broker) as broker:
        for exchange in (exchanges := post_exchanges(config.settings)):
            broker.declare_exchange(exchange)
    return exchanges


def bind_queue(config: Config, force: bool = False) -> Queue:
    with _connected(config, config.settings.broker) as broker:
        subscription.establish(config, broker, partial(_note_loss, config), force)
    return subscription.queue_of(config)


def prepare(configs: Sequence[Config]) -> None:
    """All exchanges, and then all queues. What fails is left to the programs, which try again and report it."""
    hasty = [
        replace(each, settings=replace(each.settings, timeout=min(each.settings.timeout, PATIENCE))) for each in configs
    ]
    steps: list[tuple[Callable[[Config], object], Config, tuple[str, ...]]]
    steps = [(declare_exchanges, each, each.settings.post_broker) for one in hasty for each in one.publishers]
    readers = (each for one in hasty if one.traits.consumes for each in one.subscriptions)
    steps += [(bind_queue, each, each.settings.broker) for each in readers]
    slow = set()
    for step, config, brokers in steps:
        if brokers not in slow:
            began = time.monotonic()
            try:
                step(config)
            except Error:
                if time.monotonic() - began >= config.settings.timeout:
                    slow.add(brokers)


def reset_queue(config: Config) -> ResourceChange:
    with _connected(config, config.settings.broker) as broker:
        return _delete_queue(config.program, config.name, broker, queues.current(config), force=True)


def hand_back(config: Config) -> int:
    """Put what it has taken from its queue, and not delivered, back there. Returns how many messages."""
    first = next(iter(config.subscriptions))
    with (
        while_stopped(config.state_dir),
        Database(config.state_file) as database,
        _connected(first, first.settings.broker) as broker,
    ):
        return sum(hand_back_all(first, broker, database))


def cleanup(
    program: str,
    name: str,
    config: Config | None,
    flags: Flags = (),
    force: bool = False,
    state: bool = False,
    only_former: bool = False,
) -> Iterator[ResourceChange]:
    """Each thing as it is done, since a later one may fail. `config` is None if it is gone."""
    state_dir, all_gone = places.state_dir(program, name), True
    members = config.members if config and not only_former else ()
    if only_former and config and Pidfile(state_dir).pid():  # the other feeds need not stop
        yield from _delete_former_queues(program, name, config, flags, force, is_running=True)
        for member in (each for each in config.members if not queues.former(each)):
            with from_outside(member) as health:
                health.fine(former_queues.STRANDED)
        return
    with while_stopped(state_dir):
        if PROGRAMS[program].consumes:
            if state and not force and (waiting := _taken_ahead(program, name)):  # while they have a queue to go to
                advice = f"`sr_{program} hand_back {name}` returns them to the queue, and --force deletes them"
                raise Error(f"kept {state_dir}, which has {waiting:,} messages that were taken ahead; {advice}")
            for each in (each for member in members for each in member.subscriptions):
                with _connected(each, each.settings.broker) as broker:
                    yield (change := _delete_queue(program, name, broker, queues.current(each), force))
                all_gone = all_gone and (change.effect is Effect.QUEUE_DELETED or each.shares_queue)
            for change in _delete_former_queues(program, name, config, flags, force):
                all_gone = all_gone and change.effect is not Effect.QUEUE_IN_USE
                yield change
        # A flag that picks one of several queues asks for that one alone.
        picked = config and queues.is_named_by_flag(config) and queues.recall(state_dir).queues
        for member in () if picked else members:
            for each in member.publishers if _announces(member) else ():
                yield from _delete_exchanges(each, force)
        if state:
            if not all_gone or (picked and not force):
                raise Error(f"kept {state_dir}, which alone knows of a queue that is still there; --force deletes both")
            shutil.rmtree(state_dir)
            yield ResourceChange(Effect.STATE_REMOVED, str(state_dir))


def dismiss(program: str, name: str, config: Config | None) -> Iterator[ResourceChange]:
    """End the troubles about a lost or a former queue."""
    state_dir = places.state_dir(program, name)
    with queues.remembering(state_dir) as memory:  # from now on, format 1 state is known to have no queue
        left = [] if config else memory.queues
    members = config.members if config else ()
    left += [queue for each in members for queue in queues.former(each) if former_queues.is_reported(each, queue)]
    for queue in left:
        queues.forget(state_dir, queue)
        yield ResourceChange(Effect.QUEUE_FORGOTTEN, str(queue))
    for member in members:
        with from_outside(member) as health:
            for topic in sorted({subscription.LOST, former_queues.STRANDED} & {*health.topics()}):
                health.fine(topic)
                yield ResourceChange(Effect.TROUBLE_ENDED, topic)


def _taken_ahead(program: str, name: str) -> int:
    count = 0
    for path in places.state_dir(program, name).glob("*.db"):
        with suppress(StateError), Database(path, read_only=True) as database:
            count += Waiting(database).count()
    return count


def _note_loss(config: Config, text: str) -> None:
    with from_outside(config) as health:
        health.failing(subscription.LOST, text)


def _delete_former_queues(
    program: str, name: str, config: Config | None, flags: Flags, force: bool, is_running: bool = False
) -> Iterator[ResourceChange]:
    """One that `is_running` empties and deletes by itself all but those that it reports."""
    state_dir, settings = places.state_dir(program, name), (config or bare_config(flags)).settings
    if not config and queues.is_format_1(state_dir):
        _recall_format_1(program, name, settings)
    former = [
        queue
        for member in (config.members if config else ())
        for queue in queues.former(member)
        if not is_running or former_queues.is_reported(member, queue)
    ]
    for queue in former if config else queues.recall(state_dir).queues:
        try:
            with former_queues.connected(queue, settings, Credentials()) as broker:
                usage = broker.usage(queue.name)
                if is_running and usage and usage.read:
                    raise Error(f"the queue {queue.name} is still read; `sr_{program} reload {name}` first")
                if not usage or usage.read or queues.is_read_by_another(state_dir, queue):
                    queues.forget(state_dir, queue)
                    if usage:
                        yield ResourceChange(Effect.QUEUE_READ_BY_OTHERS, queue.name)
                elif queue.use is not Use.UNKNOWN or former_queues.adopt(state_dir, broker, queue):
                    yield _delete_queue(program, name, broker, queue, force)
        except BrokerError as error:
            advice = f"if that broker is gone for good, run `sr_{program} dismiss {name}`"
            raise Error(f"cannot delete the queue {queue.name}: {error}; {advice}") from error


def _recall_format_1(program: str, name: str, settings: Settings) -> None:
    if not settings.broker:
        advice = f"give --broker URL, or run `sr_{program} dismiss {name}` if the queue is gone"
        raise ConfigError(f"the state of {name} is too old to say where its queue is; {advice}")
    user = Credentials().endpoint(settings.broker[0]).user or "local"
    brokers = [without_password(url) for url in settings.broker]
    with queues.remembering(places.state_dir(program, name)) as memory:
        memory.queues.append(KnownQueue(queues.common_name(user, program, name), brokers, settings.ca_file, Use.SHARED))


def _delete_queue(program: str, name: str, broker: Broker, queue: KnownQueue, force: bool) -> ResourceChange:
    deleted = subscription.delete(program, name, broker, queue, force)
    return ResourceChange(Effect.QUEUE_DELETED if deleted else Effect.QUEUE_IN_USE, queue.name)


def _delete_exchanges(config: Config, force: bool) -> Iterator[ResourceChange]:
    exchanges = post_exchanges(config.settings)
    with _connected(config, config.settings.post_broker) as broker:
        if config.traits.polls and (config.settings.failover or config.settings.vip):
            with Database(config.state_file, read_only=True) as database:
                queue = node_queue(config, Credentials(), Facts(database).get(Fact.NODE, ""))
            broker.delete_queue(queue.name, True)  # a node that comes back is sent the whole record
            exchanges.append(queue.bindings[0].exchange)
        for name in exchanges:
            deleted = not name.startswith(SHARED_EXCHANGES) and broker.delete_exchange(name, force)
            yield ResourceChange(Effect.EXCHANGE_DELETED if deleted else Effect.EXCHANGE_SPARED, name)


def _announces(config: Config) -> bool:
    return (config.traits.finds_files or config.relays) and config.settings.outlet == "post"


@contextmanager
def _connected(config: Config, urls: tuple[str, ...]) -> Iterator[Broker]:
    """With the config's `declare env`, which may name a proxy, and for no longer."""
    before = {name: os.environ.get(name) for name in config.environment}
    os.environ.update(config.environment)
    try:
        with closing(connect(urls, config.settings, Credentials(), name=f"setup.{config.name}")) as broker:
            yield broker
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
