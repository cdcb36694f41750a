"""setup, cleanup, hand_back, dismiss and trust."""

from contextlib import suppress

from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.config import owner, search
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.config.urls import without_password
from sr_poll.errors import ConfigError, Error
from sr_poll.operations import resources
from sr_poll.operations.resources import Effect, ResourceChange
from sr_poll.operations.words import count
from sr_poll.remote.trust import pin
from sr_poll.service import logs
from sr_poll.system import places

TEXTS = {
    Effect.QUEUE_DELETED: "deleted the queue {0}",
    Effect.QUEUE_IN_USE: "spared the queue {0}, which is in use; --force deletes it",
    Effect.QUEUE_READ_BY_OTHERS: "spared the queue {0}, which others read",
    Effect.QUEUE_FORGOTTEN: "{name}: no longer watching the queue {0}",
    Effect.EXCHANGE_DELETED: "deleted the exchange {0}",
    Effect.EXCHANGE_SPARED: "spared the exchange {0}, which others use",
    Effect.STATE_REMOVED: "{name}: removed {0}",
    Effect.TROUBLE_ENDED: "{name}: ended the trouble `{0}`",
}


def setup(call: Call) -> int:
    """A relay may read what another posts, in any order of their names. So their exchanges come first."""
    relays = [target for target in call.targets if PROGRAMS[target.program].relays]
    call._replace(targets=relays if relays[1:] else []).for_each(_declare_exchanges)
    return call.for_each(_setup)


def _declare_exchanges(call: Call) -> int:
    with suppress(Error):  # its own turn will tell
        for each in call.config().publishers:
            resources.declare_exchanges(each)
    return 0


def _setup(call: Call) -> int:
    for config in call.config().members:
        label = call.shown(config.label)
        for exchange in (name for each in config.publishers for name in resources.declare_exchanges(each)):
            say(f"{label}: the exchange {exchange} is there")
        for each in config.subscriptions if config.traits.consumes else ():
            logs.set_up(config.settings)
            queue = resources.bind_queue(each, "force" in call.options)
            bindings = ", ".join(f"{binding.topic} on {binding.exchange}" for binding in queue.bindings)
            say(f"{label}: the queue {queue.name} is there" + (f", bound to {bindings}" if bindings else ""))
    return 0


def cleanup(call: Call) -> int:
    name, force, state = call.known_name(), "force" in call.options, "state" in call.options
    if (only_former := "former" in call.options) and state:
        raise ConfigError("--former leaves the config's own queue, which needs the state; leave out --state")
    for change in resources.cleanup(
        call.program, name, _config_unless_gone(call), call.flags, force, state, only_former
    ):
        report(change, call.shown(name))
    return 0


def hand_back(call: Call) -> int:
    for config in call.members():
        say(f"{call.shown(config.label)}: {count(resources.hand_back(config), 'message')} handed back to the broker")
    return 0


def dismiss(call: Call) -> int:
    config, name = _config_unless_gone(call), call.known_name()
    for change in resources.dismiss(call.program, name, config):
        report(change, call.shown(name))
    return 0


def trust(call: Call) -> int:
    first = call.words[0]
    if "://" in first:
        targets = [(first, bare_config(call.flags).settings)]
    else:
        targets = [((call.words[1:] or [member.settings.destination])[0], member.settings) for member in call.members()]
    for url, settings in dict(targets).items():
        if not url:
            raise ConfigError(f"give the server's URL too: {call.command} trust {first} sftp://USER@HOST/")
        say(f"{without_password(url)}: trusting {pin(url, settings, Credentials(), call.options.get('fingerprint'))}")
    return 0


def report(change: ResourceChange, name: str = "") -> None:
    say(TEXTS[change.effect].format(change.subject, name=name))


def _config_unless_gone(call: Call) -> Config | None:
    """A state's name stands for its config, wherever that is."""
    if search.configs_at(call.program, call.words[0]):
        return call.config()
    path = owner.owner(places.state_dir(call.program, call.known_name()))
    return call.config(path) if path else None
