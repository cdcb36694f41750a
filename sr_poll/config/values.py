"""The types of settings: each turns a text into a value, or raises a ValueError that says what to write."""

import os
import re
import string
from collections.abc import Callable

from sr_poll.config import patterns
from sr_poll.config.regex import Regex
from sr_poll.config.urls import WEB, split_url

BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
# Each with its `module.Class` beneath sr_poll.broker, as text so that only the one in use is imported.
BROKER_SCHEMES = {
    "amqp": "amqp.broker.AmqpBroker",
    "amqps": "amqp.broker.AmqpBroker",
    "mqtt": "mqtt.broker.MqttBroker",
    "mqtts": "mqtt.broker.MqttBroker",
    "local": "local.LocalBroker",
}
# The same, beneath sr_poll.remote.
SOURCE_SCHEMES = {
    "sftp": "sftp.connection.SftpConnection",
    "ftp": "ftp.connection.FtpConnection",
    "ftps": "ftp.connection.FtpConnection",
    "http": "http.web.WebAccess",
    "https": "http.web.WebAccess",
    "s3": "http.s3.S3Access",
    "file": "file.FileConnection",
}
MARKER_FIELDS = ("name", "stem")

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)"
_UNIT_WORDS = "s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?"
_SUM_NAMES = {"md5": "d", "sha512": "s", "md5name": "n", "cod": "z", "random": "0", "arbitrary": "a", "none": "0,0"}
_EVENT_NAMES = {"remove": "delete", "directory": "mkdir"}
_EVENTS = ("create", "delete", "link", "modify", "mkdir", "rmdir", "attrib", "follow", "poll")
_FILE_OPTION = re.compile(r"(?i:NONE|WHATFN|HEADFN|TIME|SENDER|NONESENDER)|(?i:DESTFN|DESTFNSCRIPT|SATNET)=.+")


def _matched(regex: str, text: str, wanted: str) -> re.Match[str]:
    found = re.fullmatch(regex, text, re.IGNORECASE)
    if not found:
        raise ValueError(f"'{text}' is not {wanted}")
    return found


def _items(text: str) -> list[str]:
    return re.findall(r"[^\s,|]+", text)


def word(text: str) -> str:
    return text


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError(f"'{text}' is neither on nor off; write on, off, true, false, yes or no")
    return BOOLEANS[text.lower()]


def switch_to(on: object, off: object) -> Callable[[str], object]:
    """A boolean that stands for values of another setting."""

    def switch(text: str) -> object:
        return on if boolean(text) else off

    return switch


def choice(*allowed: str, **synonyms: str) -> Callable[[str], str]:
    def one_of(text: str) -> str:
        chosen = synonyms.get(text.lower(), text.lower())
        if chosen not in allowed:
            raise ValueError(f"'{text}' is not known; write one of {', '.join(allowed)}")
        return chosen

    return one_of


def integer(text: str) -> int:
    return int(_matched("[+-]?[0-9]{1,9}", text, "a whole number")[0])


def count(text: str) -> int:
    return int(_matched("[0-9]{1,9}", text, "a whole number, 0 or more")[0])


def positive_count(text: str) -> int:
    return int(_matched("0*[1-9][0-9]{0,8}", text, "a whole number, 1 or more")[0])


def priority(text: str) -> int:
    return int(_matched("[0-9]", text, "a number from 0, the lowest, to 9")[0])


def count_or_switch(text: str) -> int | bool:
    """Of exchanges, which are numbered with two digits."""
    return boolean(text) if text.isalpha() else int(_matched("[0-9]{1,2}|100", text, "on, off or a number to 100")[0])


def rate(text: str) -> float:
    return float(_matched(_NUMBER, text, "a number, such as 20 or 0.5")[0])


def days(text: str) -> int:
    return int(_matched("([0-9]{1,5})d?", text, "a number of days, such as 5")[1])


def duration(text: str) -> float:
    found = _matched(rf"{_NUMBER} ?({_UNIT_WORDS})?", text, "a duration; write it as 90, 90s, 5m, 1.5h, 2d or 1w")
    seconds = float(found[1]) * patterns.UNITS[(found[2] or "s")[0].casefold()]
    if seconds > 100 * 366 * patterns.UNITS["d"]:
        raise ValueError(f"'{text}' is more than a hundred years; write a shorter duration")
    return seconds


def positive_duration(text: str) -> float:
    if not (seconds := duration(text)):
        raise ValueError("it cannot be 0; write a longer duration")
    return seconds


def offset(text: str) -> float:
    return -duration(text[1:]) if text.startswith("-") else duration(text.removeprefix("+"))


def time_limit(text: str) -> float | None:
    """0 means no limit."""
    return None if BOOLEANS.get(text.lower()) is False else duration(text) or None


