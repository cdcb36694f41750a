"""The file that holds the page's token."""

import codecs
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from sr_poll.config import places
from sr_poll.errors import ConfigError, StateError

TOKEN = re.compile(rb"[\w.~+/-]{16,1000}=*")
MAKE_TOKEN = "(umask 077; openssl rand -hex 24 > FILE)"


def own_token_file() -> Path:
    return places.state_root() / "web.token"


def own_token() -> str:
    """Made on first use. It is kept, so that a restart logs nobody out."""
    path = own_token_file()
    if not os.path.lexists(path):
        _make(path)
    token, facts = _read(path, "remove it, and a new one is made")
    if facts.st_mode & 0o066 or facts.st_uid != os.geteuid():
        raise ConfigError(f"other users may know the token in {path}; remove it, and a new one is made")
    return token


def given_token(path: Path) -> str:
    """Its group may read it, as a Prometheus server has to."""
    token, facts = _read(path, f"make one: {MAKE_TOKEN}")
    if facts.st_mode & 0o006:
        raise ConfigError(f"every user can read or write the token file; run: chmod 600 {path}")
    return token


def _make(path: Path) -> None:
    """The file appears private and whole, and pages that start together all get the first one."""
    try:
        places.make_private_dir(path.parent)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
            print(secrets.token_hex(24), file=draft, flush=True)
            os.fsync(draft.fileno())
            with suppress(FileExistsError):
                os.link(draft.name, path)
    except OSError as error:
        raise StateError(f"cannot make the token file {path}: {error.strerror}; give one with --token-file") from error


def _read(path: Path, advice: str) -> tuple[str, os.stat_result]:
    try:
        with path.open("rb") as file:
            token, facts = file.read(1024).removeprefix(codecs.BOM_UTF8).strip(), os.fstat(file.fileno())
    except OSError as error:
        raise ConfigError(f"cannot read the token file {path}: {error.strerror}") from error
    if not TOKEN.fullmatch(token):
        raise ConfigError(f"{path} must hold one word of 16 to 1000 letters and digits; {advice}")
    return token.decode(), facts
