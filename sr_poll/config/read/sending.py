"""What a sender's config must say, and where on its destination a `directory` is."""

import re
from pathlib import Path
from typing import Any

from sr_poll.config import patterns, values
from sr_poll.config.destinations import DESTINATION_SCHEMES, LOGIN_DIRECTORY, server_part
from sr_poll.config.lines import refuse
from sr_poll.config.model import Origin
from sr_poll.config.read.draft import Draft, Rank
from sr_poll.config.urls import Url, split_url
from sr_poll.system.files import is_inside


def check(draft: Draft, found: dict[str, Any], file: Origin) -> None:
    for name in ("done_file",) if draft.dialect.follows_sr3 else ("done_file", "file_age_max"):
        line = draft.current.get(name)
        if line and line.rank == Rank.SHARED and Path(line.origin.file).stem != draft.program:  # it is for the polls
            found.pop(name, None)
    has_plugin = draft.plugins.may_have("do_send")
    if not found.get("destination") and not has_plugin:
        raise refuse(file, "the server to send to is missing; write `destination URL`")
    if written := draft.first_of("destination"):
        url = split_url(written.value)
        if patterns.is_dated(written.value):
            raise refuse(written.origin, "destination: dates are not filled in here; move that part to `directory`")
        if url.scheme not in DESTINATION_SCHEMES and not has_plugin:
            advice = f"write one of {', '.join(DESTINATION_SCHEMES)}, or add a do_send plugin"
            raise refuse(written.origin, f"destination: '{url.scheme}' is not a protocol that we send by; {advice}")
        if url.scheme == "file" and url.host not in ("", "localhost"):
            raise refuse(written.origin, "destination: a local directory has no host; write file:/PATH")
        if url.scheme == "file" and not url.path.strip("/") and not draft.lines("directory"):
            raise refuse(written.origin, "destination: the directory is missing; write file:/PATH")
    if not found.get("base_dir"):
        advice = "write `base_dir DIRECTORY`. With `base_dir /`, whoever can announce can have any file of yours sent"
        raise refuse(file, f"the directory whose files may be sent is missing; {advice}")
    if (marker := found.get("done_file")) and patterns.marker_of(marker, "a") == marker:
        advice = "each file needs a marker of its own; write ${name}.done or the like"
        raise refuse(draft.current["done_file"].origin, f"done_file: {advice}")


def default_address(draft: Draft, found: dict[str, Any]) -> None:
    """Unless the config says otherwise, a file is announced by its whole path at the destination."""
    if not found.get("post_base_dir") and not (found.get("post_base_url") and draft.dialect.posts_as_written):
        found["post_base_dir"] = "/"
    if not found.get("post_base_url") and (server := server_part(found.get("destination", ""))):
        found["post_base_url"] = server if server.endswith(":") else f"{server}/"


def remote_directory(draft: Draft, written: str | None, mirror: bool) -> str:
    """Absolute, and beneath LOGIN_DIRECTORY if it starts there."""
    url = split_url(draft.value("destination")) if draft.value("destination") else Url("")
    root = values.path(url.path) if url.scheme == "file" and url.path else url.path
    root = "/" + root.strip("/") if root.strip("/") else ""
    if written is None:
        written = (draft.dialect.posts_as_written and draft.value("post_base_dir")) or (
            "/" if mirror and not root else ""
        )
    if re.match(r"\w+://", written):
        raise ValueError("this is a URL; write only the path here, and the server in `destination`")
    if url.scheme == "file" and (written.startswith("~") or not url.path):
        path = values.path(written)
    elif written.startswith("/"):
        path = written if url.scheme not in ("file", "s3") or is_inside(written, root) else root + written
    elif url.scheme in ("file", "s3"):
        path = f"{root}/{written}"
    elif written.partition("/")[0] == "~":
        path = f"/{written}"
    else:
        path = f"{root or LOGIN_DIRECTORY}/{written}"
    if is_inside(path, LOGIN_DIRECTORY) and ".." in path.split("/"):
        raise ValueError("it leaves the login directory; write the whole path")
    return re.sub("//+", "/", path).rstrip("/") or "/"
