"""Keeps messages about the same target in the order in which they came."""

from collections import deque

from sr_poll.subscribe.task import Task
from sr_poll.system.files import is_inside

OF_WHOLE_DIRECTORIES = ("rename", "remove_directory")


class PathOrder:
    """A task stands in one line for each path that it may touch, and starts when it is first in all of them."""

    def __init__(self) -> None:
        self._lines: dict[str, deque[Task]] = {}
        self._paths: dict[Task, set[str]] = {}
        self._directories: dict[Task, set[str]] = {}  # all that is inside these is touched too

    def join(self, task: Task, duplicate_key: str | None = None) -> bool:
        """Whether it may start now. Those that may be duplicates take turns too, or none would be seen to be one."""
        own = {task.placement.target, task.other.target} if task.other else {task.placement.target}
        paths = set(own)
        for directories in self._directories.values():
            paths.update(directory for directory in directories if any(is_inside(path, directory) for path in own))
        if task.announcement.operation in OF_WHOLE_DIRECTORIES:
            paths |= {path for path in self._lines if any(is_inside(path, directory) for directory in own)}
            self._directories[task] = own
        if duplicate_key:
            paths.add(duplicate_key)
        self._paths[task] = paths
        is_first = self._lines.keys().isdisjoint(paths)
        for path in paths:
            self._lines.setdefault(path, deque()).append(task)
        return is_first

    def is_alone(self, task: Task) -> bool:
        """Whether it waits for none, and none for it."""
        return all(len(self._lines[path]) == 1 for path in self._paths.get(task, ()))

    def beside(self, task: Task) -> set[Task]:
        """The others that stand in any of its lines."""
        return {each for path in self._paths.get(task, ()) for each in self._lines[path]} - {task}

    def leave(self, task: Task) -> list[Task]:
        """Returns those that may start now."""
        self._directories.pop(task, None)
        next_up = set()
        for path in self._paths.pop(task, ()):
            line = self._lines[path]
            line.popleft()
            if line:
                next_up.add(line[0])
            else:
                del self._lines[path]
        return [each for each in next_up if all(self._lines[path][0] is each for path in self._paths[each])]
