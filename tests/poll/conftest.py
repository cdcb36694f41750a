import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.remote.pool import Pool
from tests.rig.commands import poller
from tests.rig.passes import Passes


@pytest.fixture
def passes(source):
    """Makes the passes of a config with these lines; `new()` gives the names that one announces."""
    with Pool(Credentials()) as pool:

        def make(*lines, now=None):
            program = poller(source, None, *lines)
            made = Passes(program, lambda config: pool.site(config.settings.destination, config.settings), now)
            made.new = lambda: made.names(source.path)
            return made

        yield make
