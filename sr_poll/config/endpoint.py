"""A server and the way to log in to it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """A URL completed from credentials.conf, with secrets already read from their variable or file."""

    scheme: str
    host: str = ""
    port: int | None = None  # None: the scheme's own
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    path: str = ""  # not escaped; from the URL that was asked for
    passive: bool = True
    binary: bool = True
    tls: bool = False  # FTP: `tls`, `ssl`, `prot_p`, `implicit_ftps` or the ftps scheme
    implicit_ftps: bool = False
    prot_c: bool = False  # FTP: TLS is for the control connection alone
    legacy_crypto: bool = False  # SSH and TLS may use algorithms that are no longer safe
    system_ssh: bool = False
    ssh_keyfile: str | None = None
    passphrase: str | None = field(default=None, repr=False)  # of ssh_keyfile or client_key
    bearer_token: str | None = field(default=None, repr=False)
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # API keys
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: str | None = field(default=None, repr=False)
    oauth_scope: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    proxy: str | None = field(default=None, repr=False)
    s3_endpoint: str | None = None
    s3_region: str | None = None
    s3_access_key: str | None = field(default=None, repr=False)
    s3_secret_key: str | None = field(default=None, repr=False)
    s3_session_token: str | None = field(default=None, repr=False)
    s3_default_credentials: bool = False
    s3_requester_pays: bool = False
    login_method: str | None = None
    lent_to: tuple[str, ...] = ()  # `for=`: the hosts whose links and redirects may use this login
    withheld: str = ""  # why the entry's login was left out, and how to allow it

    @property
    def origin(self) -> str:
        """`scheme://user@host:port`, with no password and no path. Safe to log and to announce."""
        if not self.host:
            return f"{self.scheme}:"
        user = self.user.replace("%", "%25").replace("@", "%40").replace("/", "%2F") + "@" if self.user else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{user}{host}" + (f":{self.port}" if self.port else "")
