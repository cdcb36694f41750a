"""Many routines on few threads."""

import threading

import pytest

from sr_poll.runtime import routines
from sr_poll.runtime.routines import PER_SERVER, WIDTH, Routine, SharedThreads
from tests.rig.processes import wait_until

NEVER = 3600


@pytest.fixture
def hang(monkeypatch):
    """Starts routines whose one step lasts as long as the test. `begun` grows with each that gets a thread."""
    monkeypatch.setattr(routines, "TICK", 0.01)
    threads, over = SharedThreads(), threading.Event()

    def start(server, steps=None, in_plugin=False):
        def hanging():
            start.begun.append(server)
            over.wait()
            yield 0

        routine = Routine("test", threads)
        routine.server, routine.is_in_plugin = server, lambda: in_plugin
        routine.start(steps or hanging())
        return routine

    start.begun = []
    yield start
    over.set()


def ends(routine):
    wait_until(lambda: not routine.is_alive)


def test_waiting_takes_no_thread_and_no_wake_is_lost(monkeypatch):
    monkeypatch.setattr(routines, "TICK", NEVER)  # a slow machine is not made up for
    threads, used = SharedThreads(), set()

    def steps(routine):
        routine.wake()  # during its step
        yield NEVER
        yield 0.001
        used.add(threading.current_thread())
        yield NEVER

    many = [Routine("test", threads) for _ in range(500)]
    for routine in many:
        routine.start(steps(routine))
    wait_until(lambda: [routine.wake() for routine in many] and not any(routine.is_alive for routine in many))
    assert 0 < len(used) <= WIDTH


def test_one_hung_server_takes_few_threads_however_many_wait_for_it(hang):
    for _ in range(300):
        hang("hung")
    wait_until(lambda: len(hang.begun) >= PER_SERVER)
    ends(hang("sound", iter([0.05, 0.05])))
    assert len(hang.begun) == PER_SERVER


def test_any_number_of_hung_servers_hold_up_no_other(hang):
    for server in range(10 * WIDTH):
        hang(server)
    ends(hang("sound", iter([0, 0.01])))


def test_hung_plugins_hold_up_no_other_feed_of_their_server(hang):
    for _ in range(3 * PER_SERVER):
        hang("server", in_plugin=True)
    ends(hang("server", iter([0])))
