import textwrap

import pytest

from sr_poll.config.load import load
from sr_poll.errors import ConfigError
from sr_poll.system import places

STARTS = {
    "poll": "broker amqp://feed@localhost/\ndestination ftp://me@server\n",
    "subscribe": "broker amqp://reader@localhost/\n\n",
    "sarra": "broker amqp://relay@localhost/\nexchange xs_feed\n",
}


@pytest.fixture
def write():
    """Put a file under the config root."""

    def write(name, text):
        path = places.config_root() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    return write


@pytest.fixture
def conf(write):
    """Load `t.conf`, whose lines start at line 3, after the two that the program needs."""

    def conf(text="", program="poll", flags=()):
        write(f"{program}/t.conf", STARTS[program] + textwrap.dedent(text).lstrip("\n"))
        return load(program, "t", flags)

    return conf


@pytest.fixture
def from_yaml(write):
    def from_yaml(text, program="poll", flags=()):
        write(f"{program}/y.yaml", textwrap.dedent(text).lstrip("\n"))
        return load(program, "y", flags)

    return from_yaml


@pytest.fixture
def refusal():
    def refusal(call, *arguments, **options):
        with pytest.raises(ConfigError) as caught:
            call(*arguments, **options)
        return str(caught.value)

    return refusal
