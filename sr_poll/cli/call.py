"""One command line, taken apart."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sr_poll.errors import ConfigError

if TYPE_CHECKING:
    from sr_poll.config.model import Config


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

        return load(self.program, name or self.words[0], self.flags)

    def members(self) -> "tuple[Config, ...]":
        """The config's feeds, or the one that `--feed` names."""
        members = self.config().members
        if "feed" not in self.options:
            return members
        if chosen := tuple(member for member in members if member.feed == self.options["feed"]):
            return chosen
        known = ", ".join(member.feed for member in members if member.feed) or "none"
        raise ConfigError(f"{self.words[0]} has no feed {self.options['feed']}; it has: {known}")
