"""A plugin that notes each file as it lands, so that a bad one is seen even if a good one replaces it."""

import hashlib
import os


class Witness:
    def __init__(self, parent):
        self.notes = os.open(os.environ["FAULT_LANDINGS"], os.O_WRONLY | os.O_APPEND)

    def on_file(self, parent):
        with open(os.path.join(parent.msg.new_dir, parent.msg.new_file), "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        os.write(self.notes, f"{parent.msg.new_file} {digest}\n".encode())
        return True


self.plugin = "Witness"  # noqa: F821
