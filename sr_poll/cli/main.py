"""From a command line to an action, and from its errors to an exit status."""

import errno
import os
import sys
from collections.abc import Callable
from importlib import import_module

from sr_poll import __version__
from sr_poll.cli.actions import Action, actions_of, command_of, usage
from sr_poll.cli.call import Call, report_failure
from sr_poll.config.programs import ALL, PROGRAMS
from sr_poll.errors import ConfigError, Error
from sr_poll.system import collector
from sr_poll.system.ending import as_a_process

POSTING = Action("post:post", (), "FILE...", "what a command does unless it is given an action", "c=NAME config=NAME")


def __getattr__(name: str) -> Callable[[], int]:
    """The entry points: `sr`, and `sr_NAME` for each row in the table of programs."""
    for program in (None, *PROGRAMS):
        if name == command_of(program):
            return lambda: as_a_process(main, program, sys.argv[1:])
    raise AttributeError(name)


def main(program: str | None, argv: list[str]) -> int:
    """With no program, this is `sr`."""
    collector.relax()
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (it was closed, as by `>&-`)
    try:
        status = _run(program, argv)
        sys.stdout.flush()
        return status
    except Error as error:
        return report_failure(command_of(program), error)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `sr_poll ls URL | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        what = error.filename or "its output"
        return report_failure(command_of(program), Error(f"cannot write {what}: {error.strerror}"))


def _run(program: str | None, argv: list[str]) -> int:
    actions, command = actions_of(program), command_of(program)
    if not argv or {"-h", "-help", "--help"} & set(argv) or argv == ["help"]:
        print(usage(program, argv))
        return 0 if argv else 2
    if {"-V", "-version", "--version"} & set(argv):
        print(f"sr_{program} {__version__}" if program else f"sr (sr_poll) {__version__}")
        return 0
    from sr_poll.cli import targets  # it reads states, which --help need not wait for

    call = _parse(program, actions, argv)
    if not call.action:
        return _function(POSTING.function)(call)
    action = actions[call.action]
    if call.over_all and action.without_config and len(call.words) == 1:
        return _function(action.without_config)(call)
    configs, rest = targets.split(action, call.words, call.over_all)
    _check_count(call, action, configs[:1] + rest)
    if not action.takes_config or (action.words.startswith("CONFIG-OR-URL") and "://" in configs[0]):
        return _function(action.function)(call)
    found, errors = targets.choose(program, call.action, action, configs, rest)
    status = max((report_failure(command, error) for error in errors), default=0)
    if errors and not found:
        return status
    call, function = call._replace(words=rest, targets=found), _function(action.function)
    return max(status, function(call) if action.all_at_once else call.for_each(function))


def _function(name: str) -> Callable[[Call], int]:
    module, _, function = name.partition(":")
    found: Callable[[Call], int] = getattr(import_module(f"sr_poll.cli.{module}"), function)
    return found


def _parse(program: str | None, actions: dict[str, Action], argv: list[str]) -> Call:
    end, command = argv.index("--") if "--" in argv else len(argv), command_of(program)
    is_a_command = bool(program and PROGRAMS[program].is_a_command)
    options, words = _take_options(actions | {"": POSTING} if is_a_command else actions, argv[:end])
    flags: list[tuple[str, str]] = []
    if any(word.startswith("-") for word in words):
        from sr_poll.config.read.flags import split

        # The program only decides which spellings are suggested.
        named = (word.partition("/")[0] for word in words)
        found, rest = split(program or next((each for each in named if each in PROGRAMS), ALL[0]), words)
        flags, words = list(found), list(rest)
    if program and is_a_command:
        config = options.pop("c", "") or options.pop("config", "")
        if any(name == "directory" for name, _ in flags) or actions.keys().isdisjoint(words[:2]):
            return _posting(program, config, words, argv[end + 1 :], flags, options)
        words[1:1] = filter(None, [config])
    words += argv[end + 1 :]
    name = next((word for word in words[:2] if word in actions), None)
    if name is None:
        raise ConfigError(_no_action(command, actions, words))
    words.remove(name)
    for option in options.keys() - _options_of(actions[name]).keys():
        raise ConfigError(f"{name} does not take --{option}; see {command} {name} --help")
    return Call(program or actions[name].programs[0], name, words, flags, options, over_all=program is None)


def _posting(
    program: str, config: str, words: list[str], files: list[str], flags: list[tuple[str, str]], options: dict[str, str]
) -> Call:
    """Sarracenia's `start CONFIG` and `foreground CONFIG` post too."""
    for option in options:
        raise ConfigError(f"posting does not take --{option}; see {command_of(program)} --help")
    if verb := next((word for word in words[:2] if word in ("start", "foreground", "once")), None):
        words.remove(verb)
        config = config or "".join(words[:1] and [words.pop(0)])
    return Call(program, "", words + files, flags, {"config": config}, over_all=False)


def _check_count(call: Call, action: Action, words: list[str]) -> None:
    wanted = action.words.split()
    too_many = len(words) > len(wanted) and "..." not in action.words
    if too_many or len(words) < sum(not word.startswith("[") for word in wanted):
        raise ConfigError(f"usage: {call.command} {call.action} {action.shown_words(call.over_all)}")


def _options_of(action: Action) -> dict[str, bool]:
    """Whether each takes a value."""
    return {option.partition("=")[0]: "=" in option for option in action.options.split()}


def _take_options(actions: dict[str, Action], argv: list[str]) -> tuple[dict[str, str], list[str]]:
    known = {name: takes for action in actions.values() for name, takes in _options_of(action).items()}
    options, rest = {}, []
    remaining = iter(argv)
    for word in remaining:
        name, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-") or name not in known:
            rest.append(word)
        elif known[name] and not equals:
            options[name] = next(remaining, "")
            if not options[name]:
                raise ConfigError(f"--{name} needs a value")
        else:
            options[name] = value
    return options, rest


def _no_action(command: str, actions: dict[str, Action], words: list[str]) -> str:
    from difflib import get_close_matches

    for word in words[:2]:
        if close := get_close_matches(word, actions, 1, 0.7):
            return f"no action {word}; did you mean {close[0]}?"
    return f"give one of these actions: {' '.join(actions)}. See {command} --help"
