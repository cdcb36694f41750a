"""RabbitMQ and Mosquitto, private and on loopback. Benchmarks use these without pytest."""

import base64
import getpass
import hashlib
import json
import os
import secrets
import shutil
import subprocess
from pathlib import Path

import trustme

from tests.rig import selection
from tests.rig.processes import SEARCH_PATH, TOOLS, Daemon, free_port, port_is_open, program, wait_for_port, wait_until

USER, PASSWORD = "feed", "br0ker-s3cret"  # every user has this password
ROLES = {"source": "src", "subscriber": "sub", "anonymous": "anonymous"}
RABBITMQ_4 = TOOLS / "rabbitmq-4"  # from conda-forge
VHOSTS = ("/", "test", "/legacy", "quorum")
DEFAULT_QUEUE_TYPES = {"quorum": "quorum"}  # by virtual host; RabbitMQ 3.10 has no such setting
# Configure, write and read, as Sarracenia grants them.
PERMISSIONS = {
    USER: (".*", ".*", ".*"),
    "src": ("^q_src.*|^xs_src.*", "^q_src.*|^xs_src.*", "^q_src.*|^x[lrs]_src.*|^x.*public$"),
    "anonymous": ("^q_anonymous.*", "^q_anonymous.*|^xs_anonymous$", "^q_anonymous.*|^x.*public$"),
    "sub": ("^q_sub.*", "^q_sub.*|^xs_sub$", "^q_sub.*|^x[lrs]_sub.*|^x.*public$"),
}


class Server:
    """Started by `start` or by `with`. It keeps its ports and its data across a restart."""

    scheme: str
    user, password = USER, PASSWORD

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.tls_port = free_port(), free_port()
        self.url = f"{self.scheme}://{USER}@127.0.0.1:{self.port}/"
        self.credentials_line = self.url.replace("@", f":{PASSWORD}@")
        self.ca_file, self.server_cert = self.folder / "ca.pem", self.folder / "server.pem"
        self.client_cert = self.folder / "client.pem"  # with its key; logs in as USER
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.server_cert)
        authority.issue_cert(USER, common_name=USER).private_key_and_cert_chain_pem.write_to_path(self.client_cert)
        self.daemon = None

    def start(self):
        selection.note_use(type(self).__name__)
        if not self.running:
            self.daemon = self._launch()
            try:
                wait_until(lambda: self._ready() or not self.running, 150, self.daemon.output)
                assert self.running, self.daemon.output()
            except BaseException:
                self.close()
                raise
        return self

    @property
    def running(self):
        return self.daemon is not None and self.daemon.process.poll() is None

    def stop(self):
        self.daemon.stop()

    def kill(self):
        self.daemon.kill()
        wait_until(lambda: not port_is_open(self.port))

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        if self.daemon:
            self.daemon.kill()

    def _ready(self):
        return port_is_open(self.port) and port_is_open(self.tls_port)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()


class Mosquitto(Server):
    scheme = "mqtt"

    def __init__(self, folder, config=""):
        super().__init__(folder)
        passwords = self.folder / "passwords"
        passwords.touch(mode=0o600)
        subprocess.run([program("mosquitto_passwd"), "-b", passwords, USER, PASSWORD], check=True)
        (self.folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npassword_file {passwords}\nset_tcp_nodelay true\n"
            f"persistence true\npersistence_location {self.folder}/\nmax_queued_messages 1000000\n{config}\n"
            f"listener {self.port} 127.0.0.1\n"
            f"listener {self.tls_port} 127.0.0.1\ncertfile {self.server_cert}\nkeyfile {self.server_cert}\n"
        )

    def _launch(self):
        return Daemon([program("mosquitto"), "-c", self.folder / "mosquitto.conf"], self.folder / "output.log")


class Epmd:
    """Erlang's name server, with the secret that its nodes share."""

    def __init__(self, folder):
        self.port, self.cookie = free_port(), secrets.token_hex(16)
        argv = [_erlang_program("epmd"), "-address", "127.0.0.1", "-port", self.port]
        self.daemon = Daemon(argv, Path(folder) / "epmd.log")
        wait_for_port(self.port, explain=self.daemon.output)


