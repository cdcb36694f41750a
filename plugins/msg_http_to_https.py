"""Downloads over HTTPS what was announced over HTTP."""

from sr_poll.plugin import Parent


def on_message(parent: Parent) -> bool:
    if parent.msg.baseurl.startswith("http:"):
        parent.msg.baseurl = "https:" + parent.msg.baseurl.removeprefix("http:")
    return True
