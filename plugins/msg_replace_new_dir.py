"""Replaces text in the target directory, once for each `msg_replace_new_dir OLD,NEW` line."""

from sr_poll.plugin import Parent


class Replace:
    def __init__(self, parent: Parent) -> None:
        self.pairs = [line.split(",") for line in parent.options("msg_replace_new_dir")]
        if not self.pairs or any(len(pair) != 2 or not pair[0] for pair in self.pairs):
            raise ValueError("it needs lines of the form `msg_replace_new_dir OLD,NEW`")

    def on_message(self, parent: Parent) -> bool:
        for old, new in self.pairs:
            parent.msg.new_dir = parent.msg.new_dir.replace(old, new, 1)
        return True


plugin = Replace
