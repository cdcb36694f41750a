"""The actions that give work to a stage of sr_work."""

import os
import re
from contextlib import closing

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, say
from sr_poll.errors import ConfigError
from sr_poll.lease import PATIENCE
from sr_poll.store.items import real_path
from sr_poll.watch.stamps import look
from sr_poll.work.claims import Claims
from sr_poll.work.intake import Intake
from sr_poll.work.move import NotMoved, hand_over
from sr_poll.work.stage import Stage

PARAMETER = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


def add(call: Call) -> int:
    step, *words = call.words[1:]
    file = words.pop(0) if words and not PARAMETER.fullmatch(words[0]) else None
    params = {}
    for word in words:
        if not (found := PARAMETER.fullmatch(word)):
            raise ConfigError(f"{word!r} is not KEY=VALUE; a job has at most one FILE, which comes first")
        params[found[1]] = found[2]
    with closing(Intake(call.config())) as intake:
        say(str(intake.add(step, file, params)))
    return 0


def send(call: Call) -> int:
    """A file that cannot go does not keep the others back."""
    stage = Stage(call.config())
    if not stage.settings.watch:
        raise ConfigError(f"{call.words[0]} watches no directory to send files to; `add` queues a job where a file is")
    directory, status = os.path.realpath(stage.settings.watch[0]), 0
    with closing(Claims(stage.settings.lease)) as claims:
        for path in map(real_path, call.words[1:]):
            try:
                _check_sendable(stage, path)
                say(hand_over(path, directory, os.path.basename(path), claims, patience=PATIENCE))
            except (NotMoved, OSError) as error:
                complain(f"sr_work: {error}")
                status = 1
    return status


def reset(call: Call) -> int:
    _, step, file = call.words
    with closing(Intake(call.config())) as intake:
        say(f"{step} will run again on {intake.reset(step, file)}")
    return 0


def _check_sendable(stage: Stage, path: str) -> None:
    stamp = look(path)
    if stamp is None:
        raise NotMoved(f"{path} is missing, or is not a regular file")
    if stamp.is_directory and not stage.settings.directories:
        raise NotMoved(f"{path} is a directory, and this stage does not have `directories: true`")
    if stage.ignores(path):
        raise NotMoved(f"{path} has the name of a temporary file, which no stage takes")
