import contextlib
import functools
import itertools
import os
import subprocess
import sys
import time

import pytest

from sr_poll import lease
from sr_poll.errors import ConfigError, LockError, LockTaken
from sr_poll.lease import Locks, configured, lock


@pytest.fixture
def locks(tmp_path):
    return Locks(str(tmp_path), patience=0)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now, monotonic, sleep = 1000.0, time.monotonic, time.sleep

        @classmethod
        def time(cls):
            return cls.now

    monkeypatch.setattr(lease, "time", Clock)
    return Clock


def test_a_stale_token_cannot_touch_the_next_holder(locks, clock, tmp_path):
    stale = locks.take("a", 10)
    assert os.listdir(tmp_path) == ["tlock.a"] and not locks.take("a", 10)
    clock.now += 9
    assert locks.renew("a", stale, 10) and locks.holder("a").expiry == 1019
    clock.now += 10
    assert not (locks.alive("a", stale) or locks.holder("a") or locks.renew("a", stale, 10))
    fresh = locks.take("a", 10)
    assert not (locks.renew("a", stale, 99) or locks.release("a", stale))
    assert locks.holder("a")[:2] == (fresh, 1029)
    assert locks.release("a", fresh) and os.listdir(tmp_path) == []


class Killed(BaseException):
    pass


def before_step(monkeypatch, number, intrusion):
    """Run `intrusion` just before the nth call that the next action makes to the file system."""
    steps, happened = itertools.count(), []

    def step(real, *words):
        if next(steps) == number:
            happened.append(intrusion())
        return real(*words)

    for name in ("mkdir", "rmdir", "rename", "listdir", "open", "unlink"):
        monkeypatch.setattr(os, name, functools.partial(step, getattr(os, name)))
    return happened


ACTIONS = {
    "take": lambda locks, token: locks.take("a", 1000),
    "renew": lambda locks, token: locks.renew("a", token, 1000) and token,
    "release": lambda locks, token: locks.release("a", token) and None,
    "zing": lambda locks, token: locks.zing(),
}


@pytest.mark.parametrize("expired", [False, True])
@pytest.mark.parametrize(("action", "rival"), list(itertools.product(ACTIONS, repeat=2)))
def test_a_rival_at_any_step_leaves_at_most_one_holder(tmp_path, clock, action, rival, expired):
    def intrude():
        clock.now += 20
        return ACTIONS[rival](locks, token)

    for number in itertools.count():
        (tmp_path / str(number)).mkdir()
        locks = Locks(str(tmp_path / str(number)), patience=0)
        token = locks.take("a", 10)
        clock.now += 20 * expired
        with pytest.MonkeyPatch.context() as monkeypatch:
            rivals = before_step(monkeypatch, number, intrude)
            believers = set(filter(None, [ACTIONS[action](locks, token), *rivals]))
        holder = locks.holder("a")
        assert believers <= {holder and holder.token}
        if not rivals:
            break


@pytest.mark.parametrize("action", ACTIONS)
def test_death_at_any_step_leaves_nothing_that_lasts(locks, clock, tmp_path, action):
    def die():
        raise Killed

    for number in range(8):
        token = locks.take("a", 10)
        clock.now += 20 * (action in ("take", "zing"))
        with pytest.MonkeyPatch.context() as monkeypatch, contextlib.suppress(Killed):
            before_step(monkeypatch, number, die)
            ACTIONS[action](locks, token)
        clock.now += 2000
        assert locks.take("a", 1)
        clock.now += 2
        locks.zing()
        assert os.listdir(tmp_path) == []


FIGHTER = """
import os, signal, sys, time
from sr_poll.lease import Locks
locks, turns = Locks(sys.argv[1]), os.open(sys.argv[1] + "/turns", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
for turn in range(10):
    token = locks.take("prize", 0.3, 600)
    begin = time.time()
    if not (holder := locks.holder("prize")) or holder.token != token:
        os.write(turns, b"late 0 0\\n")
    elif turn == int(sys.argv[2]):
        os.write(turns, f"killed {begin} {holder.expiry}\\n".encode())
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        time.sleep(0.002)
        os.write(turns, f"released {begin} {min(time.time(), holder.expiry)}\\n".encode())
        locks.release("prize", token)
"""


def test_twenty_processes_never_overlap_though_some_die_holding_it(tmp_path):
    fighters = [subprocess.Popen([sys.executable, "-c", FIGHTER, tmp_path, str(2 * n)]) for n in range(20)]
    assert {fighter.wait() for fighter in fighters} == {0, -9}
    lines = [line.split() for line in (tmp_path / "turns").read_text().splitlines()]
    turns = sorted((float(begin), float(end)) for how, begin, end in lines if how != "late")
    assert len(turns) > 0.9 * len(lines) > 150
    assert all(end <= begin for (_, end), (begin, _) in itertools.pairwise(turns))


def test_the_context_manager_releases_and_refuses(tmp_path):
    with pytest.raises(KeyError), lock("a", 60, directory=tmp_path) as held:
        assert held.renew(60) and held.alive()
        with pytest.raises(LockTaken), lock("a", 60, 0.05, directory=tmp_path):
            pass
        raise KeyError
    assert os.listdir(tmp_path) == []


def test_what_is_not_a_lock_is_left_alone(locks, tmp_path):
    (tmp_path / "tlock.conf").touch()
    (tmp_path / "tlock.data/precious").mkdir(parents=True)
    locks.zing()
    for label in ("conf", "data"):
        with pytest.raises(LockError):
            locks.take(label, 1)
    assert (tmp_path / "tlock.data/precious").exists() and (tmp_path / "tlock.conf").exists()


def test_a_lock_is_as_open_as_its_directory(locks, tmp_path):
    tmp_path.chmod(0o770)
    locks.take("a", 60)
    assert (tmp_path / "tlock.a").stat().st_mode & 0o777 == 0o770


def test_each_source_of_settings_beats_the_next(tmp_path, monkeypatch):
    (tmp_path / "system").write_text(f"# comment\ndir {tmp_path}\nmarker system\npatience 1\n")
    (tmp_path / "named").write_text("tlock_marker=named\npatience 2\n")
    monkeypatch.setattr(lease, "SYSTEM_CONF", str(tmp_path / "system"))
    monkeypatch.setenv("tlock_conf", str(tmp_path / "named"))
    monkeypatch.setenv("tlock_patience", "3")
    locks = configured()
    assert (locks.directory, locks.marker, locks.patience, configured(patience=0).patience) == (
        str(tmp_path),
        "named",
        3,
        0,
    )
    (tmp_path / "named").write_text("\ndirectory /x\n")
    with pytest.raises(ConfigError, match="named:2: write dir"):
        configured()
