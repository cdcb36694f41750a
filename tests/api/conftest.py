import threading

import psutil
import pytest

from tests.rig.processes import wait_until


@pytest.fixture
def leaves_nothing(home):
    """Call it to check that no thread, connection or open state file has been added since the test began."""

    def held():
        process = psutil.Process()
        files = {file.path for file in process.open_files() if file.path.startswith(str(home))}
        sockets = {(each.laddr, each.raddr) for each in process.net_connections() if each.raddr}
        return {*threading.enumerate(), *files, *sockets}

    before = held()
    return lambda: wait_until(lambda: held() <= before, 20, lambda: held() - before)
