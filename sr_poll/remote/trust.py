"""The `trust` action: pin what a server shows."""

import contextlib

from sr_poll.config.settings import Settings
from sr_poll.errors import Unreachable, Untrusted
from sr_poll.remote.deadline import Deadline
from sr_poll.remote.failures import Unpinned, reason
from sr_poll.remote.pins import write_pin
from sr_poll.remote.pool import protocol_for
from sr_poll.remote.refused_logins import RefusedLogins
from sr_poll.remote.scheduler import Account, Secrets
from sr_poll.remote.shared import SharedNotes


def pin(url: str, settings: Settings, credentials: Secrets, expected_fingerprint: str | None = None) -> str:
    """Pin the server's SSH host key or TLS certificate, and return its fingerprint. It is sent no password.

    Jump hosts are pinned on the way, but with `expected_fingerprint` only the key that has it is pinned.
    What is trusted already needs no pin, so a certificate from an authority can go on being renewed.
    """
    account = Account(url, settings, credentials, protocol_for(url), None, RefusedLogins(SharedNotes(None), url))
    pinned: set[str] = set()
    while True:
        try:
            return _expect(_identify(account), expected_fingerprint)
        except Unpinned as unknown:
            if unknown.name in pinned:
                raise Untrusted(f"the server shows another key at each connection. {unknown}") from None
            _expect(unknown.fingerprint, expected_fingerprint)
            write_pin(unknown.name, unknown.record)
            if expected_fingerprint:
                return unknown.fingerprint
            pinned.add(unknown.name)


def _identify(account: Account) -> str:
    endpoint = account.endpoint()
    with (
        Deadline(account.settings.timeout) as deadline,
        contextlib.closing(account.protocol(endpoint, account, deadline)) as connection,
    ):
        deadline.start()
        try:
            return connection.identify()
        except connection.broken as error:
            raise Unreachable(f"{endpoint.origin}: {'timed out' if deadline.expired else reason(error)}") from error


def _expect(found: str, expected: str | None) -> str:
    if expected and expected.strip().removeprefix("SHA256:").rstrip("=") != found.removeprefix("SHA256:"):
        raise Untrusted(f"the server's fingerprint is {found}, not {expected}: nothing was pinned")
    return found
