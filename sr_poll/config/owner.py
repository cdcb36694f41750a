"""Whose a state directory is. It is named after a config's file name, which two configs can have in common."""

import os
from contextlib import suppress
from pathlib import Path

from sr_poll.config import search
from sr_poll.errors import ConfigError
from sr_poll.system import places
from sr_poll.system.files import write_whole
from sr_poll.system.pidfile import Pidfile

FILE = "config-path"


def owner(state_dir: Path) -> Path | None:
    """The config that last used the state, if it is still there. Its suffix may have changed."""
    recorded = _recorded(state_dir)
    if recorded is None:
        return None
    others = (recorded.with_name(state_dir.name + suffix) for suffix in search.CONFIG_SUFFIXES)
    return next(filter(os.path.isfile, (recorded, *others)), None)


def is_abandoned(state_dir: Path) -> bool:
    return not owner(state_dir) and state_dir.name not in search.config_names(state_dir.parent.name)


def is_orphaned(state_dir: Path) -> bool:
    """It is known to have had a config, which has been deleted."""
    return _recorded(state_dir) is not None and is_abandoned(state_dir)


def refuse_another(state_dir: Path, path: Path, *others: Path) -> None:
    """`others` are files that the user may have meant instead."""
    first = owner(state_dir)
    if first and not any(os.path.exists(each) and os.path.samefile(first, each) for each in (path, *others)):
        raise ConfigError(
            f"{path} would share the state {state_dir} with {first}. Give one of the two configs another name, "
            "or another XDG_STATE_HOME. If it is to take that config's place, remove that config, or write the new "
            f"path into {state_dir / FILE}"
        )
    if not first and (recorded := _recorded(state_dir)) not in (None, path) and Pidfile(state_dir).pid():
        raise ConfigError(
            f"{state_dir.name} is running from {recorded}, which is no longer there, and may be another config than "
            f"{path}. Run `sr_{state_dir.parent.name} stop {state_dir.name}`, and start it from its new place"
        )


def name_at_last_run(state_dir: Path) -> str:
    """The state may have been renamed since."""
    noted = Pidfile(state_dir).notes().get("config")
    return search.config_name(noted) if isinstance(noted, str) else state_dir.name


def record(state_dir: Path, path: Path) -> None:
    """The path is kept as given: behind a link, the file itself may be a new one at each deployment."""
    if not (state_dir / FILE).exists() or _recorded(state_dir) != path:
        with places.changing(state_dir):
            refuse_another(state_dir, path)
            write_whole(state_dir / FILE, os.fsencode(path) + b"\n")


def _recorded(state_dir: Path) -> Path | None:
    with suppress(OSError):
        return Path(os.fsdecode((state_dir / FILE).read_bytes().removesuffix(b"\n")) or os.devnull)
    noted = Pidfile(state_dir).notes().get("config")  # all that format 1 has
    return Path(noted) if isinstance(noted, str) else None
