"""From the name on a `callback` line to its file and class, or to what does its work here. Nothing is run."""

import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from sr_poll.config import search
from sr_poll.config.dialects import Dialect
from sr_poll.config.model import Callback
from sr_poll.model import NOTHING

STOCK_PACKAGE = "sarracenia.flowcb"
_NAME = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*")


class Bundled(NamedTuple):
    """A plugin of ours that does a stock callback's work."""

    plugin: str
    options: Mapping[str, str] = NOTHING  # its name for each of the callback's
    defaults: Mapping[str, str] = NOTHING  # the callback's, by the plugin's names


BUILT_IN = {
    "post.message": "announcing is built in",
    "gather.message": "subscribing is built in",
    "gather.file": "sr_watch, and a poll of `pollUrl file:`, find local files",
    "poll": "listing is built in",
    "scheduled.poll": "the schedule is built in",
    "retry": "retries are built in",
    "nodupe.disk": "`nodupe_ttl` is built in",
    "housekeeping.resources": "see `status` for what it would log",
    "work.delete": "`delete_source` and `delete_destination` are built in",
    "authenticate.nasa_earthdata": "a download follows Earthdata's login, with its entry in credentials.conf",
}
BUNDLED = {
    "log": Bundled("log"),
    "filter.fdelay": Bundled("msg_fdelay", {"fdelay": "msg_fdelay"}, {"msg_fdelay": "60"}),
    "accept.delete": Bundled("msg_delete"),
    "accept.hourtree": Bundled("msg_hour_tree"),
    "accept.httptohttps": Bundled("msg_http_to_https"),
    "accept.pathreplace": Bundled("msg_path_replace"),
    "accept.posthourtree": Bundled("msg_hour_tree"),
    "accept.postoverride": Bundled(
        "post_override", {"postOverride": "post_override", "postOverrideDel": "post_override_del"}
    ),
    "accept.printlag": Bundled("msg_print_lag"),
    "accept.speedo": Bundled("msg_speedo", {"msgSpeedoInterval": "msg_speedo_interval"}),
    "accept.toclusters": Bundled("msg_to_clusters", {"msgToClusters": "msg_to_clusters"}),
    "accept.tolocalfile": Bundled("msg_2local"),
}
OFFERED = ("scheduled",)  # a class of hooks/sr3/bases that runs as it is


def parse(name: str, beside: Path, dialect: Dialect) -> Callback:
    """As in sr3, `a.b` is the class `B` of that module, and `a.b.C` is the class `C` of `a.b`."""
    name = name.removesuffix(".py")
    if not _NAME.fullmatch(name):
        raise ValueError("write a module, as in `accept.mine`, or a module and its class, as in `accept.mine.Mine`")
    module, _, last = name.rpartition(".")
    if not module or last[0].islower():
        module, last = name, last.capitalize()
    homes = (*search.plugin_homes(dialect), beside)
    return Callback(module, last, tuple(map(str, homes)))


def stock_name(callback: Callback) -> str:
    return callback.module.removeprefix(f"{STOCK_PACKAGE}.")


def own_file(callback: Callback) -> Path | None:
    """Among the user's plugins, where it may also stand in for a stock one."""
    return None if callback.module.startswith("sarracenia.") else module_file(callback.module, callback.homes)


def elsewhere(callback: Callback) -> tuple[Callback, Path] | None:
    """In a copy of sr3, or else on Python's path. The module is then named in full."""
    stock, copies = f"{STOCK_PACKAGE}.{stock_name(callback)}", sr3_copies(callback.homes)
    if path := module_file(stock, copies):
        return callback._replace(module=stock), path
    if path := module_file(stock_name(callback), callback.homes):
        return callback._replace(module=stock_name(callback)), path
    path = module_file(callback.module, filter(None, sys.path))
    return (callback, path) if path else None


def sr3_copies(homes: Iterable[str]) -> list[str]:
    """The folders that hold a `sarracenia` package: among the plugins, on Python's path, or beside the command."""
    folders = [*map(Path, homes), *map(Path, filter(None, sys.path))]
    if command := shutil.which("sr3"):
        folders += sorted(Path(command).resolve().parent.parent.glob("lib/python3*/*-packages"))
    return [str(folder) for folder in folders if (folder / "sarracenia").is_dir()]


def module_file(module: str, homes: Iterable[str]) -> Path | None:
    stems = (Path(home, *module.split(".")) for home in homes)
    files = (file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")))
    return next((file.absolute() for file in files if file.is_file()), None)


def missing(callback: Callback) -> str:
    file = Path(callback.homes[0], *stock_name(callback).split("."))
    return f"there is no callback '{callback.module}'; put it at {file}.py, or have `sr3` on the PATH if it is sr3's"
