"""The queues that a config read before its `queue_name` or broker changed. What waits there is taken, or reported."""

import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from sr_poll.broker import connect
from sr_poll.broker.base import Broker
from sr_poll.config import queues
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.queues import KnownQueue, Use
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import BrokerError, Error
from sr_poll.subscribe import subscription

log = logging.getLogger(__name__)

STRANDED = "former queue"  # the topic of the trouble


def is_reported(config: Config, queue: KnownQueue) -> bool:
    """Rather than emptied."""
    return queue.use is Use.SHARED or queue.feed != config.feed or not queue.is_beside(queues.current(config))


def next_to_empty(config: Config, broker: Broker) -> KnownQueue | None:
    """One that is on this broker, and that nobody else counts on."""
    for queue in queues.former(config):
        if is_reported(config, queue):
            continue
        usage = broker.usage(queue.name)
        unknown = queue.use is Use.UNKNOWN
        if not usage or (unknown and usage.read) or queues.is_read_by_another(config.state_dir, queue):
            queues.forget(config.state_dir, queue)
        elif not unknown or adopt(config.state_dir, broker, queue):
            return queue
    return None


def retire(config: Config, broker: Broker, queue: KnownQueue) -> None:
    """Of an emptied queue. What has come into it since is in the new queue too, if the config still wants it."""
    if (usage := broker.usage(queue.name)) and usage.read:
        queues.forget(config.state_dir, queue)
    else:
        subscription.delete(config.program, config.name, broker, queue, force=True)
        log.warning("%s: emptied and deleted the former queue %s", config.label, queue.name)


def stranded(config: Config, credentials: Credentials) -> list[str]:
    """What to tell the operator of those that we may not empty. It waits for their brokers."""
    found, command = [], f"sr_{config.program}"
    dismiss = f"`{command} dismiss {config.name}`"
    for queue in queues.former(config):
        if not is_reported(config, queue):
            continue
        try:
            with connected(queue, config.settings, credentials) as broker:
                usage = broker.usage(queue.name)
        except Error as error:
            if queue.seen:
                found.append(
                    f"cannot tell whether messages wait in the former queue {queue}: {error}. "
                    f"If that broker is gone, have the poller `replay`, and end this with {dismiss}"
                )
            continue
        if not usage or usage.read or queues.is_read_by_another(config.state_dir, queue):
            queues.forget(config.state_dir, queue)
        elif usage.waiting and queue.feed != config.feed:
            whose = f"the feed {queue.feed}, which the config no longer has" if queue.feed else "its time without feeds"
            found.append(
                f"messages wait in the queue {queue} of {whose}. A feed with that `queue_name` would take them. "
                f"Else delete the queue with `{command} cleanup {config.name} --former --force`"
            )
        elif usage.waiting:
            words = f"{config.name} --queue_name {queue.name} --broker {queue.brokers[0]}"
            found.append(
                f"messages wait in the former queue {queue}. Stop this config, take them with "
                f"`{command} once {words} --bind_queue off`, and delete it with `{command} cleanup {words} --force`. "
                f"If another host reads it, end this with {dismiss}"
            )
    return found


def connected(queue: KnownQueue, settings: Settings, credentials: Credentials) -> "closing[Broker]":
    """A URL in the settings may hold the password, which the state does not."""
    urls: Sequence[str] = [url for url in settings.broker if without_password(url) in queue.brokers] or queue.brokers
    return closing(connect(urls, replace(settings, ca_file=queue.ca_file or settings.ca_file), credentials))


def adopt(state_dir: Path, broker: Broker, queue: KnownQueue) -> bool:
    """An unread queue of format 1 is ours unless another state has taken it. If we cannot find out, it is reported."""
    _set_use(state_dir, queue, Use.SHARED)
    with suppress(BrokerError):
        if subscription.take(broker, queue.name):
            _set_use(state_dir, queue, Use.OWN)
            return True
        queues.forget(state_dir, queue)
    return False


def _set_use(state_dir: Path, queue: KnownQueue, use: Use) -> None:
    with queues.remembering(state_dir) as memory:
        if known := memory.find(queue):
            known.use = use
