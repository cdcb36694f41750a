"""The files that are served. All are a day old."""

import os
import random
import shutil
import time
from typing import NamedTuple

from tests.rig.commands import DAY_OLD

LINKS_TO_A_FILE = 30_000  # file systems limit them


class Tree(NamedTuple):
    files: int
    per_directory: int = 0  # 0 for one directory
    size: int = 0  # if given, each file has bytes of its own; otherwise they are links, which are quick to make
    per_parent: int = 0  # if given, the directories lie one level deeper, so many in each

    @property
    def name(self):
        return f"{self.files:07}-{self.per_directory:04}-{self.size:09}-{self.per_parent:03}"

    def path(self, number):
        directory = f"d{number // self.per_directory:04}/" if self.per_directory else ""
        parent = f"p{number // self.per_directory // self.per_parent:04}/" if self.per_parent else ""
        return f"{parent}{directory}obs_{number:07}.grib2"

    def paths(self):
        return map(self.path, range(self.files))

    def build(self, root):
        """Does nothing if it is there already."""
        if root.exists():
            return root
        unfinished = root.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        for number, name in enumerate(self.paths()):
            path = f"{unfinished}/{name}"
            if number % (self.per_directory or self.files) == 0:
                os.makedirs(os.path.dirname(path))
            if self.size or number % LINKS_TO_A_FILE == 0:
                original = _write(path, self.size or 1024, random.Random(number))
            else:
                os.link(original, path)
        unfinished.rename(root)
        os.sync()  # or the first timing would pay for it
        return root


def _write(path, size, noise):
    with open(path, "wb") as file:
        for start in range(0, size, 2**20):
            file.write(noise.randbytes(min(2**20, size - start)))
    os.utime(path, (time.time() - DAY_OLD,) * 2)
    return path
