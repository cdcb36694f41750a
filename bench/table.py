"""Figures, their targets, and the lines of the table."""

from typing import NamedTuple

COLUMNS = ("Row", "Work", "Ours", "Beside", "Ratio", "Target", "Result", "Our CPU", "Our peak memory")
HEADER = f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|"


class Timing(NamedTuple):
    seconds: float
    count: float = 1  # of the things done in that time
    cpu: float | None = None  # seconds
    memory: float | None = None  # MB, at the peak
    unit: str = ""
    note: str = ""

    @property
    def rate(self):
        return self.count / self.seconds

    def __str__(self):
        time = f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{self.seconds * 1000:.0f} ms"
        text = f"{self.rate:,.{int(self.rate < 100)}f}{self.unit}/s, {time}" if self.count > 1 else time
        return f"{text} ({self.note})" if self.note else text


class Line(NamedTuple):
    work: str
    ours: str = ""
    beside: str = ""
    ratio: str = ""
    target: str = ""
    verdict: str = ""
    usage: Timing | None = None

    def markdown(self, row):
        cpu, memory = (self.usage.cpu, self.usage.memory) if self.usage else (None, None)
        usage = ("" if cpu is None else f"{cpu:.2f} s", f"{memory:.0f} MB" if memory else "")
        return f"| {' | '.join(cell or '-' for cell in (row, *self[:-1], *usage))} |"


def speed(work, ours, name, other, at_least=None):
    """Our rate as a multiple of the other's. `other` is None when peers are not run."""
    target = f"at least {at_least:g}x" if at_least else ""
    if other is None:
        return Line(work, str(ours), f"{name}: not run", target=target, usage=ours)
    ratio = ours.rate / other.rate
    result = verdict(ratio >= at_least) if at_least else ""
    return Line(work, str(ours), f"{name}: {other}", f"{ratio:.2f}x speed", target, result, ours)


def duration(work, ours, name, other, at_most):
    """Our time as a multiple of the other's."""
    ratio = ours.seconds / other.seconds
    target, result = f"at most {at_most:g}x", verdict(ratio <= at_most)
    return Line(work, str(ours), f"{name}: {other}", f"{ratio:.2f}x time", target, result, ours)


def under(work, value, limit, unit, usage=None):
    shown = f"{round(value, 3 if value < 10 else None):,g} {unit}"
    return Line(work, shown, target=f"under {limit:g} {unit}", verdict=verdict(value < limit), usage=usage)


def verdict(met):
    return "met" if met else "MISSED"
