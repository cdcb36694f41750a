"""foreground, start, stop, restart, reload and once."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from sr_poll.cli.call import Call
from sr_poll.cli.output import progress, say
from sr_poll.cli.targets import ConfigRef
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.config.programs import PROGRAMS
from sr_poll.errors import Error
from sr_poll.runtime.control import Control
from sr_poll.service import daemon, logs, worker
from sr_poll.system import places
from sr_poll.system.marks import Marks
from sr_poll.system.pidfile import AlreadyRunning, Pidfile


def foreground(call: Call) -> int:
    from sr_poll.service.supervisor import Supervisor

    with _marking_a_refusal(call):
        plan = _plan(call)
        _clear_queue_if_asked(plan)
        Supervisor(lambda: daemon.load_plan(call.program, plan.config.path, call.flags), foreground=True).run()
    return 0


def once(call: Call) -> int:
    if not call.targets[1:]:
        return call.for_each(_once)
    # A run takes over its process: signals, lock and plugins. And a process that has had threads should not fork.
    _in_a_child(lambda: _bind_queues(call))
    return max(_in_a_child(partial(call._replace(targets=[target]).for_each, _once)) for target in _in_order(call))


def _in_order(call: Call) -> list[ConfigRef]:
    """Those that cannot be read come first, to say so."""
    from sr_poll.operations.flow import in_order_of_flow

    readable = {}
    for target, each in zip(call.targets, call.each(), strict=True):
        with suppress(Error):
            readable[target] = each.config()
    ordered = in_order_of_flow(list(readable.values()))
    return sorted(call.targets, key=lambda target: ordered.index(readable[target]) if target in readable else -1)


def _in_a_child(act: Callable[[], int | None]) -> int:
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status if status >= 0 else 1
    sys.exit(act())


def _once(call: Call) -> int:
    plan = _plan(call)
    config, control = plan.config, Control(once=True)
    pidfile = Pidfile(config.state_dir)
    pidfile.claim()
    pidfile.write_notes(plan.notes)
    Marks(config.state_dir).clear()
    logs.set_up(config.settings)
    for notice in config.notices:
        logging.getLogger(__name__).warning("%s", notice)
    _clear_queue_if_asked(plan)
    with progress(lambda: control.progress()):
        fine = worker.run(plan, control)
    return 0 if (control.completed if control.stopping.is_set() else fine) else 1


def start(call: Call) -> int:
    _bind_queues(call)
    return call.for_each(_start)


def stop(call: Call) -> int:
    name = call.known_name()
    state_dir = places.state_dir(call.program, name)
    was_running = daemon.stop(Pidfile(state_dir))
    if Pidfile(state_dir).pid() is None:
        Marks(state_dir).clear()
    say(call.shown(f"{name}: {'stopped' if was_running else 'was not running'}"))
    return 0


def restart(call: Call) -> int:
    def restart_one(call: Call) -> int:
        with _marking_a_refusal(call, restarting=True):
            _plan(call)  # a broken config must not cost the running service
        stop(call)
        return _start(call)

    _bind_queues(call)
    return call.for_each(restart_one)


def reload(call: Call) -> int:
    name = call.known_name()
    if daemon.reload(pidfile := Pidfile(places.state_dir(call.program, name))):
        _insist_on_up(name, pidfile)
        say(call.shown(f"{name}: reloaded"))
    elif call.named:
        raise Error(f"{name} is not running as a service")
    return 0


def _start(call: Call) -> int:
    with _marking_a_refusal(call):
        plan = _plan(call)
    config, pidfile = plan.config, Pidfile(plan.config.state_dir)
    try:
        with _marking_a_refusal(call):
            _clear_queue_if_asked(plan)
            daemon.start(call.program, config.path, call.flags)
        _insist_on_up(config.name, pidfile)
        say(call.shown(f"{config.name}: started as pid {pidfile.pid()}; the log is {pidfile.notes().get('log')}"))
    except AlreadyRunning as error:
        other = pidfile.notes().get("config", config.path)
        if other != config.path and not os.path.exists(other):
            raise Error(f"{error}, from {other}, which is gone; `restart` runs it from {config.path}") from None
        say(call.shown(str(error)))
    return 0


@contextmanager
def _marking_a_refusal(call: Call, restarting: bool = False) -> Iterator[None]:
    """For `status`: whoever started it may be a script, or may not have looked."""
    try:
        yield
    except AlreadyRunning:
        raise
    except Error as error:
        with suppress(Error):  # there is no such config, or the state is another's
            state_dir = places.state_dir(call.program, call._replace(named=True).known_name())
            if Pidfile(state_dir).pid() is None:
                Marks(state_dir).refuse(f"its start was refused: {error}")
            elif restarting:
                Marks(state_dir).refuse(f"a restart was refused, so it runs on with its old config: {error}")
        raise


def _insist_on_up(name: str, pidfile: Pidfile) -> None:
    notes = pidfile.notes()
    if pidfile.pid() is None or notes.get("starting"):
        why = "; ".join(text for text, _ in notes.get("troubles", ()))
        raise Error(f"{name} is not up yet: {why}" if why else f"{name} was stopped before it was up")


def _bind_queues(call: Call) -> None:
    """A queue cannot be bound before its exchange is there, so the order of starting alone could lose files."""
    programs = {target.program for target in call.targets}
    if len(programs) > 1 and any(PROGRAMS[program].consumes for program in programs):
        from sr_poll.operations.resources import prepare

        configs: list[Config] = []
        for each in call.each():
            with suppress(Error):  # starting it will tell
                configs += each.config().members
        prepare([config for config in configs if not Pidfile(config.state_dir).pid()])


def _plan(call: Call) -> worker.Plan:
    Credentials().check()
    return daemon.load_plan(call.program, call.words[0], call.flags)


def _clear_queue_if_asked(plan: worker.Plan) -> None:
    """Here, and not in the worker: one that replaces a dead one must find the queue as it was."""
    asked = [each for member in plan.config.members if member.settings.reset for each in member.subscriptions]
    if asked and Pidfile(plan.config.state_dir).pid() in (None, os.getpid()):
        from sr_poll.cli.resources import report
        from sr_poll.operations.resources import reset_queue

        for each in asked:
            report(reset_queue(each))
