"""Where configs and state live."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import quote

from sr_poll.errors import StateError
from sr_poll.system import files

STATE_FILE = "state.db"


@cache
def _absolute(home: str | Path) -> Path:
    """As at its first use, since a plugin may run in another directory while our threads go on."""
    return Path(home).absolute()


def config_root() -> Path:
    return _absolute(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "sarra"


def state_root() -> Path:
    return _absolute(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "sr_poll"


def state_dir(program: str, name: str) -> Path:
    return state_root() / program / name


def state_file(program: str, name: str, feed: str = "") -> Path:
    return state_dir(program, name) / (f"feed-{feed}.db" if feed else STATE_FILE)


def broker_outbox(state_file: Path, route: str) -> Path:
    """Of one of several `post_broker`s."""
    return state_file.parent / "outboxes" / state_file.stem / f"{route}.db"


def broker_outboxes(state_file: Path) -> list[Path]:
    return sorted(broker_outbox(state_file, "").parent.glob("*.db"))


def transfers_dir(state_file: Path) -> Path:
    return state_file.parent / "transfers" / ("" if state_file.name == STATE_FILE else state_file.stem)


def pins_dir() -> Path:
    """The host keys and certificates that `trust` has pinned."""
    return state_root() / "trusted"


def server_notes(host: str, port: int) -> Path:
    """The limits and the back-off that all processes share."""
    return state_root() / "servers" / f"{quote(host.lower(), '', errors='replace')[:200]}_{port}"


def make_private_dir(path: Path) -> None:
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


@contextmanager
def changing(state_dir: Path) -> Iterator[None]:
    """One process at a time changes the small files of a state."""
    try:
        make_private_dir(state_dir)
        with files.locked(state_dir / "changing"):
            yield
    except OSError as error:
        raise StateError(f"cannot use the state directory {state_dir}: {error}") from error
