"""Real source servers on loopback, for tests and benchmarks. Each works as root and as an ordinary user.

Each serves the directory `root`, which it knows as `path`, and is a context manager:

    with Nginx() as server:
        (server.root / "a.txt").write_text("a")
        ...  # server.url + server.path + "/a.txt"
"""

import getpass
import grp
import json
import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

from tests.rig.peers import peer_program
from tests.rig.processes import SEARCH_PATH, TOOLS, free_port, port_is_open, program
from tests.rig.source_base import Server

PASSWORD = "s3cret-Pw"
IS_ROOT = os.geteuid() == 0


class Files(Server):
    """No server at all: `file:`."""

    url = "file:"
    credentials_line = ""

    def start(self):
        self.path = str(self.root)
        return self


def ssh_keygen(path, *options, passphrase=""):
    """Returns the public key, as `type base64`."""
    command = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", passphrase, "-f", str(path), *options]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


class OpenSsh(Server):
    """Lets the present user in by key. `log_requests` costs time, so benchmarks turn it off."""

    scheme = "sftp"

    def __init__(self, root=None, *, extra="", log_requests=True, sftp_command=None):
        super().__init__(root, extra=extra)
        self.user = getpass.getuser()
        self.path = str(self.root)
        self.key_file = self.directory / "user_key"
        self.options = f"ssh_keyfile={self.key_file}"
        self.authorized_keys = self.write("authorized_keys", ssh_keygen(self.key_file) + "\n")
        self.host_key = ssh_keygen(self.directory / "host_key")
        self.sftp_command = sftp_command or "internal-sftp"
        if log_requests and not sftp_command:
            self.sftp_command = f"{sftp_server()} -e -l VERBOSE 2>>{self.log}"

    def command(self):
        if IS_ROOT and sys.platform == "linux":
            Path("/run/sshd").mkdir(exist_ok=True)
        config = f"""
            {self.extra}
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.directory}/host_key
            AuthorizedKeysFile {self.authorized_keys}
            PidFile none
            StrictModes no
            UsePAM no
            PermitUserRC no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            MaxStartups 200
            SetEnv HOME={self.directory}
            Subsystem sftp {self.sftp_command}
        """
        return [program("sshd"), "-D", "-e", "-f", self.write("sshd_config", config)]


def sftp_server():
    places = ("/usr/lib/openssh", "/usr/libexec/openssh", "/usr/libexec", "/usr/lib/ssh")
    return shutil.which("sftp-server", path=os.pathsep.join(places)) or program("sftp-server")


class Vsftpd(Server):
    """Anonymous, with a password that is checked. `tls` is False, "explicit" or "implicit"."""

    user = "anonymous"
    password = PASSWORD

    def __init__(self, root=None, *, extra="", tls=False):
        super().__init__(root, extra=extra, tls=tls)
        self.scheme = "ftps" if tls else "ftp"
        self.options = "implicit_ftps" if tls == "implicit" else ""
        self.path = str(self.root)

    def command(self):
        self.log.touch()
        self.log.chmod(0o666)
        lines = f"""
            listen=YES listen_address=127.0.0.1 listen_port={self.port} background=NO run_as_launching_user=YES
            anonymous_enable=YES ftp_username={getpass.getuser()} anon_root={self.root} anon_world_readable_only=NO
            secure_email_list_enable=YES email_password_file={self.write("passwords", PASSWORD + chr(10))}
            anon_upload_enable=YES anon_mkdir_write_enable=YES anon_umask=022
            write_enable=YES anon_other_write_enable=YES seccomp_sandbox=NO isolate=NO isolate_network=NO
            max_per_ip=0 delay_failed_login=0 connect_from_port_20=NO
            xferlog_enable=YES log_ftp_protocol=YES no_log_lock=YES vsftpd_log_file={self.log}
        """.split()
        if self.tls:
            lines += f"""
                ssl_enable=YES allow_anon_ssl=YES force_anon_logins_ssl=YES force_anon_data_ssl=YES ssl_ciphers=HIGH
                require_ssl_reuse=YES rsa_cert_file={self.certificate}
                implicit_ssl={"YES" if self.tls == "implicit" else "NO"}
            """.split()
        return [program("vsftpd"), self.write("vsftpd.conf", "\n".join(lines + self.extra.split()) + "\n")]


