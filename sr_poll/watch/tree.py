"""The watched directories: where they really are, and what in them counts."""

import os
from collections.abc import Iterable

from sr_poll.config.settings import Settings
from sr_poll.system.files import TEMPORARY, is_inside

LEASES = ".sr_work"  # where workers that share a directory keep their leases


class WatchedTree:
    def __init__(self, settings: Settings, left_out: Iterable[str | os.PathLike[str] | None] = ()) -> None:
        """`left_out` are directories that are not watched, even if they lie beneath one that is."""
        self.settings, self._left_out = settings, list(filter(None, left_out))
        self.resolve()

    def resolve(self) -> None:
        """Follow the symlinks of the configured directories as they are now."""
        self.roots = sorted({os.path.realpath(path) for path in self.settings.watch})
        self._not_watched = {os.path.realpath(path) for path in self._left_out} - {*self.roots}

    def ignores(self, path: str) -> bool:
        name = os.path.basename(path)
        return name == LEASES or TEMPORARY in name or name.startswith(".nfs0") or path in self._not_watched

    def enters(self, directory: str) -> bool:
        """Whether what is in a subdirectory counts."""
        return True

    def locate(self, path: str) -> tuple[str | None, str]:
        """The watched directory that it is under, if any, and its name there."""
        for root in self.roots:
            if (
                path != root
                and is_inside(path, root)
                and not any(is_inside(path, other) and is_inside(other, root) for other in self._not_watched)
            ):
                return root, path[len(root) :].lstrip("/")
        return None, os.path.basename(path)

    def item_path(self, path: str) -> str:
        """With `directories`, whatever is inside a subdirectory belongs to that one item."""
        if not self.settings.directories:
            return path
        root, name = self.locate(path)
        return os.path.join(root, name.partition("/")[0]) if root else path
