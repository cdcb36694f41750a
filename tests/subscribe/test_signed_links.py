"""Links that expire before they are used."""

import pytest

from tests.rig.commands import Program, subscriber, tree
from tests.rig.faulty_sources import Web


class Signing(Web):
    """Only the links with the present `signature` work. They lead to `store`, or else to itself."""

    def __init__(self, store=None, status=403):
        super().__init__(self.respond)
        self.store, self.status, self.signature, self.wants = store, status, "1", ""

    def respond(self, exchange):
        store = self.store or self
        if exchange.path == "/d/" + self.wants:
            link = f"{store.url}/blobs/%s?Expires=9&amp;Signature={store.signature}"
            rows = "".join(f'<a href="{link % name}">{name}</a>  02-Jan-2024 10:00  4\n' for name in ("a.nc", "b.nc"))
            return exchange.reply(
                200, f"<title>Index of /d</title><pre>{rows}</pre>".encode(), Content_Type="text/html"
            )
        is_signed = exchange.path.endswith(f"Signature={self.signature}")
        if is_signed:
            return exchange.reply(200, b"data")
        if self.status == 302 and exchange.path != "/sorry":
            return exchange.reply(302, Location="/sorry")
        page = b"<html><body>This link has expired.</body></html>"
        return exchange.reply(200 if self.status == 302 else self.status, page, Content_Type="text/html")


def chain(server, local, tmp_path):
    fetch = subscriber(None, local, tmp_path / "in", "accept .*")
    lines = f"broker {local.url}", f"exchange {local.exchange}", "settle 0", f"destination {server.url}/{server.wants}"
    poll = Program("poll", "feed", *lines, "directory /d")
    poll.run("once")
    return poll, fetch


@pytest.mark.parametrize(
    ("is_elsewhere", "status"), [(False, 404), (False, 401), (True, 403), (False, 200), (True, 302)]
)
def test_a_late_subscriber_takes_a_fresh_link_from_the_page(local, tmp_path, is_elsewhere, status):
    with Signing(status=status) as store, Signing(store) as portal:
        _, fetch = chain(portal if is_elsewhere else store, local, tmp_path)
        store.signature = "2"
        fetch.run("once")
    assert tree(tmp_path / "in") == {"a.nc": b"data", "b.nc": b"data"}


def test_a_replay_has_the_link_of_the_last_pass(local, tmp_path):
    with Signing() as server:
        server.wants = "?key=K"  # which the subscriber lacks
        poll, fetch = chain(server, local, tmp_path)
        server.signature = "2"
        assert "403" in fetch.run("once", expect=1).stderr
        poll.run("once")
        poll.run("replay", "--missing")
        poll.run("once")
        fetch.run("once", expect=None)  # the old links may be due for another try
    assert not fetch.json("jobs", "--status", "pending")
    assert tree(tmp_path / "in") == {"a.nc": b"data", "b.nc": b"data"}
