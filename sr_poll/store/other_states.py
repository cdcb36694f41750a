"""Reading the state of this user's other programs, which may share a directory with this one."""

import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from sr_poll.errors import StateError
from sr_poll.store.database import Database
from sr_poll.system import places

T = TypeVar("T")


class OtherStates:
    """Safe between threads. Their files are kept open until `close`, as they may be asked about every file."""

    def __init__(self) -> None:
        self._root, self._name = str(places.state_root()), places.state_file("", "").name
        self._lock = threading.Lock()
        self._open: dict[tuple[str, int], Database] = {}

    def ask(self, programs: Iterable[str], question: Callable[[Database], T | None]) -> list[T]:
        """The answers of those that have one, our own state included."""
        answers = []
        with self._lock:
            for path in self._state_files(programs):
                with suppress(OSError, StateError):
                    if answer := question(self._database(path)):
                        answers.append(answer)
        return answers

    def close(self) -> None:
        with self._lock:
            while self._open:
                self._open.popitem()[1].close()

    def _state_files(self, programs: Iterable[str]) -> list[str]:
        """Listed afresh, as a program that has just started may have stored this very file."""
        found = []
        for program in programs:
            with suppress(OSError):
                found += [
                    f"{self._root}/{program}/{name}/{self._name}" for name in os.listdir(f"{self._root}/{program}")
                ]
        return found

    def _database(self, path: str) -> Database:
        key = path, os.stat(path).st_ino
        if key not in self._open or self._open[key].is_a_copy:
            self._open[key] = Database(Path(path), read_only=True, statements=8)
        return self._open[key]
