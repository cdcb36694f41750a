"""Sets headers (`post_override NAME VALUE`) and removes them (`post_override_del NAME`)."""

from sr_poll.plugin import Parent


class Override:
    def __init__(self, parent: Parent) -> None:
        pairs = [line.split(None, 1) for line in parent.options("post_override")]
        if any(len(pair) < 2 for pair in pairs):
            raise ValueError("write it as `post_override NAME VALUE`")
        self.values = dict(pairs)
        self.unwanted = " ".join(parent.options("post_override_del")).split()

    def on_post(self, parent: Parent) -> bool:
        parent.msg.headers.update(self.values)
        for name in self.unwanted:
            parent.msg.headers.pop(name, None)
        return True


plugin = Override
