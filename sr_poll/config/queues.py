"""The name of a subscriber's default queue, and what its state remembers of the queues that it has used."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from sr_poll.config import owner, sr3_state, values
from sr_poll.config.lines import COMMAND_LINE, blaming, refuse
from sr_poll.config.model import Binding, Config, Origin
from sr_poll.config.settings import CAPTURED_BY_SUBTOPICS
from sr_poll.config.urls import without_password
from sr_poll.errors import StateError
from sr_poll.model import DAY
from sr_poll.system import places
from sr_poll.system.files import write_whole

FILE = "queues.json"
PUBLIC_USERS = ("anonymous", "everyone")
NOT_CHOSEN_YET = "RANDOM"


class Use(StrEnum):
    OWN = "own"  # once it is no longer the config's queue, it may be emptied and deleted
    SHARED = "shared"  # others may count on what it holds
    UNKNOWN = "unknown"  # format 1's `setup` may have made it for this config, and left no state


@dataclass
class KnownQueue:
    name: str
    brokers: list[str]  # without passwords
    ca_file: str | None
    use: Use
    bindings: list[Binding] = field(default_factory=list)  # those that we made
    seen: bool = False  # we have had it, so if it is missing, messages went with it
    expires: bool = False
    feed: str = ""  # each has a queue of its own

    @property
    def scheme(self) -> str:
        """Whether or not it has TLS."""
        return self.brokers[0].partition(":")[0].removesuffix("s")

    def is_same(self, other: "KnownQueue") -> bool:
        return self.name == other.name and self.is_beside(other)

    def is_beside(self, other: "KnownQueue") -> bool:
        return not set(self.brokers).isdisjoint(other.brokers)

    def __str__(self) -> str:
        return f"{self.name} at {self.brokers[0]}"


@dataclass
class Memory:
    defaults: dict[str, str] = field(default_factory=dict)  # the default queue, by broker user; sr3's, by broker URL
    queues: list[KnownQueue] = field(default_factory=list)

    def find(self, queue: KnownQueue) -> KnownQueue | None:
        return next(filter(queue.is_same, self.queues), None)


def recall(state_dir: Path) -> Memory:
    try:
        stored = json.loads((state_dir / FILE).read_text())
        queues = [KnownQueue(**each) for each in stored["queues"]]
        for queue in queues:
            queue.use, queue.bindings = Use(queue.use), [Binding(*each) for each in queue.bindings]
        return Memory(dict(stored["defaults"]), queues)
    except (FileNotFoundError, NotADirectoryError):
        return Memory()
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StateError(f"cannot read {state_dir / FILE} ({error}). Restore it from a backup") from error


@contextmanager
def remembering(state_dir: Path) -> Iterator[Memory]:
    """What the block changes is on disk when it ends. Without a change nothing is written, as a disk may be full."""
    with places.changing(state_dir):
        memory = recall(state_dir)
        before = asdict(memory)
        yield memory
        if asdict(memory) != before or not (state_dir / FILE).exists():
            write_whole(state_dir / FILE, json.dumps(asdict(memory), indent=1).encode())


def forget(state_dir: Path, queue: KnownQueue) -> None:
    with remembering(state_dir) as memory:
        memory.queues = [each for each in memory.queues if not each.is_same(queue)]


def is_format_1(state_dir: Path) -> bool:
    """Later formats write our file before the state file, whether that has been migrated since or not."""
    return os.path.exists(state_dir / places.STATE_FILE) and not os.path.exists(state_dir / FILE)


def is_read_by_another(state_dir: Path, queue: KnownQueue) -> bool:
    """By another config of this host: one that was renamed takes a written `queue_name` along."""
    for other in (file.parent for file in places.state_root().glob(f"*/*/{FILE}")):
        with suppress(StateError):
            known = recall(other).find(queue)
            if other != state_dir and known and known.seen and not owner.is_abandoned(other):
                return True
    return False


def current(config: Config) -> KnownQueue:
    settings = config.settings
    brokers = [without_password(url) for url in settings.broker]
    # On MQTT, what we empty, unbind or delete is only this host's sessions.
    use = Use.SHARED if config.shares_queue and not is_mqtt(config) else Use.OWN
    return KnownQueue(
        settings.queue_name, brokers, settings.ca_file, use, expires=bool(settings.expire), feed=config.feed
    )


def former(config: Config) -> list[KnownQueue]:
    """A queue that a flag names is one run's, and does not make a former one of the config's own.

    The first feed answers for the feeds that the config no longer has.
    """
    known, feeds = [] if is_named_by_flag(config) else recall(config.state_dir).queues, config.all_feeds
    own = (queue for queue in known if config.feed == (queue.feed if queue.feed in feeds else feeds[0]))
    return [queue for queue in own if not is_current(config, queue)]


def is_current(config: Config, queue: KnownQueue) -> bool:
    return any(queue.is_same(current(each)) for each in config.subscriptions)


def is_named_by_flag(config: Config) -> bool:
    return COMMAND_LINE in (config.origins.get("queue_name"), config.origins.get("queue_suffix"))


def is_bound_by_flag(config: Config) -> bool:
    return any(config.origins.get(name) == COMMAND_LINE for name in ("subtopic", *CAPTURED_BY_SUBTOPICS))


def common_name(user: str, program: str, name: str) -> str:
    """What every name starts with, as Sarracenia's permissions ask. It was the whole name in format 1."""
    return f"q_{user}.sr_{program}.{name}"


