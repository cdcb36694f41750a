"""Reading a config: the shared files, the config itself and the flags."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from sr_poll.config import dialects, flows, owner, queues, search, values, vocabulary
from sr_poll.config.credentials import Credentials
from sr_poll.config.lines import COMMAND_LINE, Group, Line, blaming, given, read_conf, refuse
from sr_poll.config.model import Config, Origin, component_of
from sr_poll.config.programs import POLLERS, PROCESSORS, PROGRAMS
from sr_poll.config.read.draft import Draft, Rank
from sr_poll.config.read.resolve import resolve, written_settings
from sr_poll.config.settings import Settings
from sr_poll.errors import ConfigError
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

if TYPE_CHECKING:
    from sr_poll.config.read.yaml import Document

Flags = Iterable[tuple[str, str]]


def load(
    program: str, name_or_path: str | Path, flags: Flags = (), writing: bool = False, announcing: bool = True
) -> Config:
    """It is refused if its state is another config's. Say `writing` before a change to that state: it is then ours.

    Where nothing is to be announced, a poll may lack a broker.
    """
    path = search.find_config(program, str(name_or_path))
    config = _read(program, path, flags, announcing)
    owner.refuse_another(config.state_dir, path)
    if writing:
        owner.record(config.state_dir, path)
    return queues.with_queue(config, writing) if PROGRAMS[program].consumes else config


def as_last_run(program: str, name: str) -> Config | None:
    """Of a program that may run again. None if its config is gone, or has never been in a state to run."""
    ran_from = Pidfile(places.state_dir(program, name)).notes().get("config") or ""
    has_run = bool(ran_from) and Path(ran_from).exists()
    try:
        return load(program, ran_from if has_run else name)
    except ConfigError:
        if has_run:
            raise
        return None


def names_in_use(program: str) -> set[str]:
    """Those with a config or a state."""
    return {*search.config_names(program), *(state.name for state in (places.state_root() / program).glob("*"))}


def _read(program: str, path: Path, flags: Flags, announcing: bool) -> Config:
    if path.suffix.lower() not in search.YAML_SUFFIXES:
        lines = list(read_conf(path))
        defaults, lines = flows.adapted(path, lines) if flows.is_flow(path) else ([], lines)
        return resolve(_Start(program, path, lines, flags, announcing).draft(lines, defaults=defaults), str(path))
    from sr_poll.config.read.yaml import read_yaml

    document = read_yaml(path)
    start = _Start(program, path, document.lines, flags, announcing)
    if document.steps and not PROGRAMS[program].processes:
        raise refuse(document.steps[0].origin, f"sr_{program} has no steps; run this config with sr_{PROCESSORS[0]}")
    if document.feeds and not PROGRAMS[program].has_feeds:
        raise refuse(document.feeds[0].name.origin, f"sr_{program} has no feeds; run this config with sr_{POLLERS[0]}")
    if document.feeds:
        return _with_feeds(start, document, str(path))
    return resolve(start.draft(document.lines), str(path), document.steps)


def load_flags(program: str, flags: Flags) -> Config:
    """From default.conf and the flags alone. It has no name."""
    return resolve(_Start(program, None, (), flags).draft(()), COMMAND_LINE.file)


def bare_config(flags: Flags = ()) -> Config:
    """A poll's settings and plugins from default.conf and the flags, for the commands that take no config."""
    draft = _Start(POLLERS[0], None, (), flags).draft(())
    plugins = draft.plugins.finish(check_options=True)
    settings = Settings(**written_settings(draft))
    return Config(draft.program, "", "", settings, plugins=plugins, plugin_options=draft.plugins.options)


class _Start:
    """What every draft of one config starts from."""

    def __init__(
        self, program: str, path: Path | None, lines: Iterable[Line | Group], flags: Flags, announcing: bool = True
    ) -> None:
        self._program, self._name = program, search.config_name(str(path)) if path else ""
        self._announcing, self._component = announcing, component_of(program, path) if path else program
        self._flags = [given(option, str(value), COMMAND_LINE) for option, value in flags]
        place = dialects.by_place(path) if path else dialects.V2
        self._dialect = _written_dialect([*lines, *self._flags]) or place
        self._credentials = Credentials()
        self._shared = [line for file in search.shared_files(program, self._dialect, place) for line in read_conf(file)]

    def draft(
        self, lines: Iterable[Line | Group], feed_lines: Sequence[Line | Group] = (), defaults: Sequence[Line] = ()
    ) -> Draft:
        draft = Draft(self._program, self._name, self._dialect, self._credentials, self._announcing, self._component)
        draft.read(defaults, Rank.DEFAULT)
        draft.read(self._shared, Rank.SHARED)
        draft.read(self._flags, Rank.FLAG)  # before the file, so that its variables see them
        draft.read(lines, Rank.FILE)
        draft.read(feed_lines, Rank.FEED)
        return draft


def _written_dialect(lines: Iterable[Line | Group]) -> dialects.Dialect | None:
    """It bears on every line, so it is looked for first. A bad value is refused when its line is read."""
    found = None
    for line in lines:
        if isinstance(line, Line) and (setting := vocabulary.find(line.name)) and setting.name == "dialect":
            with blaming(line.origin, line.name):
                found = dialects.DIALECTS.get("".join(line.words()).lower())
    return found


def _with_feeds(start: _Start, document: "Document", path: str) -> Config:
    members: list[Config] = []
    taken: dict[str, Origin] = {}
    for feed in document.feeds:
        with blaming(feed.name.origin, "name"):
            name = values.safe_name(feed.name.text)
            if name.lower() in taken:  # some file systems would give both one state file
                raise ValueError(f"'{name}' is already the name of the feed at {taken[name.lower()]}; rename one")
        taken[name.lower()] = feed.name.origin
        members.append(resolve(start.draft(document.lines, feed.lines), path, feed=name))
    whole = resolve(start.draft(document.lines), path, has_feeds=True)
    notices = tuple(dict.fromkeys(notice for member in members for notice in member.notices))
    return replace(whole, feeds=tuple(replace(member, notices=()) for member in members), notices=notices)
