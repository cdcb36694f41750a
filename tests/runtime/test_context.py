"""The frame of every program."""

import signal

import pytest

from sr_poll.config.load import load
from sr_poll.errors import PluginError, StateError
from sr_poll.poll import feed
from sr_poll.runtime import context as frame
from sr_poll.runtime.context import Context
from sr_poll.runtime.control import Control
from sr_poll.store.facts import Facts

DIARY = "def {0}(parent):\n    print('{0}')\n    return True\n"


def test_plugins_hear_of_the_start_each_heartbeat_and_the_stop(config, capsys):
    plugin = "".join(map(DIARY.format, ("on_start", "on_heartbeat", "on_stop")))
    handler = signal.getsignal(signal.SIGTERM)
    with Context(config("heartbeat 0.01", plugin=plugin), Control()) as context:
        context.resources.callback(print, "closed")
        context.start()
        context.wait(0.05)
        context.heartbeat()
        assert signal.getsignal(signal.SIGTERM) is handler
    assert capsys.readouterr().out.split() == ["on_start", "on_heartbeat", "on_stop", "closed"]


def test_what_did_not_start_is_not_stopped(config, capsys):
    plugin = "def on_start(parent):\n    raise OSError\n" + DIARY.format("on_stop")
    with pytest.raises(PluginError), Context(config(plugin=plugin), Control()) as context:
        context.start()
    assert capsys.readouterr().out == ""


def test_a_service_outlasts_an_unwritable_state_and_once_does_not(config, monkeypatch):
    monkeypatch.setattr(frame, "STATE_RETRY", 0)
    monkeypatch.setattr(frame, "STATE_RECOVERED_AFTER", 0)
    with Context(config(), Control()) as context:
        for is_full in (True, True, False):
            context.database.execute(f"PRAGMA query_only = {is_full}")
            with context.surviving():
                Facts(context.database).add("rounds", 1)
            assert context.health.is_unwritable == is_full
    with Context(config(), Control(once=True)) as context, pytest.raises(StateError), context.surviving():
        context.database.execute("PRAGMA query_only = ON")
        Facts(context.database).add("rounds", 1)


def test_a_feed_that_dies_ends_its_worker_while_the_others_still_run(tmp_path, monkeypatch):
    def run_or_die(self):
        if self._config.feed == "second":
            raise MemoryError
        return real(self)

    real, path = feed.Feed._run_until_stopped, tmp_path / "two.yaml"
    monkeypatch.setattr(feed.Feed, "_run_until_stopped", run_or_die)
    (tmp_path / "source").mkdir()
    lines = [f"  - {{name: {name}, destination: 'file:{tmp_path}/source'}}" for name in ("first", "second")]
    path.write_text("\n".join(["post_broker: 'local:'", "feeds:", *lines]))
    with pytest.raises(MemoryError):
        feed.run(load("poll", str(path)), Control())
