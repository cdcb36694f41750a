"""sr_post's own command line: the files to announce, with a config or only with flags."""

import logging
import os
from dataclasses import replace
from operator import attrgetter

from sr_poll.cli.call import Call
from sr_poll.config import search
from sr_poll.config.credentials import Credentials
from sr_poll.config.lines import COMMAND_LINE
from sr_poll.config.load import load, load_flags
from sr_poll.config.model import Config
from sr_poll.config.programs import WATCHERS
from sr_poll.config.settings import Settings
from sr_poll.config.urls import without_password
from sr_poll.errors import ConfigError
from sr_poll.hooks.deadlines import guarding_the_process
from sr_poll.identity import hashed
from sr_poll.post import named
from sr_poll.runtime.control import Control
from sr_poll.service import logs
from sr_poll.service.worker import prepare_process
from sr_poll.system import places
from sr_poll.system.files import is_inside, locked
from sr_poll.system.pidfile import Pidfile

OF_THE_ROUTE = ("broker", "exchange", "topic_prefix", "post_format", "outlet", "dialect")
_route = attrgetter("post_exchange", "post_exchange_split", "post_topic_prefix", "post_format", "outlet")


def post(call: Call) -> int:
    Credentials().check()
    config = _config(call)
    logs.set_up(config.settings)
    for notice in config.notices:
        logging.getLogger(__name__).warning("%s", notice)
    prepare_process(config)
    read = named.read_ahead(config)
    places.make_private_dir(config.state_dir)
    with locked(config.state_dir / "turn"), guarding_the_process(config, 1):
        Pidfile(config.state_dir).write_notes({"config": config.path} if os.path.isfile(config.path) else {})
        return 0 if named.run(config, Control(once=True), read=read) else 1


def _config(call: Call) -> Config:
    flags = [(name, value) for name, value in call.flags if name != "directory"]
    files = [*(value for name, value in call.flags if name == "directory"), *call.words]
    if name := call.options.get("config"):
        # Those of the C twin serve both for watching and for this.
        twins = [] if search.configs_at(call.program, name) else search.configs_at(WATCHERS[0], name)
        config = load(call.program, twins[0] if twins else name, flags, writing=True)
    elif files:
        config = load_flags(call.program, flags)
    else:
        raise ConfigError(f"name the files to announce, as in `{call.command} -c CONFIG FILE...`")
    if "" in files:
        raise ConfigError("the name of a file is empty")
    if files:
        paths = dict.fromkeys(_path(file, config.settings) for file in files)
        config = replace(config, settings=replace(config.settings, watch=tuple(paths)))
    return _with_own_state(config)


def _path(file: str, settings: Settings) -> str:
    """One that is not found beneath `post_base_dir` as it stands is tried from there, as in Sarracenia v2."""
    absolute = os.path.realpath if settings.realpath_post else os.path.abspath
    path, base_dir = absolute(file), settings.post_base_dir
    if not base_dir or (is_inside(path, base_dir) and os.path.lexists(path)):
        return path
    if is_inside(beneath := absolute(f"{base_dir}/{file}"), base_dir) and os.path.lexists(beneath):
        return beneath
    if os.path.lexists(path):
        raise ConfigError(f"{path} is not beneath post_base_dir, {base_dir}, so no subscriber could fetch it")
    return path


def _with_own_state(config: Config) -> Config:
    """What one run leaves in the outbox the next one sends, so runs that announce elsewhere must not share it."""
    flagged = (name for name, origin in config.origins.items() if origin == COMMAND_LINE)
    if config.name and not any(word in name for name in flagged for word in OF_THE_ROUTE):
        return config
    routes = [(*map(without_password, each.settings.post_broker), *_route(each.settings)) for each in config.publishers]
    return replace(config, name=f"{config.name or 'files'}.{hashed(ascii(routes).encode())[:8]}")
