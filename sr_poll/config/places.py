"""Where configs and state live."""

import os
from pathlib import Path

PROGRAMS = ("poll", "subscribe", "sarra", "work")


def config_root() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "sarra"


def state_root() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "sr_poll"


def state_dir(program: str, name: str) -> Path:
    return state_root() / program / name


def state_file(program: str, name: str, feed: str = "") -> Path:
    return state_dir(program, name) / (f"feed-{feed}.db" if feed else "state.db")


def pins_dir() -> Path:
    """The host keys and certificates that `trust` has pinned."""
    return state_root() / "trusted"


def make_private_dir(path: Path) -> None:
    if not path.is_dir():
        make_private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
