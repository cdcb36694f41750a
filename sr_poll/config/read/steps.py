"""The steps of sr_work."""

import re
import shlex
from collections.abc import Callable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from sr_poll.config import patterns, values, vocabulary
from sr_poll.config.lines import Line, blaming, refuse
from sr_poll.config.model import Origin, Step

_SHELL_OPERATORS = frozenset({"|", "||", "&&", ">", ">>", "<", "2>", "2>&1"})


class WrittenStep(NamedTuple):
    origin: Origin
    lines: list[Line]  # a `run` that was not written as a list has no given words
    params: dict[str, Any]


def _task(text: str) -> str:
    if not re.fullmatch(r"[^:]+:[\w.]+", text):
        raise ValueError(f"'{text}' does not name a function; write it as module:function")
    return text


def _resource(text: str) -> str:
    return text.upper() if text.lower() == "exclusive" else values.word(text)


_SINGLE: dict[str, Callable[[str], Any]] = {
    "name": values.safe_name,
    "task": _task,
    "resource": _resource,
    "timeout": values.time_limit,
    "retries": values.count,
    "retry_delay": values.duration,
    "priority": values.priority,
}
_KEYS = (*_SINGLE, "files", "runs", "run", "after", "email", "params")


def build_steps(
    written: Sequence[WrittenStep], defaults: dict[str, Any], substitute: Callable[[str], str]
) -> tuple[Step, ...]:
    steps: dict[str, Step] = {}
    for each in written:
        step = _step(each, defaults, substitute)
        if step.name in steps:
            raise refuse(step.origin, f"step '{step.name}' is already at {steps[step.name].origin}; rename one")
        steps[step.name] = step
    _check_order(steps)
    return tuple(steps.values())


def _step(written: WrittenStep, defaults: dict[str, Any], substitute: Callable[[str], str]) -> Step:
    fields = dict(defaults)
    for line in written.lines:
        key = line.name.lower().replace("-", "_")
        if key not in _KEYS:
            guess = vocabulary.closest(line.name, _KEYS)
            advice = f"did you mean '{guess}'?" if guess else f"a step has {', '.join(_KEYS)}"
            raise refuse(line.origin, f"unknown key '{line.name}' in a step; {advice}")
        with blaming(line.origin, key):
            words = _split_command(line.text) if line.given_words is None else line.given_words
            fields[key] = _value(key, [substitute(word) for word in words])
    if "name" not in fields:
        raise refuse(written.origin, "this step has no name, which its record is kept under; add `name: ...`")
    if ("run" in fields) == ("task" in fields):
        raise refuse(written.origin, f"step '{fields['name']}' needs either `run` or `task`; write exactly one")
    if "runs" in fields:
        if "files" in fields:
            raise refuse(written.origin, f"step '{fields['name']}' has both `files` and `runs`; make two steps of it")
        fields["files"] = ("",)
    return Step(origin=written.origin, params=written.params, **fields)


def _split_command(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError:
        raise ValueError("a quote is not closed; close it, or write the command as a list") from None
    if _SHELL_OPERATORS.intersection(shlex.split(text, posix=False)):
        raise ValueError("commands run without a shell; put pipes and redirections in a script")
    return words


def _value(key: str, words: list[str]) -> Any:
    if key == "email":
        return values.addresses(" ".join(words))
    if key == "after":
        return tuple(dict.fromkeys(name for word in words for name in word.replace(",", " ").split()))
    if key == "runs" and (not any(words) or " ".join(words).lower() in values.BOOLEANS):
        raise ValueError("write patterns for the subscriber's `expect` lines, or ['.*'] for all")
    if key in ("files", "runs"):
        for word in words:
            patterns.refuse_any(word)
        # Empty words do not get here. No name is empty, so this matches none, where () would match all.
        return tuple(map(values.regex, words)) or ("",)
    if not words or not words[0]:
        raise ValueError("the value is missing; write one, or remove the line")
    if key == "run":
        return (values.path(words[0]) if "/" in words[0] else words[0], *words[1:])
    if words[1:]:
        raise ValueError("it takes one value, not a list")
    return _SINGLE[key](words[0])


def _check_order(steps: dict[str, Step]) -> None:
    for step in steps.values():
        for name in step.after:
            if name not in steps:
                raise refuse(step.origin, f"after: there is no step '{name}'; write one of {', '.join(steps)}")
            if step.runs and steps[name].runs:
                raise refuse(step.origin, f"step '{step.name}' gets the runs of '{name}' by `after`; remove its `runs`")
    try:
        TopologicalSorter({name: step.after for name, step in steps.items()}).prepare()
    except CycleError as error:
        circle = error.args[1]
        cause = f"after: the steps {' -> '.join(circle)} wait for each other; remove one `after`"
        raise refuse(steps[circle[0]].origin, cause) from None
