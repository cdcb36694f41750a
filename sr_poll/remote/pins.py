"""The files in which `trust` records host keys and certificates, one for each server."""

import base64
import hashlib
import os
from pathlib import Path
from urllib.parse import quote

from sr_poll.errors import StateError
from sr_poll.system import places
from sr_poll.system.files import write_whole


def fingerprint(blob: bytes) -> str:
    """As `ssh-keygen -l` writes it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(blob).digest()).decode().rstrip("=")


def pin_name(kind: str, host: str, port: int) -> str:
    return f"{kind}-{quote(host.lower(), safe='')}-{port}"


def read_pin(name: str) -> str | None:
    try:
        return (places.pins_dir() / name).read_text(errors="replace").strip()
    except FileNotFoundError:
        return None


def write_pin(name: str, record: str | None) -> None:
    """None removes it."""
    directory = places.pins_dir()
    try:
        if record is None:
            (directory / name).unlink(missing_ok=True)
            return
        places.make_private_dir(directory)
        write_whole(directory / name, f"{record}\n".encode())
    except OSError as error:
        raise StateError(f"cannot write to {directory}: {error.strerror}") from error


def file_stamps(*paths: str | Path | None) -> tuple[tuple[int, int] | None, ...]:
    """Differs once any of these files has been replaced."""
    return tuple(_stamp(os.path.expanduser(path)) if path else None for path in paths)


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_mtime_ns, facts.st_size
