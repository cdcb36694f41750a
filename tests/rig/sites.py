"""Using a site as the programs do."""

import dataclasses
import os
import time
from pathlib import Path

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.remote.pool import Pool

DAY_AGO = int(time.time()) - 86400


class Memory:
    """A sink. `on_write` is called with it after each piece."""

    def __init__(self, on_write=lambda sink: None):
        self.data = bytearray()
        self.stamp = None
        self.offsets = []
        self.ahead = {}
        self.on_write = on_write

    def kept(self):
        return (self.stamp, len(self.data)) if self.stamp else None

    def begin(self, stamp, offset):
        del self.data[offset:]
        self.ahead.clear()
        self.stamp = stamp
        self.offsets.append(offset)

    def write(self, data):
        self.data += data
        self.on_write(self)

    def write_ahead(self, offset, data):
        self.ahead[offset] = data

    def catch_up(self, length):
        while len(self.data) < length:
            self.write(self.ahead.pop(len(self.data)))


def fetched(site, path, **options):
    sink = Memory()
    site.fetch(path, sink, **options).result()
    return bytes(sink.data)


def names(site, path, **options):
    return sorted(entry.name for entry in site.list(path, **options).result().entries)


def age(path, mtime=DAY_AGO):
    os.utime(path, (mtime, mtime))


def write_credentials(*lines):
    path = Path(os.environ["XDG_CONFIG_HOME"]) / "sarra/credentials.conf"
    path.touch(mode=0o600)
    path.write_text("".join(line.rstrip("\n") + "\n" for line in lines))


@pytest.fixture
def pool(home):
    with Pool(Credentials()) as made:
        yield made


@pytest.fixture
def connect(pool):
    """`connect(server_or_url, **settings)` gives a site."""

    def site(where, **settings):
        ca_file = getattr(where, "ca_file", None)
        usual = Settings(timeout=30, ca_file=str(ca_file) if ca_file and os.path.exists(ca_file) else None)
        return pool.site(getattr(where, "url", where), dataclasses.replace(usual, **settings))

    return site
