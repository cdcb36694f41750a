"""Which configs the words of a command line stand for, and in what order they are acted on."""

import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from sr_poll.cli.actions import Action
from sr_poll.config import flows, owner, search
from sr_poll.config.dialects import DIALECTS
from sr_poll.config.model import FLOW
from sr_poll.config.programs import PROGRAMS
from sr_poll.errors import ConfigError
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile


class ConfigRef(NamedTuple):
    program: str
    word: str  # a name or a path, as the program's own command takes it
    named: bool = True  # and not merely one of all, or of those that fit a pattern
    feed: str = ""  # if the word went on to name one, as `status` shows it


def split(action: Action, words: list[str], over_all: bool) -> tuple[list[str], list[str]]:
    """Those that stand for configs, and the rest."""
    first, _, others = action.words.partition(" ")
    several = over_all and not action.only_one
    count = int(action.takes_config)
    if count and ("..." in first or (several and not others)):
        count = len(words)
    elif count and several:
        last = len(words) - sum(not word.startswith("[") for word in others.split())
        while count < last and ((head := words[count].partition("/")[0]) == FLOW or _program_named(head)):
            count += 1
    return words[:count], words[count:]


def choose(
    program: str | None, name: str, action: Action, words: list[str], rest: list[str]
) -> tuple[list[ConfigRef], list[ConfigError]]:
    """A word that stands for nothing is an error, and does not keep the others from their turn."""
    if program and words:
        return [_config_or_feed(program, word, name, action) for word in words], []
    if program:
        return _all([program], action), []
    found, errors = [] if words else _all(action.programs, action), []
    for word in words:
        try:
            found += _meaning(word, name, action)
        except ConfigError as error:
            errors.append(error)
    # With the program in front, a file of that name in the working directory cannot pass for another program's.
    found = [each if each.named else each._replace(word=f"{each.program}/{each.word}") for each in found]
    found = list({_identity(each): each for each in found}.values())
    if found[1:] and (action.only_one or (rest and "[ID" in action.words)):
        raise ConfigError(f"{name} takes one config here; give one of: {', '.join(each.word for each in found)}")
    ordered = sorted(found, key=lambda each: PROGRAMS[each.program].place_on_the_way, reverse=action.readers_first)
    return ordered, errors


def _meaning(word: str, name: str, action: Action) -> list[ConfigRef]:
    head, slash, tail = word.rstrip("/").partition("/")
    if head == FLOW and slash and not os.path.isfile(word):
        return _flows(tail, name, action)
    if program := _program_named(head):
        word = f"{head if head == PROGRAMS[program].twin else program}/{tail}"
    elif os.path.isfile(path := os.path.expanduser(word)) or (slash and head != "*"):
        program, tail = _program_of_path(Path(os.path.abspath(path)), name, action), word
    elif not slash:
        tail = head
    if program and program not in action.programs:
        raise ConfigError(f"{word}: sr_{program} has no action {name}; it is for {', '.join(action.programs)}")
    programs = [program] if program else action.programs
    if tail in ("", "*"):
        return _all(programs, action)
    if "/" not in tail and (head == "*" or any(char in tail for char in "*?[")) and not os.path.isfile(word):
        pattern = search.config_name(tail)
        if fitting := [each for each in _all(programs, action) if fnmatchcase(each.word, pattern)]:
            return fitting
        raise ConfigError(f"no config fits {word}; `sr list` shows all")
    if program:
        return [_config_or_feed(program, word, name, action)]
    program = _program_of_name(tail, name, action)
    return [ConfigRef(program, f"{program}/{tail}")]


def _config_or_feed(program: str, word: str, name: str, action: Action) -> ConfigRef:
    config, _, feed = word.rpartition("/")
    bare = config.removeprefix(f"{program}/")
    if not bare or "/" in bare or search.configs_at(program, word) or not search.configs_at(program, config):
        return ConfigRef(program, word)
    if "feed=NAME" not in action.options.split():
        raise ConfigError(f"{word}: {name} is for a config with all its feeds; give {config}")
    return ConfigRef(program, config, feed=feed)


