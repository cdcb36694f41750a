"""A watch on the status page."""

import shutil

from playwright.sync_api import expect

from tests.rig.commands import Program, put, run
from tests.web.test_buttons import page  # noqa: F401
from tests.web.test_web_browser import browser, press, running, serve, visit  # noqa: F401


def test_a_watch_has_the_buttons_of_a_poll(local, tmp_path, request):
    tap, lines = local.tap(), [f"broker {local.url}", f"exchange {local.exchange}"]
    for number in range(21):
        put(tmp_path, f"out/d/{number}")
    run("sr_post", "-c", Program("post", "by_hand", *lines).name, tmp_path / "out/d/0")
    Program("watch", "products", *lines, f"path {tmp_path}/out", "settle 0.1").run("start")
    tap.wait(22)
    shown = request.getfixturevalue("page")
    expect(shown.get_by_role("link", name="by_hand")).to_be_visible()
    shown.get_by_role("link", name="products").first.click()
    expect(shown.get_by_role("heading", name="products")).to_be_visible()
    press(shown, "Pause", "paused")
    shutil.rmtree(tmp_path / "out/d")
    press(shown, "Resume", "resumed")
    press(shown, "Confirm deletions", "21 deletions confirmed")
    assert len(tap.wait(43)) == 43
