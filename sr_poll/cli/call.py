"""One command line, taken apart."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sr_poll.cli.actions import ACTIONS, command_of
from sr_poll.cli.output import complain
from sr_poll.config import owner, search
from sr_poll.errors import ConfigError, Error
from sr_poll.system import places

if TYPE_CHECKING:
    from sr_poll.cli.targets import ConfigRef
    from sr_poll.config.model import Config


class Call(NamedTuple):
    program: str
    action: str
    words: list[str]  # what is neither the action nor an option; CONFIG comes first
    flags: Sequence[tuple[str, str]]  # settings, which beat the file
    options: Mapping[str, str]  # the action's own; a switch has the value ""
    over_all: bool  # the command is `sr`
    targets: Sequence["ConfigRef"] = ()  # every config of the command line
    named: bool = True  # CONFIG was given, and is not merely one of all

    @property
    def json(self) -> bool:
        return "json" in self.options

    @property
    def command(self) -> str:
        return command_of(None if self.over_all else self.program)

    def shown(self, text: str) -> str:
        """`text` starts with the name of a config, which `sr` shows with its program."""
        return f"{self.program}/{text}" if self.over_all else text

    def each(self) -> list["Call"]:
        """A call for each config."""
        return [
            self._replace(program=program, words=[word, *self.words], named=named, options=options)
            for program, word, named, feed in self.targets
            for options in [{**self.options, "feed": feed} if feed else self.options]
        ]

    def for_each(self, act: Callable[["Call"], int]) -> int:
        """One that fails does not keep the others from it, and none sees the `declare env` of another."""
        status, environment = 0, dict(os.environ)
        for call in self.each():
            try:
                status = max(status, act(call))
            except Error as error:
                who = f"sr: {call.words[0]}" if self.over_all else self.command
                status = max(status, report_failure(who, error))
            if os.environ != environment:
                os.environ.clear()
                os.environ.update(environment)
        return status

    def config(self, path: Path | None = None) -> "Config":
        from sr_poll.config.load import load

        action = ACTIONS[self.action]
        return load(self.program, path or self.words[0], self.flags, not action.reads_only, not action.without_broker)

    def known_name(self) -> str:
        """The name that its state is under, without reading it. A misspelt name is not a stopped service."""
        word = self.words[0]
        if not self.named:  # it is one of all the states, whoever's it is
            return os.path.basename(word)
        name = search.config_name(word)
        state_dir = places.state_dir(self.program, name)
        if not state_dir.exists():
            search.find_config(self.program, word)
        else:
            found = search.configs_at(self.program, word)
            is_a_path = str(Path(word).parent) not in (".", self.program)
            if is_a_path or (found and owner.owner(state_dir)):
                owner.refuse_another(state_dir, *found or [Path(word)])
        return name

    def members(self) -> "tuple[Config, ...]":
        """The config's feeds, or the one that `--feed` names."""
        members = self.config().members
        if "feed" not in self.options:
            return members
        if chosen := tuple(member for member in members if member.feed == self.options["feed"]):
            return chosen
        known = ", ".join(member.feed for member in members if member.feed) or "none"
        raise ConfigError(f"{self.words[0]} has no feed {self.options['feed']}; it has: {known}")


def report_failure(who: str, error: Error) -> int:
    """Returns the exit status."""
    complain(f"{who}: {error}")
    return 2 if isinstance(error, ConfigError) else 1
