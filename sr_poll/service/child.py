"""A worker process, as its supervisor sees it."""

import json
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from sr_poll.errors import ConfigError, Error
from sr_poll.service.worker import Plan

LONGEST_LINE = 100_000


class Child:
    def __init__(
        self, plan: Plan, instance: int, lock: int, relay: Callable[[str], None] | None, on_news: Callable[[], None]
    ) -> None:
        """`relay` takes each line of its output; without one, it writes where we do."""
        self.instance, self.started = instance, time.monotonic()
        self.ready = self.completed = False
        self.heard_at = self.started
        self.ended = threading.Event()
        self.error: Error | None = None
        self.not_started: dict[str, str] = {}  # why, for each such feed
        self._on_news = on_news
        (their_lifeline, lifeline), (answers, their_answers) = os.pipe(), os.pipe()
        label = [f"sr_{plan.config.program}", plan.config.name, str(instance)]  # for `ps`
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-u",
                "-m",
                "sr_poll.service.worker",
                *label,
                str(their_lifeline),
                str(their_answers),
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if relay else None,
            stderr=subprocess.STDOUT if relay else None,
            pass_fds=(their_lifeline, their_answers, lock),
        )
        os.close(their_lifeline)
        os.close(their_answers)
        self._relaying = None
        if relay and self.process.stdout:
            self._relaying = threading.Thread(target=_relay, args=(self.process.stdout, relay), daemon=True)
            self._relaying.start()
        threading.Thread(target=self._attend, args=(lifeline, answers, (plan, instance, lock)), daemon=True).start()

    def why_it_ended(self) -> Error:
        status = self.process.returncode
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return self.error or Error(f"worker {self.instance} {how}")

    def _attend(self, lifeline: int, answers: int, orders: object) -> None:
        listening = threading.Thread(target=self._listen, args=[answers], daemon=True)
        listening.start()
        with suppress(BrokenPipeError), open(lifeline, "wb") as pipe:
            pickle.dump(orders, pipe)
            pipe.flush()
            self.process.wait()
        self.process.wait()
        for reader in filter(None, (listening, self._relaying)):
            reader.join(1)  # something that a plugin forked may keep the pipe open
        self.ended.set()
        self._on_news()

    def _listen(self, answers: int) -> None:
        with open(answers) as pipe:
            for news in map(json.loads, pipe):
                self.heard_at = time.monotonic()
                self.ready = self.ready or "ready" in news
                self.completed = news.get("completed", self.completed)
                if "error" in news:
                    self.error = (ConfigError if news.get("bad_config") else Error)(news["error"])
                if "feed" in news:
                    known = {**self.not_started, news["feed"]: news["reason"]}
                    self.not_started = {feed: reason for feed, reason in known.items() if reason}
                self._on_news()


def _relay(output: IO[bytes], relay: Callable[[str], None]) -> None:
    with output:
        while line := output.readline(LONGEST_LINE):
            relay(line.decode(errors="replace").rstrip("\n"))
