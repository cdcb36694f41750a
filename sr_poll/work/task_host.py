"""Runs as a script, and calls one `task` function after another. A request and a reply are each a line of JSON."""

import importlib
import json
import os
import sys
import traceback
from functools import reduce
from typing import Any


def call(task: str, path: str | None, params: dict[str, Any]) -> str | None:
    """Why it failed, if it did."""
    module, _, name = task.partition(":")
    try:
        if module not in sys.modules:
            importlib.invalidate_caches()
        function: Any = reduce(getattr, name.split("."), importlib.import_module(module))
        result = function(*([] if path is None else [path]), **params)
        if hasattr(result, "__await__"):
            importlib.import_module("asyncio").run(result)
    except SystemExit as error:
        return f"exit {error.code}"[:500] if error.code else None
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"[:500]
    return None


def serve(directories: list[str]) -> None:
    # The channel arrives as standard input, where neither a task nor its children should find it.
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[:0] = directories
    for line in os.fdopen(channel, "rb"):
        task, path, params, variables = json.loads(line)
        os.environ.update(variables)
        failure = call(task, path, params)
        for name in variables:
            os.environ.pop(name, None)
        os.write(channel, json.dumps(failure).encode() + b"\n")


if __name__ == "__main__":
    serve(sys.argv[1:])
