"""setup, cleanup and trust."""

import os
import shutil
from contextlib import closing

from sr_poll.announcer.announcer import post_exchanges
from sr_poll.broker import connect
from sr_poll.broker.base import Broker
from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.model import Config
from sr_poll.config.urls import without_password
from sr_poll.errors import ConfigError, Error
from sr_poll.poll.failover import node_queue
from sr_poll.presence import AlreadyRunning, Presence
from sr_poll.remote.trust import pin
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.subscribe.inbox import queue_of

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
        if config.program != "poll":
            with _connected(config, config.settings.broker) as broker:
                broker.declare_queue(queue := queue_of(config))
            bindings = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in queue.bindings)
            say(f"{config.label}: the queue {queue.name} is there" + (f", bound to {bindings}" if bindings else ""))


def cleanup(call: Call) -> int:
    config, force = call.config(), "force" in call.options
    try:
        lock = Presence(config.state_dir).claim()
    except AlreadyRunning as error:
        raise Error(f"{error}; stop it first") from None
    for member in config.members:
        if member.program != "poll":
            delete_queue(member, force)
        if _announces(member):
            _delete_exchanges(member, force)
    if "state" in call.options:
        shutil.rmtree(config.state_dir)
        say(f"{config.name}: removed {config.state_dir}")
    os.close(lock)
    return 0


def delete_queue(config: Config, force: bool) -> None:
    name = config.settings.queue_name
    with _connected(config, config.settings.broker) as broker:
        deleted = broker.delete_queue(name, force)
    say(f"deleted the queue {name}" if deleted else f"spared the queue {name}, which is in use; --force deletes it")


def _delete_exchanges(config: Config, force: bool) -> None:
    exchanges = post_exchanges(config.settings)
    with _connected(config, config.settings.post_broker) as broker:
        if config.program == "poll" and (config.settings.failover or config.settings.vip):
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
    return (config.program == "poll" or config.relays) and config.settings.outlet == "post"


def _connected(config: Config, urls: tuple[str, ...]) -> "closing[Broker]":
    os.environ.update(config.environment)
    return closing(connect(urls, config.settings, Credentials(), name=f"setup.{config.name}"))
