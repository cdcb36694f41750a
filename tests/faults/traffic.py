"""Files that keep arriving on a source, and the comparison with what was delivered."""

import hashlib
import os
import random
import threading
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.rig.commands import put

REWRITES = 0.15


def digest(data):
    return hashlib.sha256(data).hexdigest()


class Traffic:
    """A file is delivered when its latest content is in one of `outputs`. Base names are unique."""

    def __init__(self, root, outputs, landings, seed, rate):
        self.root, self.outputs, self._landings, self._rate = root, outputs, landings, rate
        self.staging = root.with_name(root.name + ".staging")
        self.latest, self.written = {}, 0
        self._random = random.Random(seed)
        self._versions = defaultdict(set)
        self._undelivered, self._rewritable = {}, []
        self._seen, self._read_to = Counter(), 0
        self._lock, self._flowing, self._ending = threading.RLock(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def content(self, name, size):
        """New content, which from now on is what `name` must end up with."""
        with self._lock:
            data = self._random.randbytes(size)
            self.latest[name] = self._undelivered[name] = digest(data)
            self._versions[Path(name).name].add(digest(data))
            self.written += 1
            return data

    def write(self, name=None, size=None, age=None):
        with self._lock:
            name = name or f"f{self.written:06}"
            size = size or int(2 ** self._random.uniform(4, 17))
            os.replace(put(self.staging, name, self.content(name, size), age), self.root / name)
            return name

    def burst(self, count):
        """They appear all at once."""
        folder = f"burst{self.written}"
        for number in range(count):
            name = f"{folder}/{folder}.{number}"
            put(self.staging, name, self.content(name, 20))
        os.replace(self.staging / folder, self.root / folder)

    @contextmanager
    def flowing(self):
        self._flowing.set()
        try:
            yield
        finally:
            self.pause()

    def pause(self):
        with self._lock:
            self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def close(self):
        self._ending.set()
        self._thread.join()

    def awaited(self):
        with self._lock:
            return dict(self._undelivered)

    def has_delivered(self, awaited):
        """Takes the delivered out of `awaited`, up to the first that is not."""
        with self._lock:
            for name, wanted in list(awaited.items()):
                if self._undelivered.get(name) == wanted:
                    if wanted not in self._copies(name):
                        return False
                    del self._undelivered[name]
                    if name.startswith("f"):
                        self._rewritable.append(name)
                del awaited[name]
            return True

    def has_landed(self, name):
        """Whether the plugins have seen its latest content."""
        return f"{name} {self.latest[name]}\n" in self._landings.read_text()

    def remove_delivered(self, keep):
        """As a real source and a real consumer do."""
        with self._lock:
            self.has_delivered(self.awaited())
            while len(self._rewritable) > keep:
                name = self._rewritable.pop(0)
                del self.latest[name]
                for folder in (self.root, *self.outputs):
                    (folder / name).unlink(missing_ok=True)

    def compare(self, read=()):
        """Lost, corrupt and repeated. The last two count landings since the last comparison. `read` is checked too."""
        lost = [name for name, wanted in self.latest.items() if wanted not in self._copies(name)]
        corrupt = {name for name in lost if self._copies(name) - self._versions[Path(name).name]}
        with self._landings.open() as notes:
            notes.seek(self._read_to)
            landed = [tuple(line.split()) for line in notes.read().splitlines()]
            self._read_to = notes.tell()
        corrupt |= {name for name, found in (*landed, *read) if found not in self._versions[name]}
        before = len(self._seen)
        self._seen.update(landed)
        return lost, sorted(corrupt), len(landed) - (len(self._seen) - before)

    def _copies(self, name):
        found = set()
        for output in self.outputs:
            with suppress(FileNotFoundError):
                found.add(digest((output / name).read_bytes()))
        return found

    def _run(self):
        while not self._ending.wait(1 / self._rate):
            with self._lock:
                if not self._flowing.is_set():
                    continue
                if self._rewritable and self._random.random() < REWRITES:
                    name = self._rewritable.pop(self._random.randrange(len(self._rewritable)))
                    self.write(name, (self.root / name).stat().st_size + 1)
                else:
                    self.write()
