"""What a program wrote for a terminal, as plain text."""

import re

# Colours and cursor moves, then titles and links, then the short ones such as a choice of character set.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")


def plain(output: str) -> str:
    """With no escape sequences, and only the last state of a line that was written over, as a progress bar is."""
    if "\x1b" not in output and "\r" not in output:
        return output
    lines = _ESCAPES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r ").rpartition("\r")[2] for line in lines).strip()
