"""Two configs of one name do not share a state."""

import json

import pytest

from sr_poll.cli.main import main
from sr_poll.config.load import load
from sr_poll.errors import ConfigError
from sr_poll.system import places
from sr_poll.system.pidfile import Pidfile
from tests.rig.commands import put, run

STEPS = "steps: [{name: s, run: ['true']}]"


@pytest.fixture
def config(tmp_path):
    def config(name, text=None):
        (tmp_path / "data").mkdir(exist_ok=True)
        return put(tmp_path, name, (text or f"outlet url\ndestination file:{tmp_path}/data\n").encode())

    return config


def test_no_action_of_the_second_reaches_the_first(config, capsys):
    first, second = config("a/feed.conf"), config("b/feed.conf")
    run("sr_poll", "start", first)
    pid = Pidfile(places.state_dir("poll", "feed")).pid()
    in_the_usual_place = put(places.config_root(), "poll/feed.conf", second.read_bytes())
    actions = "start once foreground restart stop reload status log pause resume now baseline plan check setup cleanup"
    for word in (str(second), "feed"):
        for action, *words in [*map(str.split, actions.split()), ("replay", "--since", "1h"), ("why", "f")]:
            assert main("poll", [action, word, *words]) == 2, action
            assert f"with {first}. Give one of the two configs another name" in capsys.readouterr().err
    second.unlink()
    assert main("poll", ["stop", str(second)]) == 2
    assert json.loads(run("sr_poll", "status", first, "--json").stdout)["pid"] == pid
    in_the_usual_place.unlink()
    assert "stopped" in run("sr_poll", "stop", "feed").stdout


def test_a_subscriber_cannot_hand_files_to_the_namesake_of_a_stage(config):
    first, second = config("a/stage.yaml", STEPS), config("b/stage.yaml", STEPS)
    run("sr_work", "add", first, "s")
    subscriber = config("fetch.conf", f"broker local:\nwork {second}")
    assert str(first) in run("sr_subscribe", "once", subscriber, expect=2).stderr
    assert str(first) in run("sr_work", "jobs", second, expect=2).stderr


def test_looking_does_not_take_a_state(config):
    for action in ("check", "plan"):
        run("sr_poll", action, config("a/feed.conf"))
    assert not places.state_dir("poll", "feed").exists()


def test_a_config_may_move_be_linked_to_or_turn_into_yaml(config, tmp_path):
    first = config("a/feed.conf")
    load("poll", first, writing=True)
    (tmp_path / "feed.conf").symlink_to(first)
    load("poll", tmp_path / "feed.conf", writing=True)
    load("poll", first, writing=True)
    (tmp_path / "a").rename(tmp_path / "b")
    load("poll", tmp_path / "b/feed.conf", writing=True)
    (tmp_path / "b/feed.conf").unlink()
    as_yaml = config("b/feed.yaml", f"outlet: url\ndestination: 'file:{tmp_path}'")
    with pytest.raises(ConfigError, match=r"b/feed\.yaml"):
        load("poll", config("c/feed.conf"))
    load("poll", as_yaml, writing=True)


def test_a_deployment_may_swap_the_file_behind_a_link(config, tmp_path):
    (tmp_path / "feed.conf").symlink_to("..data/feed.conf")
    for version in ("..1", "..2"):
        config(f"{version}/feed.conf")
        (tmp_path / "..data").unlink(missing_ok=True)
        (tmp_path / "..data").symlink_to(version)
        load("poll", tmp_path / "feed.conf", writing=True)
    with pytest.raises(ConfigError, match="would share"):
        load("poll", tmp_path / "..1/feed.conf")


def test_format_1_state_belongs_to_the_config_that_ran_last_until_it_is_given_to_another(config):
    first, second, state = config("a/feed.conf"), config("b/feed.conf"), places.state_dir("poll", "feed")
    put(state, "service.json", json.dumps({"config": str(first)}).encode())
    load("poll", first)
    with pytest.raises(ConfigError, match="config-path"):
        load("poll", second, writing=True)
    put(state, "config-path", f"{second}\n".encode())
    load("poll", second, writing=True)


def test_a_running_config_that_is_moved_keeps_its_state(config, tmp_path, capsys):
    second = config("b/feed.conf")
    run("sr_poll", "start", config("a/feed.conf"))
    (tmp_path / "a").rename(tmp_path / "c")
    for action in ("stop", "once"):
        assert main("poll", [action, str(second)]) == 2
        assert "Run `sr_poll stop feed`" in capsys.readouterr().err
    assert "stopped" in run("sr_poll", "stop", "feed").stdout
    run("sr_poll", "once", tmp_path / "c/feed.conf")
