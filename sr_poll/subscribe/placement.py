"""Where an announced file belongs at the destination. Pure decisions."""

import hashlib
import posixpath
import re
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from sr_poll.config import patterns
from sr_poll.config.dialects import DIALECTS
from sr_poll.config.model import Rule
from sr_poll.config.regex import Match, Regex
from sr_poll.config.rules import reshaped_literally
from sr_poll.config.settings import Settings
from sr_poll.errors import BadMessage
from sr_poll.model import Announcement, to_bytes

Namer = Callable[[str, Announcement, str], str]  # a DESTFNSCRIPT, the announcement and the name so far


class Placement(NamedTuple):
    root: str  # nothing may be touched outside it
    target: str
    keep_under: str | None = None  # the directory for other files that want the same name. None: they overwrite
    mirror: bool | None = None


def place(
    announcement: Announcement, rule: Rule, match: Match, settings: Settings, now: float, namer: Namer
) -> Placement:
    announced = _pieces(announcement.path)
    if not announced:
        raise BadMessage("the announced path names no file")
    # As in sr3, a `rename` is left for whoever downloads the file.
    rename = None if settings.notify_only and DIALECTS[settings.dialect].posts_as_written else announcement.rename
    path = (rule.rename and patterns.expand(rule.rename, now)) or rename or announcement.path
    if path.endswith("/") and path is not announcement.path:
        path += announced[-1]
    if settings.base_url_rel_path and path is announcement.path:
        path = f"{urlsplit(announcement.base_url).path[1:]}/{path}"
    if path is announcement.path and not (rule.strip or rule.flatten != "/" or settings.base_dir):
        *directories, name = announced
    elif DIALECTS[settings.dialect].takes_paths_literally:
        *directories, name = _reshaped_literally(path, rule, settings.base_dir) or announced[-1:]
    else:
        *directories, name = _pieces(_stripped(path, rule.strip)) or announced[-1:]
        if rule.flatten != "/":
            directories, name = [], rule.flatten.join([*directories, name])
    if rule.file_option:
        name = "/".join(_pieces(_named(name, rule.file_option, announcement, settings, now, namer))) or name
    root, directory = _directory(announcement, rule, match, settings, now)
    target = "/".join([directory, *(directories if rule.mirror else ()), name])
    overwrites = rule.mirror is False or settings.overwrite or settings.replace
    return Placement(root, target, None if overwrites else directory, rule.mirror)


def other_names(placement: Placement, source: str, path: str) -> list[str]:
    """For a remote file whose name another has: under its path, then its server's too. The last is its very own."""
    if placement.keep_under is None:
        return []
    pieces = _pieces(path)
    server = source.partition("://")[2].partition("/")[0].rpartition("@")[2] if "://" in source else ""
    server = re.sub(r"[^\w.-]|^\.", "_", server[:200]) or "_"
    own = f"{server}_{hashlib.sha256(to_bytes(source)).hexdigest()[:16]}"
    names = ("/".join([placement.keep_under, *below]) for below in (pieces, [server, *pieces], [own, *pieces[-1:]]))
    return [name for name in names if name != placement.target]


def message_fields(announcement: Announcement, settings: Settings) -> dict[str, str]:
    """The values of the patterns that a message fills in."""
    base_path, is_literal = urlsplit(announcement.base_url).path, DIALECTS[settings.dialect].takes_paths_literally
    return {
        "SOURCE": str(announcement.headers.get("source") or settings.source or "anonymous"),
        "BUP": base_path,
        "BUPL": posixpath.basename(base_path if is_literal else base_path.rstrip("/")),
        **patterns.bulletin_fields(posixpath.basename(announcement.path)),
    }


def _pieces(path: str) -> list[str]:
    pieces = [piece for piece in path.split("/") if piece not in ("", ".")]
    if ".." in pieces or "\0" in path:
        raise BadMessage(f"the path {path[:300]} would leave the directory")
    return pieces


def _stripped(path: str, strip: int | Regex) -> str:
    """As in Sarracenia, a leading slash counts as a piece. The name always survives."""
    if not isinstance(strip, int):
        return strip.without_first_match(path)
    pieces = path.split("/")
    return "/".join(pieces[min(strip, len(pieces) - 1) :]) if strip else path


def _reshaped_literally(path: str, rule: Rule, base_dir: str | None) -> list[str]:
    *directories, name = reshaped_literally(path, rule)
    base = (base_dir or "").split("/")[1:]
    if directories[: len(base)] == base:
        directories = directories[len(base) :]
    return _pieces("/".join([*directories, name]))


def _named(name: str, option: str, announcement: Announcement, settings: Settings, now: float, namer: Namer) -> str:
    """The file options that Sarracenia keeps from Sundew, whose names have fields separated by colons."""
    fields, suffix, stamp = name.split(":"), "", time.strftime("%Y%m%d%H%M%S", time.gmtime(now))
    if is_whole := DIALECTS[settings.dialect].has_whole_sundew_names:
        if extension := announcement.headers.get("sundew_extension"):
            fields = [fields[0], *str(extension).split(":")]
        name, stamp = ":".join(fields), time.strftime("%Y%m%d%H%M%S", time.gmtime(announcement.published or now))
        stamp = fields[-1] if re.fullmatch("2.{13}", fields[-1]) else stamp
    for word in option.split(":"):
        kind, _, value = word.partition("=")
        if kind == "WHATFN":
            name = fields[0]
        elif kind == "HEADFN":
            name = "_".join(fields[0].split("_")[:2])
        elif kind == "SENDER":
            name = next((field[7:] for field in fields if field.startswith("SENDER=")), name)
        elif is_whole and kind in ("NONE", "NONESENDER"):
            name = _sundew_name(fields, with_sender=kind == "NONESENDER")
        elif kind == "NONESENDER":
            name = ":".join(field for field in fields if not field.startswith("SENDER="))
        elif kind == "DESTFN":
            name = patterns.expand(value, now)
        elif kind == "DESTFNSCRIPT":
            name = namer(value, announcement, name)
        elif kind == "SATNET":
            suffix += f":{word}"
        elif kind == "TIME":
            suffix += f":{stamp}"
    return name + suffix


def _sundew_name(fields: list[str], with_sender: bool) -> str:
    """Up to its sender, or else without its time. The fifth field is a priority, of one digit, or the time already."""
    sender = next((index for index, field in enumerate(fields) if field.startswith("SENDER=")), None)
    if sender is not None:
        return ":".join(fields[: sender + with_sender])
    return ":".join(fields[: 6 if len(fields) < 6 or len(fields[4]) == 1 else 5]).removesuffix(":")


def _directory(announcement: Announcement, rule: Rule, match: Match, settings: Settings, now: float) -> tuple[str, str]:
    """The part that the operator wrote, and the whole with what the message supplied."""
    if "$" not in rule.directory:
        directory = posixpath.normpath(rule.directory).rstrip("/")
        return directory or "/", directory
    roots = {field: getattr(settings, setting) or "" for field, setting in patterns.ROOT_FIELDS.items()}
    written = patterns.expand(rule.directory, now, roots)
    groups = enumerate(match.groups(""), rule.first_group)
    fields = (
        message_fields(announcement, settings) | {"0": match.group()} | {str(number): text for number, text in groups}
    )
    root = posixpath.normpath(patterns.fixed_part(written))
    directory = patterns.expand(written, now, fields)
    _pieces(directory[len(patterns.fixed_part(written)) :])
    return root, posixpath.normpath(directory).rstrip("/")