def _flows(word: str, name: str, action: Action) -> list[ConfigRef]:
    pattern = search.config_name(word)
    if not (paths := [path for path in flows.all_flows() if fnmatchcase(path.stem, pattern)]):
        raise ConfigError(f"there is no config '{FLOW}/{word}'; see `sr list`")
    if paths[0].stem != pattern:  # as with any pattern, only those that we have run
        everything = _all(action.programs, action)
        return [each for each in everything if set(search.configs_at(each.program, each.word)) & set(paths)]
    return [each._replace(word=f"{FLOW}/{pattern}") for each in _meaning(str(paths[0]), name, action)]


def _all(programs: Sequence[str], action: Action) -> list[ConfigRef]:
    from sr_poll.operations.status import abandoned_names, known_names

    found = []
    for program in programs:
        names = known_names(program) if action.by_state else search.config_names(program, action.with_sr3s)
        if not (action.by_state or action.reads_only or action.without_broker):  # it would take a script's files
            names = [name for name in names if not Pidfile(places.state_dir(program, name)).was_borrowed()]
        abandoned = abandoned_names(program) if action.with_abandoned else []
        found += [ConfigRef(program, each, named=False) for each in sorted({*names, *abandoned})]
    if not found and not action.by_state:
        within = "{" + ",".join(programs) + "}" if programs[1:] else programs[0]
        raise ConfigError(f"there is no config in {places.config_root() / within}{advice_on_sr3s(programs)}")
    return found


def advice_on_sr3s(programs: Iterable[str]) -> str:
    return "; name each of sr3's the first time" * any(search.config_names(each, True) for each in programs)


def _program_named(word: str) -> str | None:
    return next((each.name for each in PROGRAMS.values() if word.removeprefix("sr_") in each.folders), None)


def _program_of_name(word: str, name: str, action: Action) -> str:
    """What is left of a removed config counts only if nothing else has the name."""
    from sr_poll.operations.status import known_names

    bare = search.config_name(word)
    having = [each for each in PROGRAMS if search.configs_at(each, f"{each}/{word}") or bare in known_names(each)]
    having = having or [each for each in PROGRAMS if places.state_dir(each, bare).exists()]
    able = [each for each in having if each in action.programs]
    if len(able) == 1:
        return able[0]
    if able:
        choices = ", ".join(f"{each}/{bare}" for each in able)
        raise ConfigError(f"several programs have a config {bare}; give one of {choices}, or '*/{bare}' for all")
    if having:
        raise ConfigError(f"{word}: sr_{having[0]} has no action {name}; it is for {', '.join(action.programs)}")
    from sr_poll.config.vocabulary import closest

    guess = closest(bare, [*action.programs, *(known for each in action.programs for known in known_names(each))])
    raise ConfigError(f"there is no config '{word}'; " + (f"did you mean '{guess}'?" if guess else "see `sr list`"))


def _program_of_path(path: Path, name: str, action: Action) -> str:
    if flows.is_flow(path):
        return flows.program_of(path)
    for program, row in PROGRAMS.items():
        if any(path.is_relative_to(each.root / folder) for each in DIALECTS.values() for folder in row.folders):
            return program
    for program in PROGRAMS:
        if owner.owner(places.state_dir(program, search.config_name(str(path)))) == path:
            return program
    for program, row in PROGRAMS.items():
        if path.parent.name in row.folders:
            return program
    if not action.programs[1:]:
        return action.programs[0]
    if not path.exists():
        raise ConfigError(f"there is no config '{path}'; the programs are {', '.join(PROGRAMS)}")
    raise ConfigError(f"cannot tell which program {path} is for; run it as in `sr_{action.programs[0]} {name} PATH`")


def _identity(target: ConfigRef) -> object:
    return target.program, target.feed, tuple(search.configs_at(target.program, target.word)) or target.word
