"""The two clocks, in one value so that tests can move them."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Clock(NamedTuple):
    now: Callable[[], float] = time.time  # may jump
    steady: Callable[[], float] = time.monotonic  # never jumps, and is the same for all processes until a reboot
