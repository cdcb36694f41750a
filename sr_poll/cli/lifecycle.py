"""foreground, start, stop, restart, reload and once."""

import logging
import os

from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.cli.progress import progress
from sr_poll.config import search
from sr_poll.errors import Error
from sr_poll.operations.status import known_names
from sr_poll.runtime.control import Control
from sr_poll.service import daemon, logs, worker
from sr_poll.system import places
from sr_poll.system.pidfile import AlreadyRunning, Pidfile


def foreground(call: Call) -> int:
    from sr_poll.service.supervisor import Supervisor

    plan = _plan(call, call.words[0])
    _clear_queue_if_asked(plan)
    Supervisor(lambda: daemon.load_plan(call.program, plan.config.path, call.flags), foreground=True).run()
    return 0


def once(call: Call) -> int:
    plan = _plan(call, call.words[0])
    config, control = plan.config, Control(once=True)
    pidfile = Pidfile(config.state_dir)
    pidfile.claim()
    pidfile.write_notes({"feeds": [feed.feed for feed in config.feeds], "config": config.path})
    logs.set_up(config.settings)
    for notice in config.notices:
        logging.getLogger(__name__).warning("%s", notice)
    _clear_queue_if_asked(plan)
    with progress(lambda: control.progress()):
        return 0 if worker.run(plan, control) and not control.stopping.is_set() else 1


def start(call: Call) -> int:
    return call.for_each(_start)


def stop(call: Call) -> int:
    return call.for_each(_stop, known_names(call.program))


def restart(call: Call) -> int:
    def restart_one(call: Call, name: str) -> None:
        _plan(call, name)  # a broken config must not cost the running service
        _stop(call, name)
        _start(call, name)

    return call.for_each(restart_one)


def reload(call: Call) -> int:
    def reload_one(call: Call, name: str) -> None:
        if daemon.reload(_pidfile(call, name)):
            say(f"{search.config_name(name)}: reloaded")
        elif call.words:
            raise Error(f"{name} is not running as a service")

    return call.for_each(reload_one, known_names(call.program))


def _start(call: Call, name: str) -> None:
    plan = _plan(call, name)
    config, pidfile = plan.config, Pidfile(plan.config.state_dir)
    try:
        _clear_queue_if_asked(plan)
        daemon.start(call.program, config.path, call.flags)
        say(f"{config.name}: started as pid {pidfile.pid()}; the log is {pidfile.notes().get('log')}")
    except AlreadyRunning as error:
        other = pidfile.notes().get("config", config.path)
        if other != config.path and not os.path.exists(other):
            raise Error(f"{error}, from {other}, which is gone; `restart` runs it from {config.path}") from None
        say(str(error))


def _stop(call: Call, name: str) -> None:
    was_running = daemon.stop(_pidfile(call, name))
    say(f"{search.config_name(name)}: {'stopped' if was_running else 'was not running'}")


def _pidfile(call: Call, name: str) -> Pidfile:
    return Pidfile(places.state_dir(call.program, call.known_name(name)))


def _plan(call: Call, name: str) -> worker.Plan:
    from sr_poll.config.credentials import Credentials

    Credentials().check()
    return daemon.load_plan(call.program, name, call.flags)


def _clear_queue_if_asked(plan: worker.Plan) -> None:
    """Here, and not in the worker: one that replaces a dead one must find the queue as it was."""
    if plan.config.settings.reset and Pidfile(plan.config.state_dir).pid() in (None, os.getpid()):
        from sr_poll.cli.resources import reset_queue

        reset_queue(plan.config)