def retention(text: str) -> float | None:
    """A bare 3 that was meant as days would have each file removed at once."""
    if (seconds := time_limit(text)) and not text[-1].isalpha():
        raise ValueError(f"write the unit too, as in {text}d or {text}h")
    return seconds


def duration_or_switch(text: str) -> float:
    if text.isalpha():
        return 300 if text.lower() != "none" and boolean(text) else 0
    return duration(text)


def size(text: str) -> float:
    found = _matched(rf"{_NUMBER} ?([kmgt]?)i?b?", text, "a size; write it as 500, 64k, 10m or 1g")
    return float(found[1]) * (1 << 10 * " kmgt".index(found[2].casefold() or " "))


def size_in_kibibytes(text: str) -> float:
    """A bare number counts bytes."""
    return size(text) / 1024


def kibibytes(text: str) -> float:
    """A bare number counts kibibytes."""
    return size(text) if text[-1:].isdigit() else size_in_kibibytes(text)


def mode(text: str) -> int:
    return int(_matched("(?:0o?)?([0-7]{1,4})", text, "a mode; write octal digits, such as 644")[1], 8)


def path(text: str) -> str:
    expanded = os.path.expanduser(text)
    if expanded.startswith("~"):
        raise ValueError(f"'{text}' names the home of a user who does not exist; write the full path")
    return os.path.abspath(expanded)


def safe_name(text: str) -> str:
    return _matched(r"\w[\w.+@-]{0,99}", text, "a usable name; use letters, digits, dots, hyphens and underscores")[0]


def broker_name(text: str) -> str:
    """Of an exchange or a queue."""
    if not text.isprintable() or len(text.encode()) > 250:
        raise ValueError("a broker takes only names of up to 250 bytes of printable text")
    return text


def queue_template(text: str) -> str:
    """Its variables are filled in when the whole config has been read."""
    return text


def topic(text: str) -> str:
    return broker_name(text).rstrip("./") or text


def regex(text: str) -> str:
    patterns.check(text)
    try:
        patterns.compile_pattern(text, 0)
    except (re.error, OverflowError, RecursionError) as error:
        advice = "write .* for any text" if text.startswith("*") else "put a backslash before a literal ( ) [ ] * + ?"
        raise ValueError(f"'{text}' is not a regular expression ({error}); {advice}") from None
    return text


def count_or_regex(text: str) -> int | Regex:
    return count(text) if re.fullmatch("-?[0-9]+", text) else Regex(regex(text))


def template(text: str) -> str:
    """A text whose patterns are filled in for each file."""
    return patterns.check(text, patterns.MESSAGE_FIELDS)


def dated_text(text: str) -> str:
    return patterns.check(text)


def remote_directory(text: str) -> str:
    if "://" in text or text.startswith("~"):
        raise ValueError("write a path on the file's own server, as in /collected or ../collected")
    if set(os.path.normpath(text).split("/")) <= {".", ".."}:
        raise ValueError("name a directory, as in /collected or ../collected")
    return dated_text(text)


def marker_name(text: str) -> str:
    return patterns.check(text, MARKER_FIELDS)


def is_file_option(text: str) -> bool:
    return text.lower().startswith("rename=") or bool(_FILE_OPTION.fullmatch(text.partition(":")[0]))


def file_option(text: str) -> str:
    if text.lower().startswith("rename=") and text[7:]:
        return "rename=" + dated_text(text[7:])
    if not all(_FILE_OPTION.fullmatch(part) for part in text.split(":")):
        raise ValueError(
            f"'{text}' is not a file option (rename=X, NONE, WHATFN, HEADFN, DESTFN=X, DESTFNSCRIPT=X, TIME, "
            "SATNET=X, SENDER, NONESENDER); quote a pattern that holds a blank, and start a comment with #"
        )
    parts = (part.partition("=") for part in dated_text(text).split(":"))
    return ":".join(name.upper() + equals + value for name, equals, value in parts)


def cased_file_option(text: str) -> str | None:
    """`None` is no option, where `NONE` is Sundew's."""
    return None if text == "None" else file_option(text)


def temporary_name(text: str) -> str:
    if text.lower() in ("none", "off", "false"):
        return "none"
    _matched(r"\.[^/]*|.+/", text, "a temporary name; write . for a prefix, .tmp for a suffix, tmp/ or none")
    return text


def _url(text: str, schemes: tuple[str, ...] = ()) -> str:
    parts = split_url(text)
    if schemes and parts.scheme not in schemes:
        raise ValueError(f"the URL must start with one of {', '.join(f'{scheme}:' for scheme in schemes)}")
    if not parts.host and parts.scheme in {*SOURCE_SCHEMES, *schemes} - {"file", "local"}:
        raise ValueError(f"the URL names no host; write it as {parts.scheme}://user@host/")
    return parts.scheme + text[len(parts.scheme) :]


