"""The classes that callbacks derive from."""

import copy
import logging
import os
import stat
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from html.parser import HTMLParser
from types import SimpleNamespace
from typing import Any

from sr_poll.config.schedule import SCHEDULE_LISTS
from sr_poll.errors import RemoteError
from sr_poll.hooks.dialect import listing
from sr_poll.hooks.sr3.message import LISTED, Message, sent_keys
from sr_poll.hooks.sr3.options import Credential
from sr_poll.listing import parse_line
from sr_poll.model import SECOND, Announcement, Entry
from sr_poll.wire import dump_announcement

PAGE_METHODS = ("on_html_page", "on_html_parser_init", "handle_starttag", "handle_data")
LISTING_METHODS = ("lsdir", "cd", "poll_directory", "poll_file_post", "poll_list_post")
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
    """Announces each `path` at every turn. Where there is a schedule the program keeps it, so it is always time."""

    housekeeping_needed = False
    last_gather_time: datetime | int = 0

    def __init__(self, options: Any, class_logger: logging.Logger | None = None) -> None:
        super().__init__(options, class_logger)
        self.next_gather_time = datetime.now(UTC)
        for name in SCHEDULE_LISTS:
            options.add_option(name, "list", [])

    def ready_to_gather(self) -> bool:
        now = datetime.now(UTC)
        if self.stop_requested or not (self.o.is_scheduled or now >= self.next_gather_time):
            return False
        self.last_gather_time = now
        self.next_gather_time = datetime.fromtimestamp(self.o.next_turn(), UTC)
        return True

    wait_until_next = ready_to_gather

    def gather(self, messageCountMax: int) -> tuple[bool, list[Message]]:
        if not self.ready_to_gather():
            return False, []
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


class Server:
    """A poll's `dest`. Its connections are the program's, which also reports what cannot be listed."""

    def __init__(self) -> None:
        self._path, self._listed = "", dict[str, FmdStat]()

    def connect(self) -> bool:
        return True

    check_is_connected = close = connect

    def cd(self, path: str) -> None:
        self._path, self._listed = path, {}
        for file in listing.get()(path):
            entry = Entry(file.path.rpartition("/")[2], "file", file.size, mtime=file.mtime)
            facts = self._listed[entry.name] = facts_of(entry if file.operation == "file" else Entry(entry.name, "dir"))
            facts.file = file

    def getcwd(self) -> str:
        return self._path

    def ls(self) -> dict[str, FmdStat]:
        return dict(self._listed)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"dest.{name} is internal to sr3, and is not offered; see docs/callbacks.md")


class Poll(FlowCB):
    """A subclass replaces or extends `poll` or a step of it, or changes how a web page or a line is read."""

    entry = Entry("")  # the one whose line is in hand
    found: Mapping[str, Entry] = {}  # by the built-in reader, on the page in hand

    def __init__(self, options: Any, class_logger: logging.Logger | None = None) -> None:
        super().__init__(options, class_logger)
        self.details = options.credentials.get(options.pollUrl)[1]
        self.metrics, self.dest = {"transferRxBytes": 0}, Server()

    def poll(self) -> list[Message]:
        """Many directories at once, unless a subclass has a hand in each."""
        if not overrides(self, *LISTING_METHODS):
            return [_message_of(file, self.o) for file in listing.get()()]
        return [each for path in self.o.path for each in self.poll_directory(self.o.variableExpansion(path)) or ()]

    def poll_directory(self, pdir: str) -> list[Message]:
        is_listed, files, directories = self.lsdir() if self.cd(pdir) else (False, {}, {})
        if not is_listed:
            return []
        below = (f"{pdir.rstrip('/')}/{name}" for name in sorted(directories) if self.o.recursive)
        own = self.poll_list_post(pdir, files, files.keys())
        return [*own, *(each for path in below for each in self.poll_directory(path) or ())]

    def cd(self, path: str) -> bool:
        try:
            self.dest.cd(path)
        except RemoteError:
            return False
        return True

    def lsdir(self) -> tuple[bool, dict[str, Any], dict[str, Any]]:
        found = self.dest.ls()
        directories = {name: facts for name, facts in found.items() if stat.S_ISDIR(facts.st_mode or 0)}
        return True, {name: facts for name, facts in found.items() if name not in directories}, directories

    def poll_list_post(self, destDir: str, desclst: Mapping[str, Any], filelst: Iterable[str]) -> list[Message]:
        return [each for name in filelst for each in self.poll_file_post(desclst[name], destDir, name) or ()]

    def poll_file_post(self, desc: Any, destDir: str, remote_file: str) -> list[Message]:
        file = getattr(desc, "file", None)
        as_listed = file and (self.dest.getcwd(), desc.filename, file.size, file.mtime)
        if file and as_listed == (destDir, remote_file, desc.st_size, desc.st_mtime):
            return [_message_of(file, self.o)]
        facts = self.on_line(desc) if isinstance(desc, str) else desc
        return [Message.fromFileInfo(f"{destDir.rstrip('/')}/{remote_file}", self.o, facts)]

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
        facts: Any = (entry := self._entry_on(line)) and facts_of(entry)
        if facts and overrides(self, "filedate"):
            facts.st_mtime = self.filedate(line)
        return facts

    def filedate(self, line: str) -> float:
        return ((entry := self._entry_on(line)) and entry.mtime) or 0

    def _entry_on(self, line: str) -> Entry | None:
        return self.entry if line == self.entry.line else parse_line(line, time.time(), timezone=self.o.timezone)


def overrides(owner: Poll, *methods: str) -> bool:
    return any(name in vars(owner) or getattr(type(owner), name) is not getattr(Poll, name) for name in methods)


def _message_of(file: Announcement, options: Any) -> Message:
    message, shown = Message(), sent_keys(file._replace(path=file.path.lstrip("/")))
    if (method := options.identity_method or "").startswith("cod,"):
        shown["identity"] = {"method": "cod", "value": method.removeprefix("cod,")}
    message.update(copy.deepcopy(shown), exchange=options.exchange, local_offset=0)
    message.updatePaths(options, *os.path.split(f"{options.post_baseDir or ''}/{shown['relPath']}"))
    message[LISTED] = dump_announcement(file), shown  # as text, which a callback may copy or pickle
    return message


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
