"""From a command line to an action, and from its errors to an exit status."""

import gc
import os
import sys
from importlib import import_module

from sr_poll import __version__
from sr_poll.cli.actions import ACTIONS, Action
from sr_poll.cli.call import Call, report_failure
from sr_poll.errors import ConfigError, Error


def sr_poll() -> int:
    return main("poll", sys.argv[1:])


def sr_subscribe() -> int:
    return main("subscribe", sys.argv[1:])


def sr_sarra() -> int:
    return main("sarra", sys.argv[1:])


def sr_work() -> int:
    return main("work", sys.argv[1:])


def main(program: str, argv: list[str]) -> int:
    gc.set_threshold(100_000, 5, 5)  # imports and listings make many objects, and little garbage
    try:
        status = _run(program, argv)
        sys.stdout.flush()
        gc.freeze()  # or the interpreter goes over every object again as it ends
        return status
    except Error as error:
        return report_failure(program, error)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `sr_poll ls URL | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _run(program: str, argv: list[str]) -> int:
    actions = {name: action for name, action in ACTIONS.items() if program in action.programs}
    if not argv or {"-h", "-help", "--help"} & set(argv) or argv == ["help"]:
        from sr_poll.cli.usage import usage

        print(usage(program, actions, argv))
        return 0 if argv else 2
    if {"-V", "-version", "--version"} & set(argv):
        print(f"sr_{program} {__version__}")
        return 0
    call = _parse(program, actions, argv)
    module, function = actions[call.action].function.split(":")
    status: int = getattr(import_module(f"sr_poll.cli.{module}"), function)(call)
    return status


def _parse(program: str, actions: dict[str, Action], argv: list[str]) -> Call:
    end = argv.index("--") if "--" in argv else len(argv)
    options, words = _take_options(actions, argv[:end])
    flags: list[tuple[str, str]] = []
    if any(word.startswith("-") for word in words):
        from sr_poll.config.read.flags import split

        found, rest = split(program, words)
        flags, words = list(found), list(rest)
    words += argv[end + 1 :]
    name = next((word for word in words[:2] if word in actions), None)
    if name is None:
        raise ConfigError(_no_action(program, actions, words))
    words.remove(name)
    action = actions[name]
    for option in options.keys() - _options_of(action).keys():
        raise ConfigError(f"{name} does not take --{option}; see sr_{program} {name} --help")
    wanted = action.words.split()
    too_many = len(words) > len(wanted) and "..." not in action.words
    if too_many or len(words) < sum(not word.startswith("[") for word in wanted):
        raise ConfigError(f"usage: sr_{program} {name} {action.words}")
    return Call(program, name, words, flags, options)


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


def _no_action(program: str, actions: dict[str, Action], words: list[str]) -> str:
    from difflib import get_close_matches

    for word in words[:2]:
        if close := get_close_matches(word, actions, 1, 0.7):
            return f"no action {word}; did you mean {close[0]}?"
    return f"give one of these actions: {' '.join(actions)}. See sr_{program} --help"
