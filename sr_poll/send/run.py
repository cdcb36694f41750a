"""One instance of sr_sender. Each customer has a thread, a queue, a state and connections of its own."""

import logging
import threading
from concurrent.futures import FIRST_EXCEPTION, Future, wait

from sr_poll import backoff
from sr_poll.config.model import Config
from sr_poll.errors import Error
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control, Offer
from sr_poll.send.sender import Sender
from sr_poll.subscribe.deliver import Deliverer, Done
from sr_poll.subscribe.pipeline import Pipeline
from sr_poll.subscribe.run import consume

log = logging.getLogger(__name__)


def run(config: Config, control: Control, _offer: Offer | None = None) -> bool:
    if not config.feeds:
        return consume(config, control, _deliverers)
    customers = [_Customer(each, control) for each in config.feeds]
    errors = [customer.first_start.result() for customer in customers]
    if errors[0] and all(errors):
        control.stop()
        raise errors[0]
    control.ready(lambda: f"{sum(each.pipeline.delivered for each in customers if each.pipeline):,} uploaded")
    running = [customer.went_well for customer in customers]
    if wait(running, return_when=FIRST_EXCEPTION).not_done and not control.once:
        control.stop()  # the worker ends with that error, and its supervisor replaces it
    wait(running)
    results = [each.result() for each in running]
    return all(results)


def _deliverers(context: Context, done: Done) -> list[Deliverer]:
    return [Sender(context, done)]


class _Customer:
    """One that cannot start fails alone, and is tried again."""

    def __init__(self, config: Config, control: Control) -> None:
        self._config, self._control, self._failures = config, control, 0
        self.pipeline: Pipeline | None = None
        self.first_start: Future[Error | None] = Future()
        self.went_well: Future[bool] = Future()
        threading.Thread(target=self._run, name=f"feed {config.label}", daemon=True).start()

    def _run(self) -> None:
        try:
            self.went_well.set_result(self._serve())
        except BaseException as error:
            self.went_well.set_exception(error)
            if not self.first_start.done():
                self.first_start.set_result(None)

    def _serve(self) -> bool:
        control = self._control
        while True:
            try:
                return consume(self._config, control, _deliverers, self._started)
            except Error as error:
                if self.pipeline:
                    raise
                log.error("%s: cannot start: %s", self._config.label, error)
                control.not_started(self._config.feed, str(error))
                if not self._failures:
                    self.first_start.set_result(error)
                self._failures += 1
            if control.once or control.stopping.wait(backoff.FILE.delay(self._failures + 3)):
                return False

    def _started(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        if self._failures:
            self._control.not_started(self._config.feed, None)
        else:
            self.first_start.set_result(None)
