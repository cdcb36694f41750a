"""Web servers beyond the usual: one with HTTP/2, and those whose indexes hide which names are directories or links."""

from tests.rig.processes import program
from tests.rig.source_base import Server
from tests.rig.source_servers import Nginx


class Http2(Nginx):
    """`front_of` is a server to pass each request to. The log has the connection, protocol, status and range."""

    def __init__(self, root=None, *, extra="", http_extra="", front_of=None):
        super().__init__(root, tls=True, http_extra=http_extra, http2=True)
        self.http_extra += "log_format brief '$connection $server_protocol $status $http_range';"
        self.extra = extra if "access_log" in extra else f"access_log {self.log} brief; {extra}"
        if front_of:
            self.extra += f"location / {{ proxy_pass {front_of.url}; proxy_buffering off; }}"


class MiniHttpd(Server):
    scheme = "http"

    def command(self):
        self.log.touch()
        self.log.chmod(0o666)
        return [program("mini_httpd"), "-D", "-h", "127.0.0.1", "-p", str(self.port), "-d", self.root, "-l", self.log]


class Caddy(Server):
    """`extra` goes in the site block."""

    scheme = "http"

    def command(self):
        config = f"""{{
            admin off
            auto_https off
        }}
        {self.url} {{
            bind 127.0.0.1
            root * {self.root}
            file_server browse
            {self.extra}
        }}
        """
        homes = [f"{name}={self.directory}" for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME")]
        return [program("env"), *homes, program("caddy"), "run", "--config", self.write("Caddyfile", config)]
