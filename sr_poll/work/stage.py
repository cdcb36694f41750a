"""What a config says: which directories are watched, and which steps a file gets."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from graphlib import TopologicalSorter

from sr_poll.config.model import Config, Step
from sr_poll.errors import ConfigError

LEASES = ".sr_work"
TEMPORARY = ".srpart-"


class Stage:
    def __init__(self, config: Config) -> None:
        self.config, self.settings = config, config.settings
        self.steps = _in_order(config.steps)
        self._patterns = {step.name: [re.compile(text, re.DOTALL) for text in step.files] for step in config.steps}
        self._steps_by_name = lru_cache(4096)(self._choose_steps)
        self.resolve()

    def resolve(self) -> None:
        """Follow the symlinks of the configured directories as they are now."""
        settings = self.settings
        self.roots = sorted({os.path.realpath(path) for path in settings.watch})
        self.move_to = settings.move_to and os.path.realpath(settings.move_to)
        self.failed_to = settings.failed_to and os.path.realpath(settings.failed_to)
        self._not_watched = {self.move_to, self.failed_to, os.path.realpath(self.config.state_dir)} - {*self.roots}

    def step(self, name: str) -> Step:
        if name not in self.steps:
            raise ConfigError(f"{self.config.name} has no step {name!r}; it has: {', '.join(self.steps) or 'none'}")
        return self.steps[name]

    def steps_for(self, *paths: str) -> list[Step]:
        """For a file that has had these paths. Each comes after those that it follows."""
        return self._steps_by_name(*(path.rpartition("/")[2] for path in paths))

    def _choose_steps(self, *names: str) -> list[Step]:
        chosen: dict[str, Step] = {}
        for step in self.steps.values():
            matches = any(self._matches(step, name) for name in names)
            if matches or (not step.files and (not step.after or chosen.keys() & step.after)):
                chosen[step.name] = step
        return list(chosen.values())

    def followers(self, first: str, path: str | None) -> list[str]:
        """The steps that a job added by hand leads on to."""
        chain = [first]
        for step in self.steps.values():
            if {*chain} & {*step.after} and (not step.files or (path and self._matches(step, os.path.basename(path)))):
                chain.append(step.name)
        return chain[1:]

    def wants(self, path: str) -> bool:
        """A stage with no steps only passes files on."""
        return not self.steps or bool(self.steps_for(path))

    def ignores(self, path: str) -> bool:
        name = os.path.basename(path)
        return name == LEASES or TEMPORARY in name or name.startswith(".nfs0") or path in self._not_watched

    def locate(self, path: str) -> tuple[str | None, str]:
        """The watched directory that it is under, if any, and its name there."""
        for root in self.roots:
            if _is_under(path, root) and not any(
                _is_under(path, other) and _is_under(other, root) for other in self._not_watched if other
            ):
                return root, path[len(root) :].lstrip("/")
        return None, os.path.basename(path)

    def item_path(self, path: str) -> str:
        """With `directories`, whatever is inside a subdirectory belongs to that one item."""
        if not self.settings.directories:
            return path
        root, name = self.locate(path)
        return os.path.join(root, name.partition("/")[0]) if root else path

    def _matches(self, step: Step, name: str) -> bool:
        return any(pattern.fullmatch(name) for pattern in self._patterns[step.name])


def _is_under(path: str, directory: str) -> bool:
    return path.startswith(directory.rstrip("/") + "/")


def _in_order(steps: Iterable[Step]) -> dict[str, Step]:
    by_name = {step.name: step for step in steps}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for step in by_name.values():
        sorter.add(step.name, *step.after)
    return {name: by_name[name] for name in sorter.static_order()}
