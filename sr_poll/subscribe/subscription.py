"""Keeping a subscriber's queue as its config describes it, and noticing when the queue has been lost."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from sr_poll.broker.base import Broker, Queue
from sr_poll.config import queues
from sr_poll.config.model import Config
from sr_poll.config.queues import KnownQueue, Use
from sr_poll.errors import BrokerError
from sr_poll.store import queue_depth
from sr_poll.system import places

log = logging.getLogger(__name__)

LOST = "queue lost"  # the topic of a trouble that only the operator ends


def queue_of(config: Config) -> Queue:
    settings, bindings, own = config.settings, config.bindings, f"xs_{config.broker_user}_"
    # A flag is for one run, and the config still wants what it writes.
    if queues.is_bound_by_flag(config) and (known := queues.recall(config.state_dir).find(queues.current(config))):
        bindings = tuple(dict.fromkeys([*bindings, *known.bindings]))
    return Queue(
        settings.queue_name,
        bindings if settings.bind_queue else (),
        settings.durable,
        settings.expire,
        settings.message_ttl,
        settings.queue_type == "quorum",
        settings.declare_queue,
        # Only what the user announces itself: another's publishers are not ours to hold up.
        not config.shares_queue and all(f"{each.exchange}_".startswith(own) for each in bindings),
    )


def gone(config: Config) -> str:
    return (
        f"the queue {config.settings.queue_name} was gone from the broker (expired or deleted), so announcements may "
        f"have been lost. {_cure(config)}"
    )


def _cure(config: Config) -> str:
    return (
        "Have the poller run `sr_poll replay NAME --missing`; "
        f"then end this with `sr_{config.program} dismiss {config.name}`"
    )


def _tell_of_dropped(config: Config, broker: Broker, on_loss: Callable[[str], None]) -> None:
    """By the counts that other programs have made since the queue was last read."""
    last, name = queue_depth.load(config.state_dir, config.feed), config.settings.queue_name
    if not last or last.dropped is None:
        return
    dropped = last.dropped_by(last.messages if (waiting := broker.backlog(name)) is None else waiting)
    if dropped and queue_depth.load(config.state_dir, config.feed):  # else another instance has begun to read
        text = f"at least {dropped:,} messages went from the queue {name} while nothing read it"
        if config.settings.message_ttl:
            log.warning("%s: %s, as `message_ttl` may have asked", config.label, text)
        else:
            on_loss(f"{text}: it was purged, or they expired. {_cure(config)}")
    queue_depth.forget(config.state_dir, config.feed)


def establish(config: Config, broker: Broker, on_loss: Callable[[str], None], force: bool = False) -> None:
    """Declare, bind, and unbind what is no longer written. Call it before consuming."""
    queue, now = queue_of(config), queues.current(config)
    known = queues.recall(config.state_dir).find(now)
    created = broker.declare_queue(queue._replace(bindings=()))  # by itself, since a binding may be refused
    if (created and known and known.seen) or broker.retention.lost:
        on_loss(gone(config))
    if created:
        queue_depth.forget(config.state_dir, config.feed)
    elif known and known.seen:
        _tell_of_dropped(config, broker, on_loss)
    known = _remember(config, created)
    broker.declare_queue(queue)
    if is_common(config.program, config.name, queue.name):
        with suppress(BrokerError):  # the user may lack the right
            take(broker, queue.name)
    stale = [binding for binding in known.bindings if binding not in queue.bindings]
    if not stale or not config.settings.bind_queue:
        return
    listed = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in stale)
    if now.use is Use.SHARED and not force and (usage := broker.usage(queue.name)) and usage.read:
        advice = f"when none of them needs that, run `sr_{config.program} setup {config.name} --force`"
        log.warning("%s: others read %s, so it stays bound to %s; %s", config.label, queue.name, listed, advice)
        return
    broker.unbind(queue.name, stale)
    log.info("%s: %s is no longer bound to %s", config.label, queue.name, listed)
    with queues.remembering(config.state_dir) as memory:
        if known := memory.find(now):
            known.bindings = [binding for binding in known.bindings if binding not in stale]


def is_common(program: str, name: str, queue: str) -> bool:
    """Whether the queue has the name that format 1 gave it on every host."""
    return queue.startswith("q_") and queue.endswith(queues.common_name("", program, name).removeprefix("q_"))


def take(broker: Broker, queue: str) -> bool:
    """Tell new states that this queue of format 1 has a reader, if a stopped one. False if they were told before.

    The mark is an exchange, whose name a user may declare if it may declare the queue.
    """
    return broker.declare_exchange(f"{queue}.taken")


def delete(program: str, name: str, broker: Broker, queue: KnownQueue, force: bool) -> bool:
    """False if it was spared."""
    deleted = broker.delete_queue(queue.name, force)
    if deleted:
        queues.forget(places.state_dir(program, name), queue)
        queue_depth.forget(places.state_dir(program, name), queue.feed)
        if is_common(program, name, queue.name):
            with suppress(BrokerError):
                broker.delete_exchange(f"{queue.name}.taken", force=True)
    return deleted


def _remember(config: Config, created: bool) -> KnownQueue:
    """Before binding, so that a crash leaves no binding that we do not know of."""
    now = queues.current(config)
    with queues.remembering(config.state_dir) as memory:
        known = memory.find(now)
        if known is None:
            memory.queues.append(known := replace(now))
            for namesake in memory.queues[:-1]:
                # Most likely one broker, by another address.
                if namesake.name == now.name and not (created or queues.is_current(config, namesake)):
                    known.bindings, namesake.seen = list(namesake.bindings), False
        known.brokers, known.ca_file, known.use, known.seen = now.brokers, now.ca_file, now.use, True
        known.expires = now.expires
        known.bindings = list(dict.fromkeys([*known.bindings, *queue_of(config).bindings]))
    return known
