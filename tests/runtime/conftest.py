import pytest

from sr_poll.config.load import load


@pytest.fixture
def config(tmp_path):
    """Makes a poller's config, which has the same state each time."""

    def make(*lines, broker="local:", plugin=None):
        if plugin:
            (tmp_path / "plugin.py").write_text(plugin)
            lines += (f"plugin {tmp_path}/plugin.py",)
        start = f"destination file:{tmp_path}", f"post_broker {broker}"
        (tmp_path / "feed.conf").write_text("\n".join([*start, *lines, "directory /", "accept .*", ""]))
        return load("poll", str(tmp_path / "feed.conf"))

    return make
