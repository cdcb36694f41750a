"""sr_lock. Scripts call it in loops, so it imports little."""

import sys
from getopt import GetoptError, gnu_getopt

from sr_poll import __version__
from sr_poll.errors import ConfigError, Error
from sr_poll.lease import Locks, configured, parse_seconds

ACTIONS = {
    "take": ("LABEL SECONDS [PATIENCE]", "take the lock, and print its token"),
    "renew": ("LABEL TOKEN SECONDS", "make it expire SECONDS from now"),
    "release": ("LABEL TOKEN", "give it up"),
    "alive": ("LABEL TOKEN", "does this token still hold it?"),
    "taken": ("LABEL", "does anyone hold it?"),
    "expiry": ("LABEL", "print when it expires, in seconds since 1970"),
    "zing": ("", "clear out expired locks"),
}
USAGE = """usage: sr_lock [-d DIRECTORY] [-m MARKER] [-p PATIENCE] ACTION ...

{}

Exit status: 0 yes or done, 1 no, 2 an error. An option that is not given comes from tlock_dir, tlock_marker or
tlock_patience in the environment, else from the file named by tlock_conf, else from /etc/tlock.conf."""


def main(argv: list[str] | None = None) -> int:
    try:
        return 0 if _run(sys.argv[1:] if argv is None else argv) else 1
    except (Error, GetoptError, OSError) as error:
        # Never 1, which a script would read as a plain "no".
        print(f"sr_lock: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _run(argv: list[str]) -> bool:
    pairs, words = gnu_getopt(argv, "d:m:p:hV", ["dir=", "marker=", "patience=", "help", "version"])
    options = {name.lstrip("-")[0].lower(): value for name, value in pairs}
    if "h" in options or "v" in options:
        lines = (f"  {name + ' ' + wanted:<32}{text}" for name, (wanted, text) in ACTIONS.items())
        print(USAGE.format("\n".join(lines)) if "h" in options else f"sr_lock {__version__}")
        return True
    if not words or words[0] not in ACTIONS:
        raise ConfigError(f"give one of these actions: {' '.join(ACTIONS)}. See sr_lock --help")
    action, *words = words
    wanted = ACTIONS[action][0]
    if not 0 <= len(wanted.split()) - len(words) <= wanted.count("["):
        raise ConfigError(f"usage: sr_lock {action} {wanted}")
    return _act(configured(options.get("d"), options.get("m"), options.get("p")), action, words)


def _act(locks: Locks, action: str, words: list[str]) -> bool:
    match action, *words:
        case "take", label, seconds, *patience:
            waiting = parse_seconds(patience[0], "PATIENCE") if patience else None
            return _answer(locks.take(label, parse_seconds(seconds, "SECONDS"), waiting))
        case "renew", label, token, seconds:
            return locks.renew(label, token, parse_seconds(seconds, "SECONDS"))
        case "release", label, token:
            return locks.release(label, token)
        case "alive", label, token:
            return locks.alive(label, token)
        case "taken", label:
            return locks.holder(label) is not None
        case "expiry", label:
            holder = locks.holder(label)
            return _answer(int(holder.expiry) if holder else None)
    locks.zing()
    return True


def _answer(value: object) -> bool:
    if value is not None:
        print(value)
    return value is not None
