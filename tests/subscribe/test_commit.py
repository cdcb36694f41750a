"""How long a finished download waits for others to share its commit. The clock is the test's."""

from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from sr_poll.subscribe.download import commit
from sr_poll.subscribe.download.commit import ENOUGH, GATHER, LULL


@pytest.mark.parametrize(
    ("waiting", "arrivals", "waited"),
    [
        (0, [], 0),  # the next to come after a rest goes at once
        (ENOUGH, [], 0),
        (1, [3, 2, 0, 9], 3 * LULL),
        (1, [ENOUGH, 1], LULL),
        (1, [1] * 1000, GATHER),
    ],
)
def test_files_gather_only_while_more_keep_coming(monkeypatch, waiting, arrivals, waited):
    queue, slept, arrivals = SimpleQueue(), [], iter(arrivals)

    def come(count):
        for _ in range(count):
            queue.put(None)

    def sleep(seconds):
        slept.append(seconds)
        come(next(arrivals))

    monkeypatch.setattr(commit, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: round(sum(slept), 6)))
    come(waiting)
    commit._let_gather(queue)
    assert sum(slept) == pytest.approx(waited)
