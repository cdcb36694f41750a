"""sr_poll: each feed of a config on a thread of its own."""

import logging
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from sr_poll import backoff
from sr_poll.config.credentials import Credentials
from sr_poll.config.model import Config
from sr_poll.control import Control
from sr_poll.errors import Error
from sr_poll.poll.feed import Feed
from sr_poll.remote.pool import Pool

log = logging.getLogger(__name__)

STOP_GRACE = 3.0


def run(config: Config, control: Control) -> bool:
    credentials = Credentials()
    with closing(Pool(credentials)) as pool, ThreadPoolExecutor(len(config.members)) as threads:
        opened: list[Feed | Error] = []
        for member in config.members:
            try:
                opened.append(Feed(member, pool, credentials, control))
            except Error as error:
                opened.append(error)
        if not any(isinstance(feed, Feed) for feed in opened) and isinstance(opened[0], Error):
            raise opened[0]

        def run_feed(member: Config, feed: Feed | Error) -> bool:
            """One that cannot start fails alone, and is tried again."""
            failures = 0
            while isinstance(feed, Error):
                failures += 1
                log.error("%s: cannot start: %s", member.label, feed)
                control.not_started(member.feed, str(feed))
                if control.once or control.stopping.wait(backoff.FILE.delay(failures + 3)):
                    return False
                try:
                    feed = Feed(member, pool, credentials, control)
                    control.not_started(member.feed, None)
                except Error as error:
                    feed = error
            return feed.run()

        running = [threads.submit(run_feed, *pair) for pair in zip(config.members, opened, strict=True)]
        control.progress = lambda: (
            f"{sum(feed.announcer.announced for feed in opened if isinstance(feed, Feed)):,} announced"
        )
        control.ready()
        while wait(running, timeout=0.5).not_done:
            if control.stopping.is_set() and wait(running, timeout=STOP_GRACE).not_done:
                pool.close()  # a server that hangs must not hold up the stop
        return all(feed.result() for feed in running)
