"""setup, cleanup, dismiss and trust."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from sr_poll.broker import connect
from sr_poll.broker.base import Broker
from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.config import owner, queues, search
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.queues import KnownQueue, Use
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import BrokerError, ConfigError, Error
from sr_poll.poll.failover import node_queue
from sr_poll.remote.trust import pin
from sr_poll.runtime.announcer import post_exchanges
from sr_poll.runtime.health import Health
from sr_poll.service import logs
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.subscribe import former_queues, subscription
from sr_poll.system import places
from sr_poll.system.pidfile import AlreadyRunning, Pidfile

SHARED_EXCHANGES = ("xpublic", "xreport", "xwinnow")


def setup(call: Call) -> int:
    return call.for_each(_setup)


def _setup(call: Call, name: str) -> None:
    for config in call.config(name).members:
        if _announces(config):
            with _connected(config, config.settings.post_broker) as broker:
                for exchange in post_exchanges(config.settings):
                    broker.declare_exchange(exchange)
                    say(f"{config.label}: the exchange {exchange} is there")
        if not config.traits.polls:
            logs.set_up(config.settings)
            with _connected(config, config.settings.broker) as broker:
                subscription.establish(config, broker, partial(_note_loss, config), "force" in call.options)
            queue = subscription.queue_of(config)
            bindings = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in queue.bindings)
            say(f"{config.label}: the queue {queue.name} is there" + (f", bound to {bindings}" if bindings else ""))


def _note_loss(config: Config, text: str) -> None:
    with _health(config) as health:
        health.failing(subscription.LOST, text)


def cleanup(call: Call) -> int:
    name, force = call.known_name(call.words[0]), "force" in call.options
    config, state_dir = _config_unless_gone(call), places.state_dir(call.program, name)
    try:
        lock = Pidfile(state_dir).claim()
    except AlreadyRunning as error:
        raise Error(f"{error}; stop it first") from None
    settled = _delete_queues(call, name, config) if PROGRAMS[call.program].consumes else True
    # A flag that picks one of several queues asks for that one alone.
    picked = config and queues.is_named_by_flag(config) and queues.recall(state_dir).queues
    for member in config.members if config and not picked else ():
        if _announces(member):
            _delete_exchanges(member, force)
    if "state" in call.options:
        if not settled or (picked and not force):
            raise Error(f"kept {state_dir}, which alone knows of a queue that is still there; --force deletes both")
        shutil.rmtree(state_dir)
        say(f"{name}: removed {state_dir}")
    os.close(lock)
    return 0


def reset_queue(config: Config) -> None:
    with _connected(config, config.settings.broker) as broker:
        _delete_queue(config.program, config.name, broker, queues.current(config), force=True)


def dismiss(call: Call) -> int:
    config = _config_unless_gone(call)
    state_dir = places.state_dir(call.program, call.known_name(call.words[0]))
    with queues.remembering(state_dir) as memory:  # from now on, format 1 state is known to have no queue
        left = queues.former(config) if config else memory.queues
    for queue in left:
        if not config or former_queues.is_reported(config, queue):
            queues.forget(state_dir, queue)
            say(f"{state_dir.name}: no longer watching the queue {queue}")
    if config:
        with _health(config) as health:
            for topic in sorted({subscription.LOST, former_queues.STRANDED} & {*health.topics()}):
                health.fine(topic)
                say(f"{config.name}: ended the trouble `{topic}`")
    return 0


def _config_unless_gone(call: Call) -> Config | None:
    """A state's name stands for its config, wherever that is."""
    word = call.words[0]
    if search.configs_at(call.program, word):
        return call.config()
    path = owner.owner(places.state_dir(call.program, call.known_name(word)))
    return call.config(str(path)) if path else None


