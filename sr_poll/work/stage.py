"""What a config says: which steps a file gets, and where it goes afterwards."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from graphlib import TopologicalSorter

from sr_poll.config.model import Config, Step
from sr_poll.config.regex import Regex
from sr_poll.errors import ConfigError
from sr_poll.watch.tree import WatchedTree


class Stage(WatchedTree):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.steps = _in_order(config.steps)
        self._patterns = {step.name: [Regex(text, re.DOTALL) for text in step.files] for step in config.steps}
        self._steps_by_name = lru_cache(4096)(self._choose_steps)
        super().__init__(config.settings, (config.settings.move_to, config.settings.failed_to, config.state_dir))

    def resolve(self) -> None:
        super().resolve()
        self.move_to = self.settings.move_to and os.path.realpath(self.settings.move_to)
        self.failed_to = self.settings.failed_to and os.path.realpath(self.settings.failed_to)

    def step(self, name: str) -> Step:
        if name not in self.steps:
            raise ConfigError(f"{self.config.name} has no step {name!r}; it has: {', '.join(self.steps) or 'none'}")
        return self.steps[name]

    def steps_for(self, *paths: str) -> list[Step]:
        """For a file that has had these paths. Each comes after those that it follows."""
        return self._steps_by_name(*(path.rpartition("/")[2] for path in paths))

    def steps_for_run(self, expect: str) -> list[Step]:
        return [step for step in self.steps.values() if any(Regex(text).fullmatch(expect) for text in step.runs)]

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

    def _matches(self, step: Step, name: str) -> bool:
        return any(pattern.fullmatch(name) for pattern in self._patterns[step.name])


def _in_order(steps: Iterable[Step]) -> dict[str, Step]:
    by_name = {step.name: step for step in steps}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(by_name, ()))
    for step in by_name.values():
        sorter.add(step.name, *step.after)
    return {name: by_name[name] for name in sorter.static_order()}
