"""Emptying a drop box whose files are announced already. Each has a marker, so none waits for `delete_after`."""

import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.downloading import SMALL, announced, whole
from bench.peers import start_rclone
from bench.process import verify
from bench.table import speed
from bench.trees import Tree


@contextmanager
def filled_box(lab, originals):
    with tempfile.TemporaryDirectory(dir=lab.served) as root:
        shutil.copytree(originals.root, root, dirs_exist_ok=True)
        for path in originals.root.iterdir():
            Path(root, f"{path.name}.done").touch()
        box = originals._replace(path=f"{originals.server.path}/{Path(root).name}", root=Path(root))
        yield box
        verify("names left in the box", len(list(box.root.iterdir())), 0)


def collect(lab, originals):
    with (
        filled_box(lab, originals) as box,
        announced(lab, box, "drop_box on", "done_file ${name}.done") as (user, queue, target),
    ):
        user.configure_reader("subscribe", queue, target, box.server.config_lines, "delete on")
        timing = user.run("sr_subscribe", "once", "bench", count=box.files)
        verify("whole files", whole(originals, target), box.files)
        return timing


def rclone(lab, originals):
    with filled_box(lab, originals) as box, lab.user() as user:
        with start_rclone(user, "move", box, target := user.home / "got") as process:
            timing = process.finish(box.files)
        verify("whole files of the peer", whole(originals, target), box.files)
        return timing


def drop_box(kind, files, lab):
    originals = lab.source(kind, Tree(lab.scaled(files), size=SMALL), far=True)
    work = f"Download and delete {originals.files:,} files of 4 KiB with their markers, far {kind.upper()}"
    yield speed(work, lab.median(collect, lab, originals), "rclone move", lab.peer(rclone, originals))


ROWS = {"collect-far-sftp": partial(drop_box, "sftp", 2000), "collect-far-ftp": partial(drop_box, "ftp", 100)}