def _delete_queues(call: Call, name: str, config: Config | None) -> bool:
    """False if one is left that would fill unseen without the state."""
    state_dir, force, settled = places.state_dir(call.program, name), "force" in call.options, True
    settings = config.settings if config else bare_config(call.flags).settings
    if config:
        with _connected(config, settings.broker) as broker:
            now = queues.current(config)
            settled = _delete_queue(call.program, name, broker, now, force) or config.shares_queue
    elif queues.is_format_1(state_dir):
        _recall_format_1(call.program, name, settings)
    for queue in queues.former(config) if config else queues.recall(state_dir).queues:
        try:
            with former_queues.connected(queue, settings, Credentials()) as broker:
                usage = broker.usage(queue.name)
                if not usage or usage.read or queues.is_read_by_another(state_dir, queue):
                    queues.forget(state_dir, queue)
                    if usage:
                        say(f"spared the queue {queue.name}, which others read")
                elif queue.use is not Use.UNKNOWN or former_queues.adopt(state_dir, broker, queue):
                    settled = _delete_queue(call.program, name, broker, queue, force) and settled
        except BrokerError as error:
            advice = f"if that broker is gone for good, run `sr_{call.program} dismiss {name}`"
            raise Error(f"cannot delete the queue {queue.name}: {error}; {advice}") from error
    return settled


def _recall_format_1(program: str, name: str, settings: Settings) -> None:
    if not settings.broker:
        advice = f"give --broker URL, or run `sr_{program} dismiss {name}` if the queue is gone"
        raise ConfigError(f"the state of {name} is too old to say where its queue is; {advice}")
    user = Credentials().endpoint(settings.broker[0]).user or "local"
    brokers = [without_password(url) for url in settings.broker]
    with queues.remembering(places.state_dir(program, name)) as memory:
        memory.queues.append(KnownQueue(queues.common_name(user, program, name), brokers, settings.ca_file, Use.SHARED))


def _delete_queue(program: str, name: str, broker: Broker, queue: KnownQueue, force: bool) -> bool:
    if deleted := subscription.delete(program, name, broker, queue, force):
        say(f"deleted the queue {queue.name}")
    else:
        say(f"spared the queue {queue.name}, which is in use; --force deletes it")
    return deleted


def _delete_exchanges(config: Config, force: bool) -> None:
    exchanges = post_exchanges(config.settings)
    with _connected(config, config.settings.post_broker) as broker:
        if config.traits.polls and (config.settings.failover or config.settings.vip):
            with Database(config.state_file, read_only=True) as database:
                queue = node_queue(config, Credentials(), Facts(database).get("node", ""))
            broker.delete_queue(queue.name, True)  # a node that comes back is sent the whole record
            exchanges.append(queue.bindings[0].exchange)
        for name in exchanges:
            if not name.startswith(SHARED_EXCHANGES) and broker.delete_exchange(name, force):
                say(f"deleted the exchange {name}")
            else:
                say(f"spared the exchange {name}, which others use")


def trust(call: Call) -> int:
    first = call.words[0]
    if "://" in first:
        targets = [(first, bare_config(call.flags).settings)]
    else:
        targets = [((call.words[1:] or [member.settings.destination])[0], member.settings) for member in call.members()]
    for url, settings in dict(targets).items():
        if not url:
            raise ConfigError(f"give the server's URL too: sr_{call.program} trust {first} sftp://USER@HOST/")
        say(f"{without_password(url)}: trusting {pin(url, settings, Credentials(), call.options.get('fingerprint'))}")
    return 0


def _announces(config: Config) -> bool:
    return (config.traits.polls or config.relays) and config.settings.outlet == "post"


def _connected(config: Config, urls: tuple[str, ...]) -> "closing[Broker]":
    os.environ.update(config.environment)
    return closing(connect(urls, config.settings, Credentials(), name=f"setup.{config.name}"))


@contextmanager
def _health(config: Config) -> Iterator[Health]:
    with Database(config.state_file) as database, closing(Health(config, database, Credentials())) as health:
        yield health
