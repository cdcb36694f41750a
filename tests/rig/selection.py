"""Which tests run: `--quick` needs only pip, the default needs Debian's servers too, and `--all` conda-forge as well.

What a test needs is read from its fixtures, parameters and marks. In every run, a test that uses more than that fails.
"""

from enum import IntEnum

import pytest

# The cross-section of `--quick`: those tests in these folders and files that need only pip.
QUICK = (
    "tests/api",
    "tests/broker/test_conformance.py",
    "tests/config",
    "tests/hooks",
    *(f"tests/listing/test_{name}.py" for name in ("ftp", "hostile", "portals", "samples", "web")),
    *(f"tests/poll/test_{name}.py" for name in ("changes", "failover_releases", "histories", "wrong_answers")),
    "tests/remote/test_conformance.py",
    "tests/runtime",
    "tests/store",
    *(f"tests/subscribe/test_{name}.py" for name in ("deletes_and_jobs", "order", "placement")),
    "tests/test_packaging.py",
    "tests/test_selection.py",
    "tests/wire",
    "tests/work/test_steps.py",
)
SOURCES_FROM_PIP = ("file", "mlsd")


class Level(IntEnum):
    QUICK = 0
    DEFAULT = 1
    ALL = 2


_running = Level.ALL  # benchmarks use the rig without pytest


def level_of(item):
    """The first that includes it."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if item.get_closest_marker("conda") or "seaweed" in (params.get("source"), params.get("s3")):
        return Level.ALL
    needs_servers = (
        item.get_closest_marker("servers")
        or {"rabbitmq", "mosquitto"} & set(item.fixturenames)
        or ("broker" in item.fixturenames and params.get("broker") in ("rabbitmq", "mqtt"))
        or ("source_server" in item.fixturenames and params.get("source") not in SOURCES_FROM_PIP)
    )
    return Level.QUICK if item.nodeid.startswith(QUICK) and not needs_servers else Level.DEFAULT


def note_use(what, conda=False):
    """The rig calls this for whatever pip did not install beside us."""
    if _running < (Level.ALL if conda else Level.DEFAULT):
        pytest.fail(f"this test uses {what}, so it needs @pytest.mark.{'conda' if conda else 'servers'}")


def pytest_addoption(parser):
    for name, level, text in (
        ("--quick", Level.QUICK, "only a cross-section, which needs nothing but pip"),
        ("--all", Level.ALL, "also the tests that need programs from conda-forge"),
    ):
        parser.addoption(name, dest="level", action="store_const", const=int(level), default=1, help=text)


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("level")
    config.hook.pytest_deselected(items=[item for item in items if level_of(item) > wanted])
    items[:] = [item for item in items if level_of(item) <= wanted]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global _running
    _running = level_of(item)
