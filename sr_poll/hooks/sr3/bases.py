"""The classes that callbacks derive from."""

import copy
import logging
import os
import stat
import time
from collections.abc import Mapping
from html.parser import HTMLParser
from types import SimpleNamespace
from typing import Any

from sr_poll.hooks.dialect import listing
from sr_poll.hooks.sr3.message import LISTED, Message, sent_keys
from sr_poll.hooks.sr3.options import Credential
from sr_poll.listing import parse_line
from sr_poll.model import SECOND, Entry
from sr_poll.wire import dump_announcement

PAGE_METHODS = ("on_html_page", "on_html_parser_init", "handle_starttag", "handle_data")
LISTING_METHODS = ("lsdir", "cd", "filedate", "poll_directory", "poll_file_post", "poll_list_post")
_KINDS = {"file": stat.S_IFREG, "dir": stat.S_IFDIR, "link": stat.S_IFLNK}


class FmdStat(SimpleNamespace):
    st_size = st_uid = st_gid = st_mode = st_atime = st_mtime = None


class FlowCB:
    stop_requested = False

    def __init__(self, options: Any, class_logger: logging.Logger | None = None) -> None:
        self.o = options
        if class_logger and options.logLevel != "none":
            class_logger.setLevel(options.logLevel.upper())

    def please_stop(self) -> None:
        self.stop_requested = True


class Scheduled(FlowCB):
    """Announces each `path` at every pass. The program keeps the schedule, so it is always time."""

    def ready_to_gather(self) -> bool:
        return not self.stop_requested

    wait_until_next = ready_to_gather

    def gather(self, messageCountMax: int) -> tuple[bool, list[Message]]:
        return True, [Message.fromFileInfo(self.o.variableExpansion(path), self.o) for path in self.o.path]

    def on_housekeeping(self) -> None:
        """For subclasses to call."""


class BearerToken(FlowCB):
    """A subclass has `get_token`."""

    def after_accept(self: Any, worklist: Any) -> None:
        for message in worklist.incoming:
            details = Credential(message["baseUrl"])
            details.bearer_token = self.get_token()
            if not details.bearer_token:
                raise PermissionError("get_token gave no token")
            self.o.credentials.add(message["baseUrl"], details)


class Poll(FlowCB):
    """A subclass replaces or extends `poll`, or changes how the built-in one reads a web page or a line."""

    entry = Entry("")  # the one whose line is in hand
    found: Mapping[str, Entry] = {}  # by the built-in reader, on the page in hand

    def __init__(self, options: Any, class_logger: logging.Logger | None = None) -> None:
        super().__init__(options, class_logger)
        self.details = options.credentials.get(options.pollUrl)[1]
        self.metrics = {"transferRxBytes": 0}

    def poll(self) -> list[Message]:
        messages = []
        for file in listing.get()():
            message, shown = Message(), sent_keys(file._replace(path=file.path.lstrip("/")))
            if (method := self.o.identity_method or "").startswith("cod,"):
                shown["identity"] = {"method": "cod", "value": method.removeprefix("cod,")}
            message.update(copy.deepcopy(shown), exchange=self.o.exchange, local_offset=0)
            message.updatePaths(self.o, *os.path.split(f"{self.o.post_baseDir or ''}/{shown['relPath']}"))
            message[LISTED] = dump_announcement(file), shown  # as text, which a callback may copy or pickle
            messages.append(message)
        return messages

    def on_html_parser_init(self) -> None:
        self.parser = HTMLParser()
        vars(self.parser).update(handle_starttag=self.handle_starttag, handle_data=self.handle_data)

    def on_html_page(self, data: str) -> dict[str, Any]:
        self.entries: dict[str, Any] = {}
        self.myfname: str | None = None
        self.tabular_format, self.table_column = False, 0
        self.on_html_parser_init()
        self.parser.feed(data)
        self.parser.close()
        return self.entries

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tabular_format |= tag == "table"
        self.table_column = 0 if tag == "tr" else self.table_column + (tag == "td")
        if link := dict(attrs).get("href"):
            self.myfname = link.strip()

    def handle_data(self, data: str) -> None:
        """Takes the last link, if the built-in reader took it."""
        from urllib.parse import unquote

        if self.myfname and (entry := self.found.get(unquote(self.myfname).rstrip("/").rpartition("/")[2])):
            self.entries[entry.name] = facts_of(entry)

    def on_line(self, line: Any) -> Any:
        if not isinstance(line, str):
            return line
        entry = self.entry if line == self.entry.line else parse_line(line, time.time(), timezone=self.o.timezone)
        return entry and facts_of(entry)


def facts_of(entry: Entry) -> FmdStat:
    mode = _KINDS[entry.kind] | (0o755 if entry.mode is None else entry.mode)
    facts = {"st_mode": mode, "st_size": entry.size, "st_mtime": entry.mtime, "st_atime": entry.mtime}
    return FmdStat(**facts, filename=entry.name, longname=entry.line or entry.name, entry=entry)


def entry_of(key: str, facts: Any) -> Entry:
    """Of what `on_line` returns, or one item of what `on_html_page` does."""
    mode, size, mtime = (getattr(facts, f"st_{name}") for name in ("mode", "size", "mtime"))
    name, known = key.rstrip("/"), getattr(facts, "entry", None)
    if isinstance(known, Entry) and (known.size, known.mtime) == (size, mtime):
        return known._replace(name=name)
    if key.endswith("/") or stat.S_ISDIR(mode or 0):
        return Entry(name, "dir")
    # A size read off a page may be a rounded one.
    return Entry(name, size=size, mtime=mtime or None, precision=SECOND if mtime else 0)
