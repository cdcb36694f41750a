"""A sender's customer on the page."""

from playwright.sync_api import expect

from tests.rig.commands import tree
from tests.rig.processes import free_port
from tests.send.conftest import Centre
from tests.web.test_web_browser import browser, press, running, serve, visit  # noqa: F401


def test_one_that_is_away_is_tried_paused_and_resumed(local, tmp_path, serve, visit):  # noqa: F811
    centre, nobody = Centre(local, tmp_path), f"destination: 'ftp://127.0.0.1:{free_port()}/'"
    sender = centre.sender_for(near=f"destination: 'file:{centre.out}'", away=nobody)
    sender.run("start")
    centre.make("a")
    sender.wait(lambda: tree(centre.out) and sender.json("status", expect=None)[1]["health"] == "failing")
    serve(port := free_port(), "--no-token")
    page = visit(port)
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="push/away").first.click()
    expect(page.locator("main")).to_contain_text("its files wait in line")
    press(page, "Try now", "1 waiting file to be tried now")
    press(page, "Pause", "paused until")
    assert [each["health"] for each in sender.json("status")] == ["ok", "paused"]
    press(page, "Resume", "resumed")
