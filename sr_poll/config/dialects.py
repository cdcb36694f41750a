"""The one table of dialects: whose meaning a config's words have. Nothing else tests a dialect's name."""

from pathlib import Path
from typing import NamedTuple

from sr_poll.system import places

SITE_HOME = Path("/etc/xdg")


class Dialect(NamedTuple):
    """The defaults and meanings of single settings are in the table of settings."""

    name: str
    folder: str  # beneath ~/.config
    has_callbacks: bool = False  # a DESTFNSCRIPT names one, and so may the name of a plugin that is not there

    @property
    def root(self) -> Path:
        return places.config_root().with_name(self.folder)

    @property
    def site_root(self) -> Path:
        return SITE_HOME / self.folder

    def holds(self, path: Path) -> bool:
        return path.is_relative_to(self.root) or path.is_relative_to(self.site_root)


V2 = Dialect("v2", "sarra")
SR3 = Dialect("sr3", "sr3", has_callbacks=True)
DIALECTS = {dialect.name: dialect for dialect in (V2, SR3)}


def by_place(path: Path) -> Dialect:
    return SR3 if SR3.holds(path) else V2


def own_first(dialect: Dialect) -> list[Dialect]:
    """The order in which their folders are searched for what a config of this dialect names."""
    return sorted(DIALECTS.values(), key=lambda each: each != dialect)
