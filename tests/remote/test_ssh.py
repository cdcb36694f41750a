"""Logging in and checking host keys, as sites really do it."""

import os
import shutil
import subprocess
import sys

import paramiko
import psutil
import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import LoginRefused, Unreachable, Unsupported, Untrusted
from sr_poll.remote.pool import Pool
from sr_poll.remote.site import Upload
from sr_poll.remote.trust import pin
from tests.rig.faulty_sources import Scripted, hang
from tests.rig.processes import Daemon, program, wait_until
from tests.rig.sites import fetched, names, write_credentials
from tests.rig.source_servers import ProftpdSftp, RcloneSftp, ssh_keygen
from tests.rig.sources import OpenSsh, introduce

RELAY = """
import os, socket, sys, threading
far = socket.create_connection((sys.argv[1], int(sys.argv[2])))
def up():
    while data := os.read(0, 65536):
        far.sendall(data)
threading.Thread(target=up, daemon=True).start()
while data := far.recv(65536):
    os.write(1, data)
"""


@pytest.fixture
def server(source_server):
    made = source_server("sftp")
    introduce(made)
    return made


def works(site):
    return site.home().result().startswith("/")


def keygen(*words):
    subprocess.run([program("ssh-keygen"), "-q", *map(str, words)], check=True, capture_output=True)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa", "ecdsa -m PKCS8", "rsa -m PKCS8"])
def test_a_key_with_a_passphrase(server, connect, home, kind):
    with server.authorized_keys.open("a") as file:
        print(ssh_keygen(home / "key", "-t", *kind.split(), "-a", "1", passphrase="sesame"), file=file)
    write_credentials(f"{server.url} ssh_keyfile={home}/key,passphrase=wrong")
    site = connect(server)
    error = site.home().exception()
    assert isinstance(error, LoginRefused) and "passphrase" in str(error)
    write_credentials(f"{server.url} ssh_keyfile={home}/key,passphrase=sesame")
    assert works(site)


def test_a_default_key(server, connect, home):
    write_credentials()
    shutil.copy(server.key_file, home / ".ssh/id_ed25519")
    assert works(connect(server))


def test_an_agent(server, connect, monkeypatch):
    write_credentials()
    socket = server.directory / "agent"
    with Daemon([program("ssh-agent"), "-D", "-a", socket], server.directory / "agent.log"):
        wait_until(socket.exists)
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        wait_until(lambda: not subprocess.run([program("ssh-add"), "-q", server.key_file]).returncode)
        assert works(connect(server))


def test_a_password_is_tried_once_and_alone(connect, home, tmp_path):
    """OpenSSH would need a real account."""
    attempts = []

    class Logins(paramiko.ServerInterface):
        def check_auth_password(self, user, password):
            attempts.append(password)
            return paramiko.AUTH_SUCCESSFUL if password == "right" else paramiko.AUTH_FAILED

        def check_channel_request(self, kind, number):
            return paramiko.OPEN_SUCCEEDED

    def serve(sock):
        transport = paramiko.Transport(sock)
        transport.add_server_key(paramiko.PKey.from_path(tmp_path / "key"))
        transport.set_subsystem_handler("sftp", paramiko.SFTPServer)
        transport.start_server(server=Logins())
        transport.join()

    ssh_keygen(tmp_path / "key")
    with Scripted(serve, "sftp") as server:
        write_credentials(server.url.replace("//", "//me:wrong@"))
        pin(server.url, Settings(), Credentials())
        site = connect(server)
        assert all(isinstance(future.exception(), LoginRefused) for future in [site.home() for _ in range(9)])
        write_credentials(server.url.replace("//", "//me:right@"))
        assert works(site)
    assert attempts == ["wrong", "right"]


def test_an_alias_in_an_included_config(server, connect, home):
    (home / ".ssh/config").write_text("Include sites/*\nHost other\n  Port 1\n")
    (home / ".ssh/sites").mkdir()
    (home / ".ssh/sites/a").write_text(
        f"Host radar\n HostName 127.0.0.1\n Port {server.port}\n User {server.user}\n IdentityFile {server.key_file}\n"
    )
    assert works(connect("sftp://radar"))


def test_a_proxy_command(server, connect, home):
    (home / "relay.py").write_text(RELAY)
    (home / ".ssh/config").write_text(f"Host *\n ProxyCommand {sys.executable} {home}/relay.py %h %p\n")
    assert works(connect(server))


def test_a_jump_host_is_checked_and_pinned_too(server, connect, home):
    with OpenSsh() as jump:
        write_credentials(server.credentials_line, jump.credentials_line)
        (home / ".ssh/known_hosts").unlink()
        (home / ".ssh/config").write_text(
            f"Host inner\n HostName 127.0.0.1\n Port {server.port}\n IdentityFile {server.key_file}\n"
            f" ProxyJump {jump.user}@127.0.0.1:{jump.port}\n"
        )
        site = connect("sftp://inner")
        error = site.home().exception()
        assert isinstance(error, Untrusted) and f":{jump.port}" in str(error) and "trust sftp://inner" in str(error)
        pin("sftp://inner", Settings(), Credentials())
        assert works(site)
        assert "Accepted publickey" in jump.daemon.output()


def test_hashed_and_damaged_known_hosts(server, connect, home):
    keygen("-H", "-f", home / ".ssh/known_hosts")
    hashed = (home / ".ssh/known_hosts").read_text()
    assert hashed.startswith("|1|")
    (home / ".ssh/known_hosts").write_text(f"# comment\n\nnonsense\n|1|x ssh-rsa y\n@marker a b c\n{hashed}")
    assert works(connect(server))


