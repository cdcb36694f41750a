import time

import pytest

from sr_poll.config.settings import Settings
from sr_poll.model import Announcement
from sr_poll.wire import Encoder


@pytest.fixture
def announce(local, source):
    """Publishes an announcement of a name in the source's directory, or of any `path`."""
    broker = local.connect()

    def publish(name="", path=None, format="v02", **facts):
        facts = {"base_url": source.url, "published": time.time(), **facts}
        encoder = Encoder(Settings(post_exchange=local.exchange, post_format=format), "localhost")
        broker.publish([encoder.encode(Announcement(path=path or f"{source.path}/{name}", **facts))]).result()

    return publish
