"""Text as SQLite will take it."""


def readable(text: str) -> str:
    """For text that is only ever shown. SQLite refuses the surrogates that stand for bytes which are not UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode()
