"""Servers with only old algorithms are reached on request, and still checked."""

import time

import paramiko
import pytest
import trustme

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import LoginRefused, Unreachable, Untrusted
from sr_poll.remote.trust import pin
from tests.rig.sites import fetched, write_credentials
from tests.rig.source_servers import Dropbear, Nginx, Proftpd, ssh_keygen
from tests.rig.sources import OpenSsh, introduce


@pytest.mark.parametrize("exchange", ["group14", "group1", "group-exchange"])
def test_a_server_with_only_sha1_needs_legacy_crypto(connect, home, exchange, monkeypatch):
    parse = paramiko.Transport._parse_ext_info  # its list of signatures may be read after the login has begun
    monkeypatch.setattr(paramiko.Transport, "_parse_ext_info", lambda *both: time.sleep(0.2) or parse(*both))
    old = f"KexAlgorithms diffie-hellman-{exchange}-sha1\nHostKeyAlgorithms ssh-rsa\nPubkeyAcceptedAlgorithms ssh-rsa"
    host_key = ssh_keygen(home / "host", "-t", "rsa", "-b", "1024")
    with OpenSsh(extra=f"{old}\nCiphers aes128-cbc\nMACs hmac-sha1\nHostKey {home}/host") as server:
        server.authorized_keys.write_text(ssh_keygen(home / "key", "-t", "rsa", "-b", "1024"))
        write_credentials(f"{server.url} ssh_keyfile={home}/key")
        error = connect(server).home().exception()
        assert type(error) is Unreachable and "add legacy_crypto" in str(error) and "OpenSSH" in str(error)
        write_credentials(f"{server.url} ssh_keyfile={home}/key,legacy_crypto")
        assert isinstance(connect(server).home().exception(), Untrusted)
        server.host_key = host_key
        introduce(server)
        (server.root / "a").write_bytes(b"data")
        assert fetched(connect(server), f"{server.path}/a") == b"data"


def test_a_dsa_host_key_is_checked(connect, monkeypatch):
    with Dropbear("dss") as server:
        introduce(server)
        assert type(connect(server).home().exception()) is Unreachable
        write_credentials(f"{server.url} legacy_crypto")
        assert isinstance(connect(server).home().exception(), LoginRefused)  # so it got past the key
        monkeypatch.setattr(paramiko.Transport, "_set_K_H", lambda self, k, h: vars(self).update(K=k, H=h[::-1]))
        with pytest.raises(Unreachable, match="Signature verification"):
            pin(server.url, Settings(), Credentials())


def old_proftpd(version, ciphers):
    server = Proftpd(extra=f"TLSProtocol {version}\nTLSCipherSuite {ciphers}", tls=True)
    server.directives = server.directives.replace("TLSEC", "TLSRSA")
    return server


def old_nginx(version, ciphers):
    return Nginx(extra=f"ssl_protocols {version}; ssl_ciphers {ciphers};", tls=True)


@pytest.mark.parametrize(
    ("make", "version", "ciphers"),
    [
        (old_proftpd, "TLSv1.2", "AES128-GCM-SHA256"),  # RSA key exchange, which libcurl takes as it is
        (old_proftpd, "TLSv1", "DEFAULT:@SECLEVEL=0"),
        (old_nginx, "TLSv1", "DEFAULT:@SECLEVEL=0"),
    ],
)
def test_old_tls_needs_legacy_crypto(connect, make, version, ciphers):
    server = make(version, ciphers)
    rsa = server.authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    rsa.private_key_and_cert_chain_pem.write_to_path(server.certificate)
    (server.root / "a").write_bytes(b"data")
    with server:
        write_credentials(server.credentials_line)
        assert "add legacy_crypto" in str(connect(server).stat(f"{server.path}/a").exception())
        write_credentials(f"{server.credentials_line.strip()} legacy_crypto")
        assert isinstance(connect(server, ca_file=None).stat(f"{server.path}/a").exception(), Untrusted)
        assert fetched(connect(server), f"{server.path}/a") == b"data"
