"""What sr3 has left in its cache of a config that it ran: its queue, and work that it has not finished."""

import json
import os
from contextlib import suppress
from pathlib import Path

from sr_poll.config.urls import split_url


def queue_name(program: str, name: str, broker: str, user: str) -> str | None:
    """The one that it last read on that broker, as that user."""
    wanted = split_url(broker)
    for folder in _folders(program, name):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            for each in json.loads((folder / "subscriptions.json").read_bytes()):
                url = split_url(each["broker"].split()[0])
                if (url.user, url.host, url.path.strip("/")) == (user, wanted.host, wanted.path.strip("/")):
                    return str(each["queue"]["name"])
            return None
        for file in sorted(folder.glob("*.qname")):  # all that its early releases keep
            with suppress(OSError, ValueError):
                if (found := file.read_text().strip()).startswith(f"q_{user}"):
                    return found
    return None


def retry_lists(program: str, name: str, stage: str) -> list[Path]:
    """Those that are not empty. The stage is `work` or `post`."""
    found = []
    for folder in _folders(program, name):
        with suppress(OSError):
            found += [file for file in sorted(folder.glob(f"diskqueue_{stage}_retry*")) if file.stat().st_size]
    return found


def _folders(program: str, name: str) -> list[Path]:
    """With `statehost`, it is beneath the host's name."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sr3"
    return [root / program / name, root / os.uname().nodename.partition(".")[0] / program / name]
