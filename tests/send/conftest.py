import hashlib
import time

import pytest

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement, Checksum
from sr_poll.wire import Encoder
from tests.rig.commands import Program, put


class Centre:
    """Local files, their announcements on the embedded broker, and the senders that read those."""

    def __init__(self, broker, root):
        self.broker, self.data, self.out = broker, root / "data", root / "out"
        self.data.mkdir()
        self._link = broker.connect()
        self._link.declare_exchange(broker.exchange)

    def sender(self, *lines, to=None, name="push"):
        """To a rig's source, or else to the directory `out`."""
        where = [f"destination {to.url}", to.config_lines, f"directory {to.path}"] if to else []
        reading = f"broker {self.broker.url}", f"exchange {self.broker.exchange}", f"base_dir {self.data}"
        made = Program("sender", name, *reading, *(where or [f"destination file:{self.out}"]), *lines)
        made.run("setup")
        return made

    def sender_for(self, *lines, **customers):
        """Each customer is given by its own YAML settings."""
        top = f"broker: '{self.broker.url}'", f"exchange: {self.broker.exchange}", f"base_dir: {self.data}"
        feeds = (f"  - {{name: {name}, {settings}}}" for name, settings in customers.items())
        made = Program("sender", "push", *top, *lines, "feeds:", *feeds, suffix=".yaml")
        made.run("setup")
        return made

    def announce(self, name, **facts):
        facts = {"base_url": "http://here.invalid/", "published": time.time(), **facts}
        encoder = Encoder(Settings(post_exchange=self.broker.exchange, post_format="v03"), "localhost")
        self._link.publish([encoder.encode(Announcement(path=name, **facts))]).result()

    def make(self, name, data=b"data", age=3600, digest=True, **facts):
        path = put(self.data, name, data, age)
        checksum = Checksum("sha512", hashlib.sha512(data).hexdigest()) if digest else Checksum("random", "1")
        self.announce(name, **{"size": len(data), "mtime": path.stat().st_mtime, "checksum": checksum, **facts})
        return path

    def rename(self, old, new):
        (self.data / old).rename(self.data / new)
        self.announce(new, operation="rename", other_path=old)

    def remove(self, name):
        (self.data / name).unlink()
        self.announce(name, operation="remove")


@pytest.fixture
def centre(local, tmp_path):
    return Centre(local, tmp_path)
