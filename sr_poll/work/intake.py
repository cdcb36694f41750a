"""Giving work to a stage from outside its worker."""

import json
import logging
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from sr_poll.config.model import Config
from sr_poll.errors import ConfigError, Error, StateError
from sr_poll.model import DAY
from sr_poll.runtime.control import Run
from sr_poll.store.database import Database
from sr_poll.store.facts import Facts
from sr_poll.store.items import RUN, THEN, Items, real_path
from sr_poll.store.jobs import Job, Jobs
from sr_poll.system.wakeup import wake
from sr_poll.watch.stamps import look
from sr_poll.work.plan import Planner
from sr_poll.work.provenance import Provenance
from sr_poll.work.rerun import obstacle
from sr_poll.work.stage import Stage

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]
RUNS, RUNS_KEPT = "runs", 35 * DAY  # a fact: when each run was queued, by its key


class Intake:
    """Each call is on disk when it returns, and wakes the worker if it is running. Safe between threads."""

    def __init__(self, config: Config) -> None:
        self._stage = Stage(config)
        self._database = Database(config.state_file)
        self._provenance = Provenance(config.settings.watch)
        self._planner = Planner(self._stage, self._database, self._provenance.identify)

    def offer(self, paths: Iterable[AnyPath], run: Run | None = None) -> None:
        """Queue the matching steps for files that are whole, once for each version; or those for a `run`, once."""
        if run:
            return self._offer_run(list(map(real_path, paths)), run)
        with self._database.transaction():
            self._stage.resolve()
            for path in map(real_path, paths):
                # A file inside a directory item is left to the watcher, which waits for the whole directory.
                if self._stage.ignores(path) or self._stage.item_path(path) != path or os.path.isdir(path):
                    continue
                try:
                    stamp = look(path)
                except OSError as error:
                    raise StateError(f"cannot queue {path}: {error.strerror}") from error
                if stamp:
                    self._planner.admit(path, stamp, time.time(), was_offered=True)
        return wake(self._stage.config.state_dir)

    def _offer_run(self, paths: Sequence[str], run: Run) -> None:
        stage, facts, now = self._stage, Facts(self._database), time.time()
        if not (steps := stage.steps_for_run(run.expect)) and any(step.runs for step in stage.steps.values()):
            log.warning("no step of %s has `runs` that fit `%s`", stage.config.name, run.expect)
        with self._database.transaction():
            queued = {key: at for key, at in facts.get(RUNS, {}).items() if at > now - RUNS_KEPT}
            if steps and run.key not in queued:
                facts.set(RUNS, queued | {run.key: now})
                params = {"date": run.date, RUN: list(zip(paths, run.sources, strict=True))}
                for step in steps:
                    self._planner.add_by_hand(step, None, params, stage.followers(step.name, None), now)
        wake(stage.config.state_dir)

    def add(self, step: str, file: AnyPath | None, params: dict[str, Any]) -> int:
        """Queue a step and those after it, whether or not they have run before. Returns the job's id."""
        path = None if file is None else real_path(file)
        if path and not os.path.exists(path):
            raise ConfigError(f"there is no file {path}")
        try:
            json.dumps(params)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the parameters of a job must fit in JSON: {error}") from error
        then = self._stage.followers(step, path)
        id = self._planner.add_by_hand(self._stage.step(step), path, params, then, time.time())
        wake(self._stage.config.state_dir)
        return id

    def reset(self, step: str, file: AnyPath) -> str:
        """Run a step again on a file, given by its path or its base name. Returns its path."""
        with self._database.transaction():
            items, name = Items(self._database), os.fspath(file)
            found = [item] if (item := items.get(real_path(name))) else items.named(name, 20)
            found = [item for item in found if os.path.lexists(item.path)]
            if not found:
                raise ConfigError(f"{name} is not on record, or is no longer where it was processed")
            if len(found) > 1:
                raise ConfigError(f"give one of these paths: {', '.join(item.path for item in found)}")
            if self._stage.step(step) not in self._stage.steps_for(*found[0].paths):
                raise ConfigError(f"the step {step} does not apply to {name}; `add` runs it all the same")
            self._planner.reset(found[0], step, time.time())
        wake(self._stage.config.state_dir)
        return found[0].path

    def reset_job(self, id: int) -> Job:
        """Run a job again as it was, with its parameters, and then the steps that follow it."""
        with self._database.transaction():
            jobs, now = Jobs(self._database), time.time()
            if not (job := jobs.get(id)):
                raise Error(f"there is no job {id}")
            if job.status not in ("done", "failed"):
                raise Error(f"job {id} is {job.status}")
            if reason := obstacle(self._database, job):
                raise Error(f"job {id} cannot run again: {reason}")
            if job.file and THEN not in job.params:
                self.reset(job.step, job.file)
            else:
                self._stage.step(job.step)
                jobs.retry([id], now, any_status=True)
        wake(self._stage.config.state_dir)
        return job

    def close(self) -> None:
        self._provenance.close()
        self._database.close()


def add(config: AnyPath, step: str, /, file: AnyPath | None = None, **params: Any) -> int:
    """Queue a job for the config of that name or path. Returns its id."""
    from sr_poll.config.load import load

    with closing(Intake(load("work", os.fspath(config), writing=True))) as intake:
        return intake.add(step, file, params)
