"""What is particular to the configs of sr_watch and sr_post: their paths, and Sarracenia's ways of saying when."""

import os
import time
from typing import Any

from sr_poll.config import patterns, values
from sr_poll.config.lines import blaming, refuse
from sr_poll.config.model import Origin
from sr_poll.config.read import selection
from sr_poll.config.read.draft import Draft, Rank, Written
from sr_poll.config.urls import split_url
from sr_poll.system.files import is_inside

POLLING_EVERY, SHORTEST_POLL = 5.0, 1.0  # seconds, with `force_polling`


def posting(draft: Draft, found: dict[str, Any], file: Origin) -> dict[str, Any]:
    found["watch"] = tuple(dict.fromkeys(_path(draft, each) for each in draft.every("directory")))
    if draft.traits.watches and not found["watch"]:
        raise refuse(file, "the directory to watch is missing; write `path DIRECTORY`")
    _base(draft, found)
    for each in draft.every("directory"):
        if not is_inside(_path(draft, each), found.get("post_base_dir") or "/"):
            advice = f"put it beneath {found['post_base_dir']}, which is what post_base_url serves"
            raise refuse(each.origin, f"no subscriber could fetch from this path; {advice}")
    with blaming(draft.current["inflight"].origin, "inflight"):
        if found["inflight"][0].isdigit():
            found["file_age_min"] = max(values.duration(found["inflight"]), found.get("file_age_min", 0))
            found["inflight"] = "none"
        found["inflight"] = values.temporary_name(found["inflight"])
    sleep = found.pop("sleep", 0)
    if found.get("force_polling"):
        found.setdefault("rescan", max(sleep, SHORTEST_POLL) if sleep > 0 else POLLING_EVERY)
    if sleep > 0 and draft.traits.is_a_command and draft.current["sleep"].rank > Rank.SHARED:
        draft.notice(draft.current["sleep"].origin, "sr_post ends when it has posted; to keep watching, use sr_watch")
    rules = selection.subscriber_rules(draft)
    return {"rules": rules, "expectations": tuple(each.value for each in draft.every("expect"))}


def _path(draft: Draft, written: Written) -> str:
    with blaming(written.origin, "path"):
        path = patterns.check(selection.with_roots(draft, written, written.value))
        if patterns.is_dated(path) and draft.traits.watches:
            raise ValueError("it cannot have a date; watch the directory above, and put the date in `accept`")
        path, base_dir = os.path.expanduser(patterns.expand(path, time.time())), draft.value("post_base_dir")
        is_from_there = base_dir and not draft.dialect.posts_as_written and not is_inside(path, base_dir)
        path = values.path(f"{base_dir}/{path}" if is_from_there else path)
        return os.path.realpath(path) if draft.value("realpath_post") else path


def _base(draft: Draft, found: dict[str, Any]) -> None:
    """A path in a URL that is one of this machine's says what the URL serves."""
    base = split_url(found.get("post_base_url") or "file:")
    names_a_directory = base.scheme == "file" or (base.scheme == "sftp" and draft.dialect.posts_as_written)
    if names_a_directory and base.path.strip("/") and not found.get("post_base_dir"):
        found["post_base_dir"] = "/" + base.path.strip("/")
    elif not found.get("post_base_url"):
        found["post_base_url"] = f"file:{found.get('post_base_dir') or ''}"