def url(text: str) -> str:
    return _url(patterns.check(text))


def url_template(text: str) -> str:
    return _url(template(text))


def web_url(text: str) -> str:
    return _url(text, WEB)


def mail_url(text: str) -> str:
    return _url(text, ("smtp", "smtps"))


def broker_urls(text: str) -> tuple[str, ...]:
    if text.lower() == "none":
        return ()
    if text.lower().startswith("local:"):
        file = text[6:].removeprefix("//")
        return ("local:" + (path(file) if file else ""),)
    urls = tuple(_url(each, tuple(BROKER_SCHEMES)) for each in re.split(r"\s*,\s*(?=\w+://)|\s+", text))
    if len({each[:4] for each in urls}) > 1:
        raise ValueError("the URLs are of different kinds of broker; list the nodes of one cluster")
    return urls


def addresses(text: str) -> tuple[str, ...]:
    return tuple(_matched(r"[^@<>;]+(@[^@<>;]+)?", each, "a mail address")[0] for each in _items(text))


def sender(text: str) -> str:
    return _matched(r"[^\r\n]+", text, "a mail address")[0]


def header(text: str) -> tuple[str, str | None]:
    found = _matched(r"([!-<>-~]{1,128}) ?= ?(.*)", text, "a header; write it as NAME=VALUE")
    return found[1], None if found[2].lower() in ("none", "null") else found[2]


def checksum(text: str) -> str:
    """As v02 writes it."""
    method, comma, value = text.partition(",")
    method = _SUM_NAMES.get(method.lower(), method)
    written = method + comma + (_SUM_NAMES.get(value.lower(), value) if method == "z" else value)
    if not re.fullmatch("[0dsn]|z,[ds]|[0a],.{1,200}", written):
        raise ValueError(f"'{text}' is not a checksum that we offer; write 0,0 or 0, d, s, n, z,d, z,s or a,TEXT")
    return written


def events(text: str, before: frozenset[str] = frozenset()) -> frozenset[str]:
    """A sign in front adds them to those before, or takes them away."""
    names = text.lstrip("+-")
    items = {"all": _EVENTS, "none": ()}.get(names.lower(), _items(names))
    named = frozenset(map(choice(*_EVENTS, **_EVENT_NAMES), items))
    return {"+": before | named, "-": before - named}.get(text[:1], named)


def encoding(text: str) -> str:
    try:
        usable = string.printable.encode().decode(text) == string.printable
    except (LookupError, ValueError):
        usable = False
    if not usable:
        raise ValueError(f"'{text}' is not an encoding of file names; write one such as utf-8, latin-1 or cp1252")
    return text


def timezone(text: str) -> str:
    if text.upper() == "UTC":
        return "UTC"
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(text).key
    except (KeyError, ValueError, OSError, ImportError, TypeError):
        raise ValueError(f"'{text}' is not a time zone; write one such as UTC or America/Toronto") from None


def cron(text: str) -> str:
    from datetime import UTC, datetime

    from cronsim import CronSim, CronSimError

    try:
        for each in text.split(";"):
            next(CronSim(each, datetime.now(UTC)))
    except (CronSimError, StopIteration, ValueError) as error:
        cause = str(error) or "it never comes"
        raise ValueError(
            f"'{text}' is not a schedule ({cause}); write five cron fields, as in */10 6-18 * * *"
        ) from None
    return text


def hours(text: str) -> list[int]:
    return [int(_matched("[01]?[0-9]|2[0-3]", each, "an hour; write 0 to 23")[0]) for each in _items(text)]


def minutes(text: str) -> list[int]:
    return [int(_matched("[0-5]?[0-9]", each, "a minute; write 0 to 59")[0]) for each in _items(text)]


def times_of_day(text: str) -> list[tuple[int, int]]:
    found = (_matched("([0-9]+):([0-9]+)", each, "a time of day; write it as 06:30") for each in _items(text))
    return [(hours(each[1])[0], minutes(each[2])[0]) for each in found]


def phrase(text: str) -> str:
    return text


OF_SEVERAL_WORDS = frozenset(
    {phrase, broker_urls, addresses, sender, header, events, cron, duration, positive_duration, time_limit}
    | {hours, minutes, times_of_day}
)
OF_TEXT = frozenset({word, path, template, dated_text})  # where a lenient dialect takes the rest of the line
WITH_PATTERNS = frozenset(
    {
        regex,
        count_or_regex,
        template,
        dated_text,
        remote_directory,
        marker_name,
        file_option,
        cased_file_option,
        url,
        url_template,
        queue_template,
    }
)
