"""`inflight none`, where the state is on another file system than the files, if this host has one."""

import os
import tempfile

from tests.rig.commands import Program, put, tree
from tests.rig.sources import Source


def test_a_later_version_replaces_the_file(source_server, tmp_path, monkeypatch):
    site = Source("http", source_server("http"))
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        monkeypatch.setenv("XDG_STATE_HOME", folder)
        fetch = Program("subscribe", "fetch", "broker local:", "inflight none", f"directory {tmp_path}")
        feed = Program("poll", "feed", "broker local:", f"destination {site.url}", f"directory {site.path}")
        for each in (feed, fetch):
            each.run("setup")
        for age, data in ((7200, b"first"), (3600, b"the second")):
            put(site.root, "a", data, age)
            feed.run("once")
            fetch.run("once")
            assert tree(tmp_path) == {"a": data}