@pytest.mark.parametrize("line", ["@revoked * {key}\n* {key}", "*,![127.0.0.1]:* {key}", "127.0.0.1 {key}"])
def test_lines_that_do_not_trust_the_key(server, connect, home, line):
    (home / ".ssh/known_hosts").write_text(line.format(key=server.host_key))
    assert isinstance(connect(server).home().exception(), Untrusted)


def test_the_known_one_of_several_host_keys_is_asked_for(connect, home):
    rsa = ssh_keygen(home / "rsa", "-t", "rsa", "-b", "2048")
    with OpenSsh(extra=f"HostKey {home}/rsa") as server:
        server.host_key = rsa
        introduce(server)
        assert works(connect(server))


@pytest.mark.parametrize(
    ("signer", "options", "trusted"),
    [
        ("authority", ["-h", "-n", "127.0.0.1"], True),
        ("authority", ["-h", "-n", "elsewhere"], False),
        ("authority", ["-h", "-n", "127.0.0.1", "-V", "-2d:-1d"], False),
        ("stranger", ["-h", "-n", "127.0.0.1"], False),
    ],
)
def test_a_certificate_authority(connect, home, signer, options, trusted):
    authority, _ = ssh_keygen(home / "authority"), ssh_keygen(home / "stranger")
    server = OpenSsh()
    keygen("-s", home / signer, "-I", "host", *options, server.directory / "host_key.pub")
    server.extra = f"HostCertificate {server.directory}/host_key-cert.pub"
    with server:
        introduce(server)
        (home / ".ssh/known_hosts").write_text(f"@cert-authority [127.0.0.*]:{server.port} {authority}\n")
        assert isinstance(connect(server).home().exception(), type(None) if trusted else Untrusted)


def test_a_server_written_in_go_is_offered_a_second_key(connect, home):
    with RcloneSftp() as server:
        introduce(server)
        ssh_keygen(home / "wrong")
        (home / ".ssh/config").write_text(f"IdentityFile {home}/wrong\nIdentityFile {server.key_file}\n")
        (server.root / "a").write_bytes(b"data")
        assert fetched(connect(server), "/a") == b"data"


@pytest.mark.parametrize("methods", ["password+publickey", "publickey+password"])
def test_a_server_that_wants_both_password_and_key(connect, home, methods):
    with ProftpdSftp(extra=f"SFTPAuthMethods {methods}") as server:
        introduce(server)
        assert isinstance(connect(server).home().exception(), LoginRefused)
        write_credentials(f"{server.credentials_line.strip()} ssh_keyfile={server.key_file}")
        assert works(connect(server))
        write_credentials(server.credentials_line)
        shutil.copy(server.key_file, home / ".ssh/id_ed25519")
        assert works(connect(server))


def test_a_hardened_server(connect):
    with OpenSsh(extra="KexAlgorithms curve25519-sha256") as server:
        introduce(server)
        assert works(connect(server))


def test_a_server_that_serves_a_channel_while_the_keys_are_renewed(connect):
    with ProftpdSftp(extra="SFTPRekey required 3600 1\nSFTPClientMatch .* channelWindowSize 64KB") as server:
        introduce(server)
        server.root.chmod(0o777)
        site, data = connect(server), os.urandom(5 << 20)
        site.upload(f"{server.path}/a", Upload(data)).result()
        assert fetched(site, f"{server.path}/a") == data


@pytest.fixture
def system_ssh(home, monkeypatch):
    """ssh finds the real home whatever HOME says, so it is pointed at the test's."""
    (home / "ssh_config").write_text(f"UserKnownHostsFile {home}/.ssh/known_hosts\nStrictHostKeyChecking no\n")
    (home / "ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} -F {home}/ssh_config "$@"\n')
    (home / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    "extra", ["Ciphers chacha20-poly1305@openssh.com", "KexAlgorithms diffie-hellman-group18-sha512"]
)
def test_algorithms_that_only_the_systems_ssh_has(connect, system_ssh, extra):
    with OpenSsh(extra=extra) as server:
        introduce(server)
        assert "add system_ssh" in str(connect(server).home().exception())
        write_credentials(f"{server.credentials_line.strip()},system_ssh")
        data = os.urandom(3 << 20)
        with Pool(Credentials()) as pool:
            site = pool.site(server.url, Settings(timeout=30))
            site.upload(f"{server.path}/a", Upload(data)).result()
            assert (names(site, server.path), fetched(site, f"{server.path}/a")) == (["a"], data)
            carriers = [child for child in psutil.Process().children() if child.name() == "ssh"]
        assert carriers and not psutil.wait_procs(carriers, 30)[1]


def test_the_systems_ssh_checks_the_host_key_and_tells_why_it_fails(source_server, connect, system_ssh, home):
    server = source_server("sftp")
    write_credentials(f"{server.url} ssh_keyfile={server.key_file},system_ssh")
    error = connect(server).home().exception()
    assert isinstance(error, Untrusted) and "known_hosts" in str(error)
    with pytest.raises(Unsupported, match="known_hosts"):
        pin(server.url, Settings(), Credentials())
    introduce(server)
    ssh_keygen(home / "other")
    write_credentials(f"{server.url} ssh_keyfile={home}/other,system_ssh")
    assert isinstance(connect(server).home().exception(), LoginRefused)
    with Scripted(hang, "sftp") as silent:
        write_credentials(f"{silent.url} system_ssh")
        error = connect(silent, timeout=0.5).home().exception()
    assert type(error) is Unreachable and "timed out" in str(error)
