"""Replaces text in the target's directory and name, once for each `pathReplace OLD,NEW` line."""

from sr_poll.plugin import Parent


class Replace:
    def __init__(self, parent: Parent) -> None:
        self.pairs = [line.split(",") for line in parent.options("pathReplace")]
        if not self.pairs or any(len(pair) != 2 or not pair[0] for pair in self.pairs):
            raise ValueError("it needs lines of the form `pathReplace OLD,NEW`")
        self.fields = parent.option("pathReplaceFields", "dir,file").split(",")

    def on_message(self, parent: Parent) -> bool:
        for old, new in self.pairs:
            if "dir" in self.fields:
                parent.msg.new_dir = parent.msg.new_dir.replace(old, new, 1)
            if "file" in self.fields:
                parent.msg.new_file = parent.msg.new_file.replace(old, new, 1)
        return True


plugin = Replace
