"""web: serve the status page and metrics."""

import logging
import os
import re
import signal
import stat
import sys
import threading
from pathlib import Path

from waitress.server import create_server

from sr_poll.cli.call import Call
from sr_poll.cli.output import say
from sr_poll.config import vocabulary
from sr_poll.config.settings import Settings
from sr_poll.errors import ConfigError, Error
from sr_poll.service import logs
from sr_poll.subscribe.unread_queues import keep_counting
from sr_poll.web import access
from sr_poll.web.access import is_loopback
from sr_poll.web.app import create_app

log = logging.getLogger(__name__)

LISTEN = "127.0.0.1:8664"
COUNT_EVERY = 30.0
ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)


def web(call: Call) -> int:
    for name, _ in call.flags:
        if not vocabulary.is_sarracenias(name) and not vocabulary.find(name):  # no plugin is loaded that could read it
            raise ConfigError(f"web does not take --{name}; it takes --listen HOST:PORT, --token-file and --no-token")
    listen = call.options.get("listen", LISTEN)
    address = ADDRESS.fullmatch(listen)
    if not address or not 0 < int(address["port"]) < 65536:
        raise ConfigError(f"--listen takes HOST:PORT, such as {LISTEN} or [::1]:8664, not {listen!r}")
    own_token = None
    if "token-file" in call.options:
        if "no-token" in call.options:
            raise ConfigError("give --token-file or --no-token, not both")
        app = create_app(access.given_token(Path(call.options["token-file"])))
    elif is_loopback(address["v6"] or address["host"]):
        own_token = None if "no-token" in call.options else access.own_token()
        app = create_app(own_token, open_monitoring=True)
    else:
        advice = f"make one: {access.MAKE_TOKEN}"
        raise ConfigError(f"other machines can reach {listen}, so it needs --token-file FILE; {advice}")
    logs.set_up(Settings())
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
    try:
        server = create_server(app, listen=listen, ident="sr_poll", max_request_body_size=4096)
    except (OSError, ValueError) as error:
        raise Error(f"cannot listen on {listen}: {error}; give another address with --listen") from error
    signal.signal(signal.SIGTERM, lambda _number, _frame: sys.exit(0))
    if own_token:
        _say_how_to_log_in(listen, own_token)
    elif "no-token" in call.options:
        log.warning("with --no-token, every user of this machine can read the page and press its buttons")
    log.info("serving on %s", listen)
    threading.Thread(target=keep_counting, args=([Settings()], COUNT_EVERY, True), name="count", daemon=True).start()
    server.run()
    return 0


def _say_how_to_log_in(listen: str, token: str) -> None:
    # As a password, since a browser sends that to this port alone. A cookie would go to every port of the host.
    if _others_can_read_output():
        say(f"Open http://{listen}/ and give the token in {access.own_token_file()} as the password")
    else:
        say(f"To log in, open http://sr_poll:{token}@{listen}/")


def _others_can_read_output() -> bool:
    """True of systemd's journal, and of a file unless it or a directory above it is private."""
    try:
        output = os.fstat(1)
        if os.environ.get("JOURNAL_STREAM") == f"{output.st_dev}:{output.st_ino}":
            return True
        if not stat.S_ISREG(output.st_mode) or not output.st_mode & 0o044:
            return False
        return all(folder.stat().st_mode & 0o011 for folder in Path("/proc/self/fd/1").readlink().parents)
    except OSError:
        return True
