import signal

import pytest

pytest_plugins = ["tests.rig.selection", "tests.rig.brokers", "tests.rig.commands", "tests.rig.sources"]


def pytest_configure():
    """A shell starts a background job with SIGINT ignored, and tests that interrupt something would wait in vain."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Each test is a new user, with no configs, state, keys or proxies."""
    path = tmp_path_factory.mktemp("home")
    (path / ".config/sarra").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(path / ".config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(path / ".local/state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(path / ".cache"))
    for name in ("SSH_AUTH_SOCK", "http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.delenv(name, raising=False)
    return path
