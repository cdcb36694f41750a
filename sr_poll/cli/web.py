"""web: serve the status page and metrics."""

import logging
import re
import signal
import sys
from pathlib import Path

from waitress.server import create_server

from sr_poll.cli.call import Call
from sr_poll.config.settings import Settings
from sr_poll.errors import ConfigError, Error
from sr_poll.service import logs
from sr_poll.status.app import create_app
from sr_poll.status.guard import is_loopback

log = logging.getLogger(__name__)

LISTEN = "127.0.0.1:8664"
ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)
TOKEN = re.compile(rb"[\w.~+/-]{16,1000}=*")
MAKE_TOKEN = "(umask 077; openssl rand -hex 24 > FILE)"


def web(call: Call) -> int:
    listen = call.options.get("listen", LISTEN)
    address = ADDRESS.fullmatch(listen)
    if not address or not 0 < int(address["port"]) < 65536:
        raise ConfigError(f"--listen takes HOST:PORT, such as {LISTEN} or [::1]:8664, not {listen!r}")
    token = _read_token(Path(call.options["token-file"])) if "token-file" in call.options else None
    if not token and not is_loopback(address["v6"] or address["host"]):
        raise ConfigError(f"other machines can reach {listen}, so it needs --token-file FILE; make one: {MAKE_TOKEN}")
    logs.set_up(Settings())
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
    try:
        server = create_server(create_app(token), listen=listen, ident="sr_poll", max_request_body_size=4096)
    except (OSError, ValueError) as error:
        raise Error(f"cannot listen on {listen}: {error}; give another address with --listen") from error
    signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(0))
    log.info("serving http://%s/", listen)
    server.run()
    return 0


def _read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            token = file.read(1024).strip()
        mode = path.stat().st_mode
    except OSError as error:
        raise ConfigError(f"cannot read the token file {path}: {error.strerror}") from error
    if not TOKEN.fullmatch(token):
        raise ConfigError(f"{path} must hold one word of 16 to 1000 letters and digits; make one: {MAKE_TOKEN}")
    if mode & 0o006:
        raise ConfigError(f"every user can read or write the token file; run: chmod 600 {path}")
    return token.decode()
