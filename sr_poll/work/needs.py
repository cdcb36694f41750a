"""Which local files this user's stages have yet to finish with, whether or not they are running."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from sr_poll.config.load import as_last_run, names_in_use
from sr_poll.config.programs import PROCESSORS
from sr_poll.store.database import Database
from sr_poll.store.items import RUN, Items, real_path
from sr_poll.store.jobs import Jobs
from sr_poll.system import places
from sr_poll.work.stage import Stage
from sr_poll.work.unseen import awaits


class _Known(NamedTuple):
    stage: Stage | None  # None if its config is gone
    database: Database


class StepNeeds:
    """Raises if a stage's state or config cannot be read, as nothing then shows what it needs."""

    def __init__(self, awaiting_run: Mapping[str, Collection[str]]) -> None:
        """`awaiting_run` has the remote files of runs that are yet to be handed over, by their `expect` line."""
        self._stages: list[_Known] = []
        self._of_runs: set[str] = set()  # by source, since a file may be moved aside while its run waits
        with ExitStack() as opened:
            for program in PROCESSORS:
                for name in names_in_use(program):
                    database = opened.enter_context(Database(places.state_file(program, name), read_only=True))
                    config = as_last_run(program, name)
                    self._stages.append(_Known(Stage(config) if config else None, database))
                    jobs = Jobs(database).unfinished_without_file()
                    self._of_runs.update(source for job in jobs for _, source in job.params.get(RUN, ()))
            self.close = opened.pop_all().close
        for expect, sources in awaiting_run.items():
            if any(each.stage and each.stage.steps_for_run(expect) for each in self._stages):
                self._of_runs.update(sources)
        self.watched = {root for each in self._stages if each.stage for root in each.stage.roots}

    def needs(self, path: str, source: str) -> bool:
        """A job on it waits, runs or was set aside, or a stage that watches it has not come to it."""
        if source in self._of_runs:
            return True
        path = real_path(path)
        for stage, database in self._stages:
            if any(job.status != "done" for job in Jobs(database).find(name=path, limit=None)):
                return True
            if not (stage and stage.locate(path)[0]):
                continue
            if stage.item_path(path) != path:  # without it, its directory would be a new item
                return True
            if awaits(stage, Items(database), path):
                return True
        return False
