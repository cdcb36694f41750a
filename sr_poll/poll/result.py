"""What came of a pass."""

import time
from dataclasses import dataclass, field

from sr_poll.errors import RemoteError, Unreachable, stops_everything
from sr_poll.poll.reader import DirectoryView

LINE_MODE = "line_mode"


def cut_short(path: str, words: str) -> str:
    return f"the server lists only a part of {path}/, so other files there cannot be found: {words}"


def from_a_cache(path: str, cached_at: float) -> str:
    age = time.time() - cached_at
    return f"a cache gave its listing of {path}/ from {age:,.0f} s ago, and newer files show only when it renews that"


@dataclass
class PassResult:
    directories: int = 0
    files: int = 0
    new: int = 0
    problems: list[str] = field(default_factory=list)
    unreachable: bool = False
    complete: bool = True  # False: it was stopped
    hidden_modes: set[int | None] = field(default_factory=set)  # of what `chmod` left out
    own_directories: set[str] = field(default_factory=set)
    cached: dict[str, float] = field(default_factory=dict)  # the listings that a cache gave, and when it got each

    def note_look(self, view: DirectoryView) -> None:
        self.directories += 1
        self.files += len(view.files)
        self.hidden_modes.update(entry.mode for name, entry in view.hidden.items() if view.vetoed[name] == LINE_MODE)
        if view.is_own:
            self.own_directories.add(view.visit.path)
        if view.cached_at:
            self.cached[view.visit.path] = view.cached_at
        if view.cut_short:
            self.problems.append(cut_short(view.visit.path, view.cut_short))
        if view.unreadable:
            self.problems.append(
                f"{len(view.unreadable)} lines in the listing of {view.visit.path}/ cannot be read, "
                f"such as: {next(iter(view.unreadable))[:200]}"
            )
        if view.failed:
            name, reason = next(iter(view.failed.items()))
            self.problems.append(
                f"{len(view.failed)} in {view.visit.path}/ wait for the next pass, such as {name}: {reason}"
            )

    def oldest_copy(self, at_least: float = 0) -> str | None:
        """In words, if a cache gave a listing that is so old."""
        cached_at, path = min(((at, path) for path, at in self.cached.items()), default=(None, ""))
        return from_a_cache(path, cached_at) if cached_at and time.time() - cached_at >= at_least else None

    def note_unanswered(self, path: str, reasons: dict[str, str]) -> None:
        if reasons:
            name, reason = next(iter(reasons.items()))
            self.problems.append(
                f"cannot tell whether {len(reasons)} in {path}/ have changed, such as {name}: {reason}"
            )

    def note_failures(self, origin: str, failures: dict[str, RemoteError]) -> None:
        for path, error in sorted(failures.items()):
            if not (stops_everything(error) if self.directories else isinstance(error, Unreachable)):
                self.problems.append(f"cannot list {origin}{path}/: {error}")
            elif not self.unreachable:
                self.unreachable = True
                self.problems.insert(0, str(error))
