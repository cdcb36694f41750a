"""Web servers whose indexes hide something: which names are directories, or which are links."""

from tests.rig.processes import program
from tests.rig.source_base import Server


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
