"""Loaded by each process of a chain. It steps the wall clock and fills the disk, for those processes alone."""

import ctypes
import json
import os
import resource
import sys
import threading
import time
from pathlib import Path

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1
real_time, conditions = time.time, {}


def follow(path):
    while True:
        conditions.update(json.loads(path.read_text()))
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (0 if conditions.get("disk_full") else hard, hard))
        time.sleep(0.1)


if os.geteuid() == 0 and sys.platform == "linux":  # so that permissions bind our children, as they do other users
    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0)
if "sr_poll.service.worker" in sys.orig_argv:
    time.time = lambda: real_time() + conditions.get("clock_ahead", 0)
    threading.Thread(target=follow, args=[Path(os.environ["FAULT_CONDITIONS"])], daemon=True).start()
