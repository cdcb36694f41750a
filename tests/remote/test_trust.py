import re
import subprocess

import pytest
import trustme

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import Unreachable, Unsupported, Untrusted
from sr_poll.remote.trust import pin
from sr_poll.system import places
from tests.rig.processes import free_port, program
from tests.rig.sites import fetched, write_credentials
from tests.rig.source_servers import SERVERS, ssh_keygen


def trust(url, expected=None, **settings):
    return pin(url, Settings(**settings), Credentials(), expected)


def refusal(site):
    error = site.stat("/").exception()
    assert isinstance(error, Untrusted)
    return str(error)


def change_key(server, authority=None):
    server.stop()
    if server.tls:
        server.issue_certificate(authority or trustme.CA(), ["wrong.example"] if not authority else ["127.0.0.1"])
    else:
        (server.directory / "host_key").unlink()
        ssh_keygen(server.directory / "host_key")
    server.start()


@pytest.mark.parametrize("kind", ["sftp", "ftps", "ftps-implicit", "https"])
def test_a_stranger_is_refused_until_pinned_and_again_once_changed(connect, kind):
    with SERVERS[kind]() as server:
        write_credentials(server.credentials_line)
        (server.root / "a").write_bytes(b"data")
        site = connect(server.url)
        for words in ("not known|not trusted", "CHANGED|NOT the one"):
            text = refusal(site)
            assert re.search(words, text) and text.endswith(f"sr_poll trust {server.url}")
            with pytest.raises(Untrusted, match="nothing was pinned"):
                trust(server.url, "SHA256:another")
            refusal(site)
            shown = re.search(r"SHA256:[\w+/]+", text)[0]
            assert trust(server.url, shown if "known" in words else None) == shown == trust(server.url)
            assert fetched(site, f"{server.path}/a") == b"data"
            change_key(server)


def test_the_fingerprint_is_the_one_that_ssh_keygen_shows(source_server):
    server = source_server("sftp")
    shown = subprocess.check_output([program("ssh-keygen"), "-lf", server.directory / "host_key.pub"], text=True)
    assert trust(server.url) == shown.split()[1]
    assert places.pins_dir().stat().st_mode & 0o077 == 0


def test_a_certificate_from_an_authority_needs_no_pin(connect):
    with SERVERS["https"]() as server:
        trust(server.url)
        change_key(server, server.authority)
        site = connect(server)
        refusal(site)
        trust(server.url, ca_file=str(server.ca_file))
        change_key(server, server.authority)
        assert site.stat("/").result().kind == "dir"


def test_a_certificate_for_another_name_is_refused(connect):
    server = SERVERS["https"]()
    server.issue_certificate(server.authority, ["wrong.example"])
    with server:
        assert "mismatch" in refusal(connect(server))


def test_an_unreadable_ca_file_is_named(source_server, connect):
    error = connect(source_server("https"), ca_file="/absent.pem").list("/").exception()
    assert "/absent.pem: No such file" in str(error)


@pytest.mark.parametrize("scheme", ["sftp", "ftps", "https", "ftp", "http"])
def test_nothing_to_pin(scheme):
    with pytest.raises(Unsupported if scheme in ("ftp", "http") else Unreachable):
        trust(f"{scheme}://127.0.0.1:{free_port()}")
