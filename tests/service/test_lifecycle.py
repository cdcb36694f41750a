import os
import signal
import subprocess
import time

import psutil
import pytest

from sr_poll.service.logs import LogFile
from tests.rig.commands import Program, put, run
from tests.rig.processes import Daemon, free_port, program, wait_until


@pytest.fixture
def feed(tmp_path):
    (tmp_path / "data").mkdir()
    return Program("poll", "feed", "outlet url", f"destination file:{tmp_path}/data", "sleep 0.1", "settle 0")


def workers(service):
    return psutil.Process(service.status()["pid"]).children()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_start_status_restart_stop(feed):
    feed.run("status", expect=3)
    feed.run("start")
    pid = feed.json("status")[0]["pid"]
    assert f"already running, as pid {pid}" in feed.run("start").stdout
    assert "already running" in feed.run("once", expect=1).stderr
    feed.run("restart")
    assert feed.status()["pid"] not in (None, pid)
    (worker,) = workers(feed)
    run("sr_poll", "feed", "stop")
    assert is_gone(worker)
    feed.run("status", expect=3)
    assert "was not running" in feed.run("stop").stdout
    assert "stopped" in feed.run("log").stdout


def test_with_no_config_the_actions_apply_to_all(feed):
    Program("poll", "other", feed.path.read_text())
    Program("poll", "broken", "sleep x")
    assert "broken.conf:1" in run("sr_poll", "start", expect=2).stderr
    states = [line.split()[:2] for line in run("sr_poll", "list").stdout.splitlines()[1:]]
    assert states == [["broken", "stopped"], ["feed", "running"], ["other", "running"]]
    run("sr_poll", "stop")
    feed.run("status", expect=3)


def test_a_reused_pid_is_neither_believed_nor_signalled(feed):
    feed.run("once")
    with subprocess.Popen(["sleep", "60"]) as stranger:
        (feed.state / "pid").write_text(f"{stranger.pid}\n")
        feed.run("status", expect=3)
        feed.run("stop")
        feed.run("start")
        assert stranger.poll() is None
        stranger.kill()


@pytest.mark.parametrize("action", ["baseline", "once"])
def test_an_order_does_not_kill_a_command_that_holds_the_lock(feed, tmp_path, action):
    put(tmp_path, "data/f")
    feed.run("start")
    feed.run("stop")  # its notes stay behind
    (tmp_path / "hold.py").write_text(
        "import os, time\n"
        "def on_line(parent):\n"
        f"    open('{tmp_path}/holding', 'w').close()\n"
        f"    while not os.path.exists('{tmp_path}/go'):\n"
        "        time.sleep(0.01)\n"
        "    return True\n"
    )
    feed.add(f"plugin {tmp_path}/hold.py")
    with Daemon([program("sr_poll"), action, "feed"], tmp_path / "output") as command:
        wait_until((tmp_path / "holding").exists, explain=command.output)
        for order in ("pause", "resume", "now"):
            feed.run(order)
        assert "not running as a service" in feed.run("reload", expect=1).stderr
        (tmp_path / "go").touch()
        while command.process.poll() is None:  # up to its very end
            command.process.send_signal(signal.SIGUSR1)
            command.process.send_signal(signal.SIGHUP)
            time.sleep(0.001)
        assert command.process.returncode == 0, command.output()


def test_workers_end_with_a_killed_supervisor(feed):
    feed.run("start")
    (worker,) = workers(feed)
    os.kill(feed.status()["pid"], signal.SIGKILL)
    wait_until(lambda: is_gone(worker))
    feed.run("start")


def test_a_dead_worker_is_replaced_even_if_the_config_is_broken_by_now(feed, tmp_path):
    feed.run("start")
    feed.add("nonsense 1")
    workers(feed)[0].kill()
    put(tmp_path, "data/later")
    feed.wait(lambda: "announced file:" in feed.log())
    assert "killed by signal 9" in feed.log()
    feed.wait(lambda: feed.status()["health"] == "ok")


@pytest.mark.parametrize("action", ["reload", "restart"])
def test_a_broken_config_keeps_the_old_one_running(feed, tmp_path, action):
    good = feed.path.read_text()
    feed.run("start")
    feed.add("sleep soon")
    assert "feed.conf:6" in feed.run(action, expect=2).stderr
    put(tmp_path, "data/one")
    feed.wait(lambda: "data/one" in feed.log())
    feed.write(good, "reject two", "accept .*")
    feed.run(action)
    put(tmp_path, "data/two")
    put(tmp_path, "data/z")
    feed.wait(lambda: "data/z" in feed.log())
    assert "data/two" not in feed.log()


def test_a_plugin_that_cannot_start_fails_the_start_and_not_a_reload(feed, tmp_path):
    good = feed.path.read_text()
    (tmp_path / "bad.py").write_text("def on_start(parent):\n    raise OSError('no licence')\n")
    feed.add(f"plugin {tmp_path}/bad.py")
    assert "no licence" in feed.run("start", expect=1).stderr
    wait_until(lambda: feed.status()["pid"] is None)
    assert "no licence" in feed.run("status", expect=1).stdout
    feed.write(good)
    feed.run("start")
    feed.add(f"plugin {tmp_path}/bad.py")
    assert "no licence" in feed.run("reload", expect=2).stderr
    put(tmp_path, "data/f")
    feed.wait(lambda: "data/f" in feed.log())


def test_foreground_ends_cleanly_on_an_interrupt(feed):
    with feed.foreground() as service:
        feed.wait(lambda: "started" in service.output())
        service.signal_group(signal.SIGINT)
        assert service.process.wait(30) == 0
    assert "Traceback" not in service.output()


def test_a_password_in_a_flag_reaches_no_process_list_or_log(feed):
    feed.run("start", "-outlet", "post", "-broker", f"amqp://me:hunter2@127.0.0.1:{free_port()}/", "-debug")
    feed.wait(lambda: feed.status()["health"] == "failing")
    lines = [" ".join(each.cmdline()) for each in (psutil.Process(feed.status()["pid"]), *workers(feed))]
    assert "hunter2" not in "".join([*lines, feed.log(), feed.run("status", expect=1).stdout])
    assert "refused" in feed.log()


def test_a_name_cannot_forge_a_log_line(feed, tmp_path):
    put(tmp_path, "data/a\n2030-01-01 [ERROR] forged\x1b[2J")
    assert "a\\n2030-01-01 [ERROR] forged\\x1b[2J" in feed.run("once").stderr


def test_logs_rotate_and_stay_private(tmp_path):
    log = LogFile(tmp_path / "log", kept=2)
    for day in range(1, 5):
        log.relay(f"line {day}")
        log.rolloverAt = 86400 * day
    log.close()
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["line 2\n", "line 3\n", "line 4\n"]
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_feeds_fail_alone(tmp_path):
    put(tmp_path, "data/f")
    feeds = Program(
        "poll",
        "many",
        "outlet: url",
        "feeds:",
        f"  - {{name: good, destination: 'file:{tmp_path}/data'}}",
        f"  - {{name: away, destination: 'ftp://127.0.0.1:{free_port()}/'}}",
        f"  - {{name: damaged, destination: 'file:{tmp_path}/data'}}",
        suffix=".yaml",
    )
    put(feeds.state, "feed-damaged.db", b"not a database, whatever else it may be" * 50)
    feeds.run("start")
    health = lambda: {line["feed"]: (line["health"], line["files_total"]) for line in feeds.json("status", expect=None)}  # noqa: E731
    feeds.wait(lambda: health() == {"good": ("ok", 1), "away": ("failing", 0), "damaged": ("failing", 0)})
