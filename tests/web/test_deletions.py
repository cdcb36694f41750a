"""Held deletions on the status page, in Chromium."""

from playwright.sync_api import expect

from tests.rig.commands import put
from tests.web.test_buttons import not_refreshed, page  # noqa: F401
from tests.web.test_web_browser import browser, local_poller, press, running, serve, visit  # noqa: F401


def test_a_page_confirms_only_as_many_deletions_as_it_shows(tmp_path, page):  # noqa: F811
    poll = local_poller(tmp_path / "source")
    poll.add("announce_deletions on", "outlet url")
    paths = [put(tmp_path / "source", f"f{number}") for number in range(30)]
    poll.run("once")

    def lose(files):
        for path in files:
            path.unlink()
        for _ in range(2):
            poll.run("once", expect=None)

    lose(paths[:25])
    page.goto("/feed/poll/partner")
    expect(page.locator(".troubles")).to_contain_text("25 files are gone from the source at once")
    with not_refreshed(page):
        lose(paths[25:])
        press(page, "Confirm deletions", "does not apply now")
    page.reload()
    press(page, "Confirm deletions", "30 deletions confirmed")
    assert len(poll.run("once").stdout.splitlines()) == 30
