"""A worker whose state cannot be written."""

import threading
from concurrent.futures import ThreadPoolExecutor

from sr_poll.runtime import context as frame
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.store.journal import unwritable_mark
from sr_poll.work.worker import StageWorker


def test_it_says_so_and_goes_on_later_with_no_file_lost_and_no_step_repeated(stages, monkeypatch):
    monkeypatch.setattr(frame, "STATE_RETRY", 0.05)
    monkeypatch.setattr(frame, "STATE_RECOVERED_AFTER", 0.05)
    out, control = stages.folder("out"), Control()
    step = stages.script("step", "until [ -e go ]; do sleep 0.02; done; touch ended")
    config = stages.config(step, move_to=out)
    with Context(config, control) as context, ThreadPoolExecutor(1) as threads:
        working = threads.submit(StageWorker(context).work)
        try:
            stages.move_in(stages.inbox / "before")
            stages.until(stages.runs)
            context.database.execute("PRAGMA query_only = ON")
            (stages.directory / "go").touch()
            stages.move_in(stages.inbox / "meanwhile")
            stages.until((stages.directory / "ended").exists)
            stages.until(unwritable_mark(config.state_file).exists)
            rounds = threading.Semaphore(0)
            monkeypatch.setattr(context, "heartbeat", rounds.release)
            assert all(rounds.acquire(timeout=30) for _ in range(5))
            context.database.execute("PRAGMA query_only = OFF")
            stages.until(lambda: len([*out.glob("[bm]*")]) == 2)
            stages.until(lambda: not context.health.is_unwritable and not context.health.topics())
        finally:
            control.stop()
        assert working.result()
    assert stages.runs() == ["step in/before", "step in/meanwhile"]