class RabbitMQ(Server):
    """`prefix`, or else SR_POLL_RABBITMQ, names another installation than the system's, such as RABBITMQ_4."""

    scheme = "amqp"

    def __init__(self, folder, config="", epmd=None, prefix=None):
        super().__init__(folder)
        self._prefix = prefix
        self.node = f"rabbit{self.port}@localhost"
        self.config = config
        self._shared_epmd, self._epmd = epmd, epmd
        self._distribution_port = free_port()

    def ctl(self, *arguments, tool="rabbitmqctl"):
        argv = [_erlang_program(tool, self._prefix), "-q", "-n", self.node, *map(str, arguments)]
        port = str(free_port())
        environment = self._environment() | {"RABBITMQ_CTL_DIST_PORT_MIN": port, "RABBITMQ_CTL_DIST_PORT_MAX": port}
        done = subprocess.run(argv, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def memory_alarm(self, on=True):
        self.ctl("set_vm_memory_high_watermark", 0.000001 if on else 0.4)

    def close(self):
        super().close()
        if self._epmd and not self._shared_epmd:
            self._epmd.daemon.kill()
            self._epmd = None

    def _launch(self):
        self._epmd = self._epmd or Epmd(self.folder)
        cookie = self.folder / ".erlang.cookie"
        cookie.touch(mode=0o600)
        cookie.write_text(self._epmd.cookie)
        (self.folder / "plugins").write_text("[rabbitmq_auth_mechanism_ssl].")
        (self.folder / "definitions.json").write_text(json.dumps(_definitions()))
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\nlisteners.ssl.1 = 127.0.0.1:{self.tls_port}\n"
            f"ssl_options.cacertfile = {self.ca_file}\nssl_options.verify = verify_peer\n"
            f"ssl_options.certfile = {self.server_cert}\nssl_options.keyfile = {self.server_cert}\n"
            "ssl_options.fail_if_no_peer_cert = false\nssl_cert_login_from = common_name\n"
            "auth_mechanisms.1 = PLAIN\nauth_mechanisms.2 = AMQPLAIN\nauth_mechanisms.3 = EXTERNAL\n"
            f"load_definitions = {self.folder}/definitions.json\n{self.config}\n"
        )
        argv = [_erlang_program("rabbitmq-server", self._prefix)]
        return Daemon(argv, self.folder / "output.log", env=self._environment(), cwd=self.folder)

    def _environment(self):
        return {
            "PATH": _erlang_path(self._prefix),
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(self._epmd.port),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            # For every Erlang machine that is started: loopback only, and no spinning while idle.
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
            "+sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "absent"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(self.folder / "conf.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
        }


class Cluster:
    """Three RabbitMQ nodes, in `nodes`. Their `urls` and `credentials_lines` are in the same order."""

    def __init__(self, folder, size=3):
        self.folder, self._size = Path(folder), size
        self.nodes = []

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._epmd = Epmd(self.folder)
        self.nodes = [RabbitMQ(self.folder / f"node{n}", epmd=self._epmd) for n in range(self._size)]
        self.urls = [node.url for node in self.nodes]
        self.credentials_lines = [node.credentials_line for node in self.nodes]
        for count, node in enumerate(self.nodes, 1):
            node.config = "cluster_formation.peer_discovery_backend = classic_config\n" + "".join(
                f"cluster_formation.classic_config.nodes.{n} = {peer.node}\n"
                for n, peer in enumerate(self.nodes[:count], 1)
            )
        try:
            for node in self.nodes:
                node.start()
            self.nodes[0].ctl("await_online_nodes", self._size)
        except BaseException:
            self.close()
            raise
        return self

    def close(self):
        for node in self.nodes:
            node.close()
        self._epmd.daemon.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()


def _erlang_path(prefix):
    """Debian's commands in /usr/sbin insist on the system's own user and folders, so the real ones come first."""
    prefix = prefix or os.environ.get("SR_POLL_RABBITMQ")
    first = [f"{prefix}/lib/rabbitmq/sbin", f"{prefix}/bin"] if prefix else ["/usr/lib/rabbitmq/bin"]
    return os.pathsep.join([*first, SEARCH_PATH])


def _erlang_program(name, prefix=None):
    return shutil.which(name, path=_erlang_path(prefix)) or program(name)


def _definitions():
    salt = b"salt"
    digest = base64.b64encode(salt + hashlib.sha256(salt + PASSWORD.encode()).digest()).decode()
    return {
        "users": [
            {"name": user, "password_hash": digest, "tags": "", "hashing_algorithm": "rabbit_password_hashing_sha256"}
            for user in PERMISSIONS
        ],
        "vhosts": [
            {"name": vhost, "metadata": {"default_queue_type": DEFAULT_QUEUE_TYPES.get(vhost, "classic")}}
            for vhost in VHOSTS
        ],
        "permissions": [
            {"user": user, "vhost": vhost, "configure": configure, "write": write, "read": read}
            for user, (configure, write, read) in PERMISSIONS.items()
            for vhost in VHOSTS
        ],
    }