def with_queue(config: Config, writing: bool) -> Config:
    """Fill in the default queue. Unless `writing`, a name that is yet to be chosen at random is only shown."""
    if not writing:
        return _for_each_feed(config, recall(config.state_dir), NOT_CHOSEN_YET)
    with remembering(config.state_dir) as memory:
        return _for_each_feed(config, memory, os.urandom(8).hex())


def _for_each_feed(config: Config, memory: Memory, random: str) -> Config:
    names = tuple(member.feed for member in config.members)
    members = [_with_queues(replace(member, all_feeds=names), memory, random) for member in config.members]
    taken = Memory()
    for each in (each for member in members for each in member.subscriptions):
        queue = current(each)
        if (other := taken.find(queue)) and other.feed != each.feed:
            text = f"the feed {other.feed} reads {queue.name} too, so each would get only a part; name another"
            raise refuse(each.origins.get("queue_name", Origin(config.path)), f"queue_name: {text}")
        taken.queues.append(queue)
        if known := memory.find(queue):
            known.feed = each.feed
    return replace(config, feeds=tuple(members)) if config.feeds else members[0]


def _with_queues(config: Config, memory: Memory, random: str) -> Config:
    named = [_with_queue(each, memory, random) for each in config.subscriptions]
    subscriptions = []
    for each, own in zip(config.all_subscriptions, named, strict=False):
        settings = {name: getattr(own.settings, name) for name in each.settings}
        subscriptions.append(replace(each, settings=settings, shares_queue=own.shares_queue))
    return replace(named[0], all_subscriptions=tuple(subscriptions))


def _with_queue(config: Config, memory: Memory, random: str) -> Config:
    user, settings = config.broker_user, config.settings
    common, public = common_name(user, config.program, config.name), user in PUBLIC_USERS
    if not (config.feed or os.path.exists(config.state_dir / FILE)):
        _inherit(config, memory, common_name(user, config.program, owner.name_at_last_run(config.state_dir)))
    if settings.queue_name:
        return replace(config, shares_queue=True)
    broker = without_password(settings.broker[0])
    is_new = not (os.path.exists(config.state_dir / FILE) or is_format_1(config.state_dir))
    takes_over = is_new and config.dialect.follows_sr3 and not (is_mqtt(config) or config.feed)
    if takes_over and (theirs := sr3_state.queue_name(config.component, config.name, broker, user)):
        memory.defaults[broker] = theirs
    key = broker if broker in memory.defaults else user
    if key not in memory.defaults:
        with blaming(Origin(config.path), "queue_name"):
            memory.defaults[user] = values.broker_name(f"{common}.{random if public else _place(config.state_dir)}")
    expire = DAY if public and "expire" not in config.origins else settings.expire
    with blaming(Origin(config.path), "queue_name"):
        name = values.broker_name(f"{memory.defaults[key]}.{config.feed}") if config.feed else memory.defaults[key]
    settings = replace(settings, queue_name=name, expire=expire)
    return replace(config, settings=settings, shares_queue=not settings.queue_name.startswith(f"{common}."))


def _inherit(config: Config, memory: Memory, common: str) -> None:
    """Note what may wait under format 1's name. Strangers have that too if the user is public, so it is not kept."""
    had_state, public = is_format_1(config.state_dir), config.broker_user in PUBLIC_USERS
    by_default = not config.settings.queue_name or is_named_by_flag(config)
    if had_state and by_default and not public:
        memory.defaults[config.broker_user] = common
    if by_default and (is_mqtt(config) or (had_state and public)):
        use = Use.OWN
    elif public or not (had_state or by_default):
        return
    else:
        use = Use.SHARED if had_state else Use.UNKNOWN
    seen = had_state and by_default and not public
    memory.queues.append(replace(current(config), name=common, use=use, bindings=list(config.bindings), seen=seen))


def _place(state_dir: Path) -> str:
    """The same when a state is lost and made again. Hosts may have one name, so the machine's id counts too."""
    host, machine = os.uname().nodename, b""
    with suppress(OSError):
        machine = Path("/etc/machine-id").read_bytes()
    number = zlib.crc32(machine + os.fsencode(f"{host} {os.path.realpath(state_dir)}"))
    return f"{''.join(filter(str.isalnum, host.partition('.')[0]))[:30]}_{number:08x}"


def is_mqtt(config: Config) -> bool:
    return config.settings.broker[0].startswith("mqtt")
