"""why."""

from sr_poll.cli.call import Call
from sr_poll.cli.output import print_json, say
from sr_poll.config.model import Config
from sr_poll.operations import inspect as answers
from sr_poll.operations.history import on_record
from sr_poll.operations.words import moment
from sr_poll.service.worker import prepare_process
from sr_poll.store.database import Database


def why(call: Call) -> int:
    wanted, members = call.words[1], call.members()
    if len(members) > 1:  # no need to ask two hundred servers if one feed has it on record
        members = tuple(member for member in members if _has_on_record(member, wanted)) or members
    for member in members:
        prepare_process(member)
        for answer in answers.why(member, wanted):
            if call.json:
                print_json([{"feed": member.label, **answer.as_json()}])
                continue
            say(f"{member.label + ': ' if member.feed else ''}{answer.file}: {answer.text}")
            for at, text in answer.events:
                say(f"  {moment(at)}  {text.splitlines()[0]}")
    return 0


def _has_on_record(config: Config, wanted: str) -> bool:
    with Database(config.state_file, read_only=True) as database:
        return bool(on_record(config.program, database, wanted))
