"""Runs `poll_script_command` at each pass, and announces each local file whose path it prints.

Paths are announced under `post_base_url` (or `destination`), less `post_base_dir`.
The command may take `poll_script_timeout` (10m).
"""

import os
import shlex
import stat
import subprocess

from sr_poll.plugin import Parent, time_to_text


class Script:
    def __init__(self, parent: Parent) -> None:
        self.command = shlex.split(parent.option("poll_script_command"))
        self.timeout = parent.duration_from_str(parent.option("poll_script_timeout", "10m"))

    def do_poll(self, parent: Parent) -> bool:
        run = subprocess.run(self.command, stdin=subprocess.DEVNULL, capture_output=True, timeout=self.timeout)
        if run.returncode:
            raise RuntimeError(
                f"{self.command[0]} ended with status {run.returncode}: {os.fsdecode(run.stderr[-500:])}"
            )
        for line in filter(None, run.stdout.split(b"\n")):
            announce(parent, os.path.abspath(os.fsdecode(line)))
        return True


def announce(parent: Parent, path: str) -> None:
    try:
        facts = os.stat(path)
    except OSError as error:
        parent.logger.warning("poll_script: %s is not announced: %s", path, error.strerror)
        return
    if not stat.S_ISREG(facts.st_mode):
        return
    base = (parent.post_base_dir or "").rstrip("/")
    parent.post(
        None,
        parent.post_base_url or parent.destination,
        path.removeprefix(base) if path.startswith(base + "/") else path,
        parent.to_clusters,
        partstr=f"1,{facts.st_size},1,0,0",
        mtime=time_to_text(facts.st_mtime),
        atime=time_to_text(facts.st_atime),
        mode=stat.S_IMODE(facts.st_mode),
    )


plugin = Script
