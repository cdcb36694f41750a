"""Where a relay says that a file is."""

import time
from urllib.parse import quote, urlsplit

from sr_poll.config import patterns
from sr_poll.config.dialects import DIALECTS
from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, to_bytes
from sr_poll.subscribe.placement import message_fields
from sr_poll.system.files import is_inside


def relayed(announcement: Announcement, target: str, settings: Settings) -> Announcement:
    """Of the file at `target`. With no URL of our own for it, it is announced where it came from."""
    topic = announcement.topic if settings.topic_copy else None
    is_here = not settings.notify_only or DIALECTS[settings.dialect].posts_as_written
    if not (base_url := settings.post_base_url) or not is_here:
        return announcement._replace(topic=topic)
    if "$" in base_url:
        fields = {name: quote(to_bytes(text)) for name, text in message_fields(announcement, settings).items()}
        base_url = patterns.expand(base_url, time.time(), fields)
    return announcement._replace(
        base_url=base_url,
        path=served_path(target, base_url, settings),
        rename=announcement.rename if settings.notify_only else None,
        fetch_path=None,
        fetch_query=None,
        topic=topic,
        headers={name: value for name, value in announcement.headers.items() if name != "linked_from"},
    )


def served_path(target: str, base_url: str, settings: Settings) -> str:
    base_dir = (settings.post_base_dir or "").rstrip("/")
    if not base_dir or not is_inside(target, base_dir):
        return target
    path = target[len(base_dir) :]
    if DIALECTS[settings.dialect].posts_as_written:  # the URL may name the first directories again
        named = urlsplit(base_url).path.rstrip("/")
        return path[len(named) :] if named != base_dir and path.startswith(f"{named}/") else path
    return path
