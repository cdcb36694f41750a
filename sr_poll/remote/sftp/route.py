"""The way to an SSH server, from credentials.conf and ~/.ssh/config."""

import getpass
import glob
import os
import re
import shlex
from typing import NamedTuple

import paramiko

from sr_poll.config.endpoint import Endpoint
from sr_poll.errors import Unreachable
from sr_poll.remote.scheduler import Secrets

DEEPEST = 8  # of Include and of ProxyJump, either of which could go round in a circle
INCLUDE = re.compile(r"^[ \t]*include[ \t=]+(.+)$", re.I)
BLOCK = re.compile(r"^[ \t]*(host|match)[ \t=]", re.I)


class Hop(NamedTuple):
    endpoint: Endpoint
    host: str
    port: int
    user: str
    options: paramiko.SSHConfigDict

    @property
    def known_hosts_files(self) -> list[str]:
        own = self.options.get("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")
        return f"{own} {self.options.get('globalknownhostsfile', '/etc/ssh/ssh_known_hosts')}".split()


def route_to(endpoint: Endpoint, credentials: Secrets) -> list[Hop]:
    """Jump hosts first, each with its own entry from credentials.conf."""
    try:
        config = paramiko.SSHConfig.from_text(_config_text(os.path.expanduser("~/.ssh/config")))
        return _route(endpoint, config, credentials, 0)
    except (paramiko.SSHException, ValueError, OSError) as error:
        raise Unreachable(f"cannot use ~/.ssh/config: {error}") from error


def _route(endpoint: Endpoint, config: paramiko.SSHConfig, credentials: Secrets, depth: int) -> list[Hop]:
    if depth > DEEPEST:
        raise ValueError(f"ProxyJump goes round in a circle at {endpoint.host}")
    last = _hop(endpoint, config)
    jumps = last.options.get("proxyjump", "none")
    if jumps.lower() == "none":
        return [last]
    first, *others = (
        credentials.endpoint("sftp://" + jump.strip().removeprefix("ssh://")) for jump in jumps.split(",")
    )
    return [*_route(first, config, credentials, depth + 1), *(_hop(other, config) for other in others), last]


def _hop(endpoint: Endpoint, config: paramiko.SSHConfig) -> Hop:
    # A name from a message must not reach a shell through `%h` in ProxyCommand or `Match exec`.
    if not re.fullmatch(r"[\w.:][\w.:-]*", endpoint.host):
        raise Unreachable(f"{endpoint.host!r} is not a host name")
    options = config.lookup(endpoint.host)
    port = endpoint.port or int(options.get("port", 22))
    if endpoint.port and "proxycommand" in options:  # `%p` is filled in from the config alone
        options = _with_port(config, endpoint.host, port)
    return Hop(endpoint, options["hostname"], port, endpoint.user or options.get("user") or getpass.getuser(), options)


def _with_port(config: paramiko.SSHConfig, host: str, port: int) -> paramiko.SSHConfigDict:
    text = _config_text(os.path.expanduser("~/.ssh/config"))
    return config.from_text(f"Host {host}\nPort {port}\nHost *\n{text}").lookup(host)


def _config_text(path: str, depth: int = 0) -> str:
    """With each Include spelled out, which paramiko does not do."""
    if depth > DEEPEST:
        raise ValueError(f"Include goes round in a circle at {path}")
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read().splitlines()
    block = "Host *"
    for number, line in enumerate(lines):
        if BLOCK.match(line):
            block = line
        elif found := INCLUDE.match(line):
            patterns = [
                os.path.join(os.path.expanduser("~/.ssh"), os.path.expanduser(p)) for p in shlex.split(found[1])
            ]
            files = [name for pattern in patterns for name in sorted(glob.glob(pattern))]
            lines[number] = "".join(f"{_config_text(name, depth + 1)}\n{block}\n" for name in files)
    return "\n".join(lines)
