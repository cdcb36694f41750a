"""One command line, taken apart."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sr_poll.cli.output import complain
from sr_poll.config import owner, search
from sr_poll.errors import ConfigError, Error
from sr_poll.system import places

if TYPE_CHECKING:
    from sr_poll.config.model import Config

READ_ONLY = ("plan", "why", "jobs", "now", "trust", "send")  # these leave a state to whichever config comes first


class Call(NamedTuple):
    program: str  # poll, subscribe, sarra or work
    action: str
    words: list[str]  # what is neither the action nor an option; CONFIG comes first
    flags: Sequence[tuple[str, str]]  # settings, which beat the file
    options: Mapping[str, str]  # the action's own; a switch has the value ""

    @property
    def json(self) -> bool:
        return "json" in self.options

    def config(self, name: str | None = None) -> "Config":
        from sr_poll.config.load import load

        return load(self.program, name or self.words[0], self.flags, writing=self.action not in READ_ONLY)

    def known_name(self, word: str) -> str:
        """The name that its state is under, without reading it. A misspelt name is not a stopped service."""
        name = search.config_name(word)
        state_dir = places.state_dir(self.program, name)
        if not state_dir.exists():
            search.find_config(self.program, word)
        elif word in self.words:  # else it is one of all the states, whoever's it is
            found = search.configs_at(self.program, word)
            is_a_path = str(Path(word).parent) not in (".", self.program)
            if is_a_path or (found and owner.owner(state_dir)):
                owner.refuse_another(state_dir, *found or [Path(word)])
        return name

    def for_each(self, act: "Callable[[Call, str], None]", every: Sequence[str] | None = None) -> int:
        """Act on each named config, or else on all. One that fails does not keep the others from it."""
        names = self.words or (search.config_names(self.program) if every is None else every)
        if not names and every is None:
            raise ConfigError(f"there is no config in {places.config_root() / self.program}")
        status = 0
        for name in names:
            try:
                act(self, name)
            except Error as error:
                status = max(status, report_failure(self.program, error))
        return status

    def members(self) -> "tuple[Config, ...]":
        """The config's feeds, or the one that `--feed` names."""
        members = self.config().members
        if "feed" not in self.options:
            return members
        if chosen := tuple(member for member in members if member.feed == self.options["feed"]):
            return chosen
        known = ", ".join(member.feed for member in members if member.feed) or "none"
        raise ConfigError(f"{self.words[0]} has no feed {self.options['feed']}; it has: {known}")


def report_failure(program: str, error: Error) -> int:
    """Returns the exit status."""
    complain(f"sr_{program}: {error}")
    return 2 if isinstance(error, ConfigError) else 1
