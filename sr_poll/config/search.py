"""Finding configs, included files and plugins by name."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from sr_poll.config import dialects, flows, vocabulary
from sr_poll.config.dialects import DIALECTS, SR3, V2, Dialect
from sr_poll.config.model import FLOW
from sr_poll.config.programs import PROGRAMS
from sr_poll.errors import ConfigError
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile

YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (".conf", *YAML_SUFFIXES)


def config_name(name_or_path: str) -> str:
    base = Path(name_or_path)
    name = base.stem if base.suffix.lower() in CONFIG_SUFFIXES else base.name
    if not name.strip(".") or not name.isprintable():
        raise ConfigError(f"{name_or_path!r} does not name a config; give a name or the path of a file")
    return name


def config_names(program: str, with_sr3s: bool = False) -> list[str]:
    """Of sr3's, by default only those that we have run: sr3 may be running the others."""
    its_flows = (file for file in flows.all_flows() if flows.program_of(file) == program)
    theirs = (file for file in (*_configs_in(SR3, program), *its_flows) if with_sr3s or _has_run(program, file))
    return sorted({file.stem for file in (*_configs_in(V2, program), *theirs)})


def _configs_in(dialect: Dialect, program: str) -> list[Path]:
    files = (file for folder in PROGRAMS[program].folders for file in (dialect.root / folder).glob("[!.]*"))
    return [file for file in files if file.suffix in CONFIG_SUFFIXES and file.is_file()]


def _has_run(program: str, file: Path) -> bool:
    return Pidfile(places.state_dir(program, file.stem)).notes().get("config") == str(file)


def configs_at(program: str, name_or_path: str) -> list[Path]:
    """Several only if they differ in their suffix."""
    wanted = Path(os.path.expanduser(name_or_path))
    has_suffix = wanted.suffix.lower() in CONFIG_SUFFIXES
    homes = [wanted.parent]
    folders = [each for each in PROGRAMS[program].folders if str(wanted.parent) in (".", program, each)]
    homes += [root / name for each in DIALECTS.values() for root in (each.root, each.site_root) for name in folders]
    for home in homes:
        names = [wanted.name] if has_suffix else [wanted.name + suffix for suffix in CONFIG_SUFFIXES]
        if found := _existing(home / name for name in names):
            return found
    if str(wanted.parent) in (".", program, FLOW):
        found = _existing([SR3.root / FLOW / f"{wanted.name.removesuffix('.conf')}.conf"])
        if found and flows.program_of(found[0]) == program:
            return found
    return _existing([wanted])


def find_config(program: str, name_or_path: str) -> Path:
    found = configs_at(program, name_or_path)
    if found[1:]:
        raise ConfigError(f"{found[0]} and {found[1].name} would share one state; rename one of them")
    if found:
        return found[0]
    guess = vocabulary.closest(config_name(name_or_path), config_names(program, with_sr3s=True))
    advice = f"did you mean '{guess}'?" if guess else f"give a path, or put it in {places.config_root() / program}"
    raise ConfigError(f"there is no config '{name_or_path}'; {advice}")


def shared_files(program: str, dialect: Dialect, place: Dialect) -> list[Path]:
    """What a config starts from: the files of its dialect, and then those of the folder that it is in."""
    owners = (dialect,) if place == dialect else (dialect, place)
    return _existing(own.root / f"{name.format(program=program)}.conf" for own in owners for name in own.shared_files)


def find_include(name: str, program: str, beside: Path, dialect: Dialect) -> Path:
    if "://" in name:
        raise ValueError("configs are not fetched from the network; copy the file here")
    homes = [beside]
    for each in dialects.own_first(dialect):
        homes += [each.root / program, each.root, each.site_root / program]
    found = _search(name, "" if Path(name).suffix else ".inc", homes)
    if not found:
        raise ValueError(f"there is no file '{name}'; put it beside the config, or give its full path")
    return found


def plugin_homes(dialect: Dialect) -> list[Path]:
    return [root / "plugins" for each in dialects.own_first(dialect) for root in (each.root, each.site_root)]


def find_plugin(name: str, beside: Path, dialect: Dialect = V2) -> Path:
    homes = [beside, *plugin_homes(dialect), *_bundled()]
    found = _search(name, "" if name.endswith(".py") else ".py", homes)
    if not found:
        guess = vocabulary.closest(
            Path(name).stem, (file.stem for home in homes[1:] for file in home.glob("*.py")), 0.85
        )
        advice = f"did you mean '{guess}'?" if guess else f"put it in {homes[1]}, or give its full path"
        raise ValueError(f"there is no plugin '{name}'; {advice}")
    return found


def bundled_plugin(name: str) -> Path:
    """The user's own version of it wins, but not a stray file in the working directory."""
    homes = [places.config_root() / "plugins", *_bundled()]
    found = _existing(home / f"{name}.py" for home in homes)
    if not found:
        raise ConfigError(f"the bundled plugin {name} is missing; install sr-poll again")
    return found[0]


def _bundled() -> list[Path]:
    package = find_spec("sr_poll_plugins")
    return [Path(home) for home in (package and package.submodule_search_locations) or ()]


def _search(name: str, suffix: str, homes: list[Path]) -> Path | None:
    wanted = os.path.expanduser(name)
    as_given = [Path(wanted), homes[0] / wanted] if "/" in wanted else []
    with_suffix = [Path(wanted + suffix), homes[0] / (wanted + suffix)]
    by_base_name = [home / (os.path.basename(wanted) + suffix) for home in homes]
    return next(iter(_existing([*as_given, *with_suffix, *by_base_name])), None)


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.abspath(path)) for path in paths if os.path.isfile(path)]
