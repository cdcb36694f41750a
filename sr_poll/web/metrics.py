"""The summaries as Prometheus metrics."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from sr_poll.errors import StateError
from sr_poll.model import printable
from sr_poll.operations.status import Summary, reading
from sr_poll.store.totals import ALL_TIME, Totals
from sr_poll.web.board import HEALTHS

LABELS = ("program", "config", "feed")
# Of two digits, as stored delays are.
DELAY_BUCKETS = (1.0, 3.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 10_000.0, 86_000.0, "+Inf")

STORED: dict[str, tuple[str, Callable[[Summary], float | None]]] = {
    "files_total": ("Files announced, downloaded or processed.", lambda feed: feed.files_total),
    "backlog": ("Announcements, queued messages and jobs that are not done.", lambda feed: feed.backlog),
    "queue_depth": (
        "Messages in a subscriber's queue, or taken from it and not finished.",
        lambda feed: feed.queued if feed.traits.consumes and (feed.queue_counted or feed.queued) else None,
    ),
    "oldest_waiting_seconds": (
        "The age of the oldest of the backlog.",
        lambda feed: max(0, time.time() - feed.waiting_since) if feed.waiting_since else None if feed.backlog else 0,
    ),
    "held": ("Announcements that no queue is bound to.", lambda feed: feed.held),
    "failed": ("Jobs that were set aside, and announcements that failed.", lambda feed: feed.failed),
    "missing_files": ("Expected files that are overdue.", lambda feed: len(feed.missing)),
    "good_pass_timestamp_seconds": ("When a pass or a round of work last went well.", lambda feed: feed.good_pass_at),
    "new_file_timestamp_seconds": ("When the last new file came.", lambda feed: feed.new_file_at),
}


def exposition(feeds: Sequence[Summary]) -> bytes:
    return generate_latest(_Feeds(feeds))


class _Feeds(Collector):
    def __init__(self, feeds: Sequence[Summary]) -> None:
        self._feeds = feeds

    def collect(self) -> Iterator[Metric]:
        running = GaugeMetricFamily("sr_poll_running", "1 while the service runs.", labels=LABELS)
        health = GaugeMetricFamily("sr_poll_health", "1 for the state that it is in.", labels=(*LABELS, "state"))
        for feed in self._feeds:
            running.add_metric(_labels(feed), feed.pid is not None)
            for state in HEALTHS:
                health.add_metric([*_labels(feed), state], feed.health == state)
        yield from (running, health)
        # Zeros for a state that cannot be read would pass for an empty backlog and a counter reset.
        readable = [feed for feed in self._feeds if all(trouble.topic != "state" for trouble in feed.troubles)]
        for name, (text, value_of) in STORED.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"sr_poll_{name}", text, labels=LABELS)
            for feed in readable:
                if (value := value_of(feed)) is not None:
                    family.add_metric(_labels(feed), value)
            yield family
        yield from _totals(readable)


def _totals(feeds: Sequence[Summary]) -> tuple[Metric, Metric]:
    volume = CounterMetricFamily("sr_poll_bytes_total", "The size of the files in sr_poll_files_total.", labels=LABELS)
    delay = HistogramMetricFamily("sr_poll_delay_seconds", "The delay of each new file.", labels=LABELS)
    for feed in feeds:
        with suppress(StateError), reading(feed) as database:
            total, delays = Totals(database).all_time(), Totals(database).delays(ALL_TIME)
            volume.add_metric(_labels(feed), total.bytes)
            buckets = [(str(top), sum(files for each, files in delays if each <= float(top))) for top in DELAY_BUCKETS]
            delay.add_metric(_labels(feed), buckets, total.delay_total)
    return volume, delay


def _labels(feed: Summary) -> list[str]:
    return [f"sr_{feed.program}", printable(feed.name), printable(feed.feed)]