class Pyftpdlib(Server):
    """Offers MLSD. `extra` is Python, run with `handler` and `server` set."""

    scheme = "ftp"
    user = "reader"
    password = PASSWORD

    def command(self):
        script = f"""
import logging, os
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler as handler
from pyftpdlib.servers import ThreadedFTPServer
logging.basicConfig(filename={str(self.log)!r}, level=logging.DEBUG, format="%(message)s", errors="replace")
handler.authorizer = DummyAuthorizer()
handler.authorizer.add_user({self.user!r}, {self.password!r}, {str(self.root)!r}, perm="elrdafmwMT")
handler.auth_failed_timeout = 0.001
handler.unicode_errors = "surrogateescape"
handler.push = lambda self, text, push=handler.__mro__[1].push: push(self, text.encode(errors="surrogateescape"))
# It tries each CWD on the whole process, so one thread can strand another in a directory that is later removed.
os.chdir = lambda path: os.stat(os.path.join(path, "."))
# With one event loop for all, a stale event on a reused descriptor can close another session's data connection.
server = ThreadedFTPServer(("127.0.0.1", {self.port}), handler)
{self.extra}
server.serve_forever()
"""
        return [sys.executable, self.write("serve.py", script)]


def _unpacked(package, name):
    """The words that start a program which ./run has unpacked, or else the system's."""
    folder = TOOLS / package
    places = os.pathsep.join([str(folder / "usr/sbin"), str(folder / "usr/bin"), SEARCH_PATH])
    libraries = os.pathsep.join(map(str, folder.glob("usr/lib/*-linux-*")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", shutil.which(name, path=places) or program(name)]


def _hashed_password():
    return subprocess.check_output([program("openssl"), "passwd", "-6", PASSWORD], text=True).strip()


class PureFtpd(Server):
    """`extra` holds its flags. It insists on changing its root and its user, so others than root need sudo."""

    scheme = "ftp"
    user = "reader"
    password = PASSWORD

    def command(self):
        users = self.write("users", f"{self.user}:{_hashed_password()}:65534:65534::{self.root}/./::::::::::::\n")
        maker, server = _unpacked("pure-ftpd", "pure-pw"), _unpacked("pure-ftpd", "pure-ftpd")
        subprocess.run([*maker, "mkdb", self.directory / "users.pdb", "-f", users], check=True)
        return [
            *([] if IS_ROOT else ["sudo", "-n"]), *server, "-S", f"127.0.0.1,{self.port}", "-EH",
            "-l", f"puredb:{self.directory}/users.pdb", "-f", "none", "-g", self.directory / "pid", *self.extra.split(),
        ]  # fmt: skip

    def stop(self):
        if self.daemon and not IS_ROOT:
            self.daemon.stop()  # sudo passes a SIGTERM on
        super().stop()


class Proftpd(Server):
    """`extra` holds its directives. `tls` is explicit."""

    scheme = "ftp"
    user = "reader"
    password = PASSWORD

    def __init__(self, root=None, *, extra="", tls=False):
        super().__init__(root, extra=extra, tls=tls)
        self.path = str(self.root)
        self.directives = ""
        if tls:
            self.scheme = "ftps"
            self.directives = f"LoadModule mod_tls.c\nTLSEngine on\nTLSECCertificateFile {self.certificate}"

    def command(self):
        owner = pwd.getpwnam("nobody") if IS_ROOT else pwd.getpwuid(os.getuid())
        users = self.write(
            "users", f"{self.user}:{_hashed_password()}:{owner.pw_uid}:{owner.pw_gid}::{self.root}:/bin/sh\n"
        )
        users.chmod(0o600)
        modules = TOOLS / "proftpd/usr/lib/proftpd"
        config = f"""
            {f"ModulePath {modules}" if modules.is_dir() else ""}
            ServerName test
            DefaultAddress 127.0.0.1
            SocketBindTight on
            Port {self.port}
            User {owner.pw_name}
            Group {grp.getgrgid(owner.pw_gid).gr_name}
            UseIPv6 off
            UseReverseDNS off
            PidFile {self.directory}/pid
            ScoreboardFile {self.directory}/scoreboard
            ControlsEngine off
            DelayEngine off
            DelayTable none
            WtmpLog off
            TransferLog none
            AuthOrder mod_auth_file.c
            AuthUserFile {users}
            RequireValidShell off
            UseFtpUsers off
            LogFormat commands "%r"
            ExtendedLog {self.log} ALL commands
            {self.directives}
            {self.extra}
        """
        return [*_unpacked("proftpd", "proftpd"), "--nodaemon", "--config", self.write("proftpd.conf", config)]


class ProftpdSftp(Proftpd):
    """Knows the password, and the key in `key_file`."""

    scheme = "sftp"

    def __init__(self, root=None, *, extra=""):
        super().__init__(root, extra=extra)
        self.key_file = self.directory / "user_key"
        ssh_keygen(self.key_file)
        exported = subprocess.check_output([program("ssh-keygen"), "-e", "-f", f"{self.key_file}.pub"], text=True)
        self.host_key = ssh_keygen(self.directory / "host_key", "-t", "ecdsa", "-m", "PEM")
        self.directives = f"""
            LoadModule mod_sftp.c
            SFTPEngine on
            SFTPHostKey {self.directory}/host_key
            SFTPAuthorizedUserKeys file:{self.write("authorized_keys", exported)}
        """


class Dropbear(Server):
    """It reads keys only from a real home, so it lets nobody in. `kind` is that of its one host key."""

    scheme = "sftp"
    user = "nobody"

    def __init__(self, kind):
        super().__init__()
        maker = [program("dropbearkey"), "-t", kind, "-f", self.directory / "host_key"]
        said = subprocess.run(maker, check=True, capture_output=True, text=True).stdout
        self.host_key = " ".join(next(line for line in said.splitlines() if line.startswith("ssh-")).split()[:2])

    def command(self):
        places = ["-p", f"127.0.0.1:{self.port}", "-r", self.directory / "host_key", "-P", self.directory / "pid"]
        return [program("dropbear"), "-FEs", *places]


class Rclone(Server):
    """Servers written in Go. `extra` holds its flags."""

    scheme = "ftp"
    user = "reader"
    password = PASSWORD

    def command(self):
        login = ["--user", self.user, *(["--pass", self.password] if self.password else [])]
        return [
            program("rclone"), "serve", self.scheme, self.root, "--addr", f"127.0.0.1:{self.port}", *login,
            "--config", self.write("rclone.conf", ""), "--cache-dir", self.directory / "cache", *self.extra.split(),
        ]  # fmt: skip


class RcloneSftp(Rclone):
    """Lets in the key in `key_file`."""

    scheme = "sftp"
    password = None

    def __init__(self, root=None):
        super().__init__(root)
        self.key_file = self.directory / "user_key"
        keys = self.write("authorized_keys", ssh_keygen(self.key_file) + "\n")
        self.host_key = ssh_keygen(self.directory / "host_key")
        self.extra = f"--authorized-keys {keys} --key {self.directory}/host_key"


class Squid(Server):
    """A cache with the stock rule of freshness: a proxy on `port`, and a front for the server on `front_port`.

    The front keeps what matches `insists_on` for an hour, whatever its clients ask for.
    """

    scheme = "http"

    def __init__(self, server, insists_on=None):
        super().__init__()
        self.server, self.insists_on = server, insists_on
        self.front_port = free_port()

    def is_ready(self):
        return super().is_ready() and port_is_open(self.front_port)

    def command(self):
        front = f"accel no-vhost defaultsite=127.0.0.1 vport={self.server.port} allow-direct"
        rule = f"refresh_pattern {self.insists_on} 60 100% 60 override-lastmod ignore-reload" if self.insists_on else ""
        config = f"""
            http_port 127.0.0.1:{self.port}
            http_port 127.0.0.1:{self.front_port} {front}
            acl ours port {self.server.port}
            http_access allow to_localhost ours
            http_access deny all
            {rule}
            refresh_pattern . 0 20% 4320
            visible_hostname localhost
            dns_nameservers 127.0.0.1
            pinger_enable off
            pid_filename none
            access_log none
            cache_log /dev/null
            netdb_filename none
            shutdown_lifetime 0 seconds
        """
        return [program("squid"), "-N", "-d1", "-n", f"test{self.port}", "-f", self.write("squid.conf", config)]

    def stop(self):
        if self.daemon:
            self.daemon.stop()  # killed, it would leave its shared memory behind
        super().stop()


class Nginx(Server):
    """`extra` goes in the server block."""

    def __init__(self, root=None, *, extra="", tls=False, http_extra="", http2=False):
        super().__init__(root, extra=extra, tls=tls)
        self.scheme = "https" if tls else "http"
        self.http_extra = http_extra
        self.http2 = http2

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        tls = f"ssl_certificate {self.certificate}; ssl_certificate_key {self.certificate};" if self.tls else ""
        config = f"""
            daemon off; master_process off; pid {self.directory}/nginx.pid; error_log stderr;
            events {{ worker_connections 1024; }}
            http {{
                {" ".join(f"{kind}_temp_path {self.directory}/temp;" for kind in kinds)}
                access_log {self.log}; sendfile on; keepalive_requests 100000;
                types {{ text/html html; }} default_type application/octet-stream;
                {self.http_extra}
                server {{
                    listen 127.0.0.1:{self.port} {"ssl" if self.tls else ""} {"http2" * self.http2}; {tls}
                    root {self.root}; autoindex on; dav_methods DELETE;
                    {self.extra}
                }}
            }}
        """
        return [program("nginx"), "-e", "stderr", "-p", self.directory, "-c", self.write("nginx.conf", config)]


class Apache(Server):
    scheme = "http"

    def __init__(self, root=None, *, modules=(), **options):
        super().__init__(root, **options)
        self.modules = modules

    def command(self):
        places = ("/usr/lib/apache2/modules", "/usr/lib64/httpd/modules", "/usr/libexec/apache2")
        modules = next(Path(place) for place in places if Path(place).is_dir())
        wanted = ("mpm_event", "unixd", "log_config", "authz_core", "autoindex", "dir", *self.modules)
        files = {name: modules / f"mod_{name}.so" for name in wanted}
        loads = "\n".join(f"LoadModule {name}_module {file}" for name, file in files.items() if file.exists())
        config = f"""
            {loads}
            ServerName 127.0.0.1
            Listen 127.0.0.1:{self.port}
            PidFile {self.directory}/apache.pid
            DefaultRuntimeDir {self.directory}
            ErrorLog {self.directory}/output.log
            CustomLog {self.log} "%h \\"%r\\" %>s %b"
            {"User nobody" if IS_ROOT else ""}
            {"Group #65534" if IS_ROOT else ""}
            StartServers 1
            MaxKeepAliveRequests 0
            DocumentRoot {self.root}
            Options Indexes FollowSymLinks
            IndexOptions FancyIndexing HTMLTable Charset=UTF-8
            {self.extra}
        """
        binary = shutil.which("httpd") or program("apache2")
        return [binary, "-d", self.directory, "-f", self.write("apache.conf", config), "-DFOREGROUND"]


class S3(Server):
    """Anyone may read; `client` has the keys to write."""

    scheme = "s3"
    access_key, secret_key = "reader", "s3cret-Key"
    bucket = "data"

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"s3://{self.bucket}"

    @property
    def credentials_line(self):
        keys = f"s3_access_key={self.access_key},s3_secret_key={self.secret_key}"
        return f"{self.url} s3_endpoint={self.endpoint},{keys}\n"

    def start(self):
        import boto3
        from botocore.config import Config

        super().start()
        self.client = boto3.client(
            "s3", endpoint_url=self.endpoint, region_name="us-east-1", config=Config(proxies={}),
            aws_access_key_id=self.access_key, aws_secret_access_key=self.secret_key,
        )  # fmt: skip
        if self.bucket not in [bucket["Name"] for bucket in self.client.list_buckets()["Buckets"]]:
            self.client.create_bucket(Bucket=self.bucket)
        return self

    def put(self, key, data):
        self.client.put_object(Bucket=self.bucket, Key=key.lstrip("/"), Body=data, ACL="public-read")


class Seaweed(S3):
    """A store that people run, from conda-forge."""

    def start(self):
        """Its first writes wait for volumes to be made, or fail meanwhile. boto3 tries again."""
        super().start()
        for _ in range(2):
            self.put("ready", b"x")
        self.client.delete_object(Bucket=self.bucket, Key="ready")
        return self

    def command(self):
        keys = [{"accessKey": self.access_key, "secretKey": self.secret_key}]
        identities = [
            {"name": "owner", "credentials": keys, "actions": ["Admin", "Read", "List", "Write"]},
            {"name": "anonymous", "actions": ["Read", "List"]},
        ]
        config = self.write("s3.json", json.dumps({"identities": identities}))
        ports = [
            f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        return [
            program("weed", conda=True), "server", f"-dir={self.root}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", *ports,
            "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024", "-volume.max=50",
            "-volume.minFreeSpace=0", "-filer", f"-filer.localSocket={self.directory}/filer.sock",
            "-s3", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0",
            f"-s3.config={config}", f"-s3.localSocket={self.directory}/s3.sock",
        ]  # fmt: skip


class Moto(S3):
    """The imitation of AWS that PyPI has."""

    def command(self):
        script = Path(__file__).with_name("moto_server.py")
        return [peer_program(TOOLS / "moto", "python"), "-P", script, self.port, self.access_key, self.secret_key]


SERVERS = {
    "sftp": OpenSsh,
    "ftp": Vsftpd,
    "ftps": lambda: Vsftpd(tls="explicit"),
    "ftps-implicit": lambda: Vsftpd(tls="implicit"),
    "mlsd": Pyftpdlib,
    "http": Nginx,
    "https": lambda: Nginx(tls=True, http2=True),
    "apache": Apache,
    "file": Files,
    "s3": Moto,
    "seaweed": Seaweed,
}
