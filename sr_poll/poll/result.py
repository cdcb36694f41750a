"""What came of a pass."""

from dataclasses import dataclass, field

from sr_poll.errors import RemoteError, Unreachable
from sr_poll.poll.reader import Look


@dataclass
class PassResult:
    directories: int = 0
    files: int = 0
    new: int = 0
    problems: list[str] = field(default_factory=list)
    unreachable: bool = False
    complete: bool = True  # False: it was stopped

    def note_look(self, look: Look) -> None:
        self.directories += 1
        self.files += len(look.files)
        if look.unreadable:
            self.problems.append(
                f"{len(look.unreadable)} lines in the listing of {look.visit.path}/ cannot be read, "
                f"such as: {next(iter(look.unreadable))[:200]}"
            )
        if look.failed:
            name, reason = next(iter(look.failed.items()))
            self.problems.append(
                f"{len(look.failed)} in {look.visit.path}/ wait for the next pass, such as {name}: {reason}"
            )

    def note_failures(self, origin: str, failures: dict[str, RemoteError]) -> None:
        for path, error in sorted(failures.items()):
            if not isinstance(error, Unreachable):
                self.problems.append(f"cannot list {origin}{path}/: {error}")
            elif not self.unreachable:
                self.unreachable = True
                self.problems.insert(0, str(error))
