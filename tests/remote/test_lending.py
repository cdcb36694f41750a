"""A login is not used on the word of another host."""

import pytest

from sr_poll.config.credentials import Credentials
from sr_poll.config.settings import Settings
from sr_poll.errors import ConfigError, RemoteError
from sr_poll.remote.lending import host_of
from tests.rig.faulty_sources import Web, index
from tests.rig.sites import Memory, fetched, write_credentials
from tests.rig.sources import Nginx

ENTRIES = ["http://me:s3cret@{host}", "http://{host} bearer_token=s3cret", "http://{host} header=X-Api-Key:s3cret"]
PARTNER = "https://partner.example"


def is_logged_in(headers):
    return bool({"Authorization", "X-Api-Key", "Cookie"} & set(headers))


def private(exchange):
    if exchange.path.startswith("/public") or is_logged_in(exchange.headers):
        exchange.reply(200, index("secret"))
    else:
        exchange.reply(401, WWW_Authenticate="Basic")


def redirecting_to(url):
    return Web(lambda exchange: exchange.reply(302, Location=url + exchange.path))


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("way", ["redirect", "link"])
def test_a_login_is_used_for_another_host_only_where_its_entry_says_so(pool, entry, way):
    with Web(private) as other, redirecting_to(other.url) as partner:
        write_credentials(line := entry.format(host=host_of(other.url)))
        site = pool.site((other if way == "link" else partner).url, Settings(), via=partner.url)
        for future in (site.fetch("/a.nc", Memory()), site.stat("/a.nc"), site.list("/data")):
            assert type(future.exception()) is RemoteError
            assert f"add for=127.0.0.1:{partner.port} to" in str(future.exception())
        assert fetched(site, "/public")
        assert not any(is_logged_in(headers) for *_, headers in other.seen)
        assert fetched(pool.site(other.url, Settings(), via=other.url + "/data"), "/a.nc")
        write_credentials(f"{line} for=elsewhere.example,for=127.0.0.1:{partner.port}")
        assert fetched(site, "/a.nc")


@pytest.mark.parametrize("path", ["/login/a.nc", "/a.nc?next={partner}", "/login?then=here", "/login?then=away"])
def test_a_host_that_does_not_send_us_back_gives_nothing(connect, path):
    def answer(exchange):
        if "then=" in exchange.path:
            exchange.reply(302, Location="/a.nc" if "here" in exchange.path else f"{store.url}/public")
        else:
            private(exchange)

    def send_on(exchange):
        exchange.reply(302, Location=other.url + path.format(partner=partner.url))

    with Web(private) as store, Web(answer) as other, Web(send_on) as partner:
        write_credentials(ENTRIES[0].format(host=host_of(other.url)))
        site, sink = connect(partner), Memory()
        for future in (site.fetch("/a.nc", sink), site.stat("/a.nc"), site.list("/")):
            assert "and not back" in str(future.exception())
        assert not sink.data and not store.seen


@pytest.mark.parametrize("path", ["/oauth/authorize", "/enter?next={data}"])
def test_a_login_serves_only_the_host_that_asked_for_it(connect, path):
    def serve(exchange):
        if exchange.path == "/back":
            exchange.reply(200, b"data")
        else:
            target = "/profile" if exchange.path == "/profile" else path.format(data=data.url)
            exchange.reply(302, Location=login.url + target)

    def log_in(exchange):
        if exchange.path == "/profile" or not is_logged_in(exchange.headers):
            private(exchange)
        else:
            exchange.reply(302, Location=f"{data.url}/back", Set_Cookie="session=1; Path=/")

    with Web(serve) as data, Web(log_in) as login, redirecting_to(data.url) as partner:
        write_credentials(ENTRIES[0].format(host=host_of(login.url)))
        assert "for=" in str(connect(partner).fetch("/a", Memory()).exception())
        assert not any(is_logged_in(headers) for *_, headers in login.seen)
        assert fetched(connect(data), "/a") == b"data"
        assert "for=" in str(connect(data).fetch("/profile", Memory()).exception())


def test_a_client_certificate_is_a_login_too(connect, home):
    server = Nginx(tls=True)
    server.extra = f"ssl_client_certificate {server.ca_file}; ssl_verify_client on;"
    server.authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(home / "me.pem")
    with server, redirecting_to(server.url) as partner:
        (server.root / "a").write_bytes(b"data")
        write_credentials(line := f"{server.url} client_cert={home}/me.pem")
        site = connect(partner, ca_file=str(server.ca_file), max_connections=1)
        assert "for=" in str(site.fetch("/a", Memory()).exception())
        write_credentials(f"{line},for={partner.url}")
        assert fetched(site, "/a") == b"data"
        write_credentials(line)
        assert "for=" in str(site.fetch("/a", Memory()).exception())


@pytest.mark.parametrize("source", ["sftp", "mlsd"], indirect=True)
def test_a_link_to_another_kind_of_server(source, pool):
    source.put("a", b"data")
    with pytest.raises(RemoteError, match=r"add for=partner\.example to"):
        fetched(pool.site(source.url, Settings(), via=PARTNER), f"{source.path}/a")
    write_credentials(source.server.credentials_line.strip() + " for=partner.example")
    assert fetched(pool.site(source.url + "/", Settings(), via=PARTNER), f"{source.path}/a") == b"data"


def test_a_link_to_a_bucket_or_to_this_machine(pool):
    with Web(lambda exchange: exchange.reply(200 if is_logged_in(exchange.headers) else 403)) as server:
        write_credentials(f"s3://bucket s3_endpoint={server.url},s3_access_key=a,s3_secret_key=b")
        assert "for=" in str(pool.site("s3://bucket", Settings(), via=PARTNER).fetch("/a", Memory()).exception())
    with pytest.raises(RemoteError, match="this machine"):
        pool.site("file:", Settings(), via=PARTNER)


def test_what_counts_as_one_host():
    same = ["http://Data.example", "https://me@data.example:443/a", "ftp://data.example:21", "data.example:443"]
    assert {host_of(url) for url in same} == {"data.example"}
    assert host_of("https://[::1]:8443/") == host_of("[::1]:8443") == "[::1]:8443"


@pytest.mark.parametrize("value", ["*.example", "data.example/radar", "data.example:http"])
def test_for_takes_one_host(home, value):
    write_credentials(f"https://other.example for={value}")
    with pytest.raises(ConfigError, match="one host"):
        Credentials().check()
