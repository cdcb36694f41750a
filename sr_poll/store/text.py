"""SQLite refuses the surrogates that stand for the bytes of a name that is not UTF-8."""


def to_blob(name: str) -> bytes:
    return name.encode("utf-8", "surrogatepass")


def from_blob(blob: bytes) -> str:
    return blob.decode("utf-8", "surrogatepass")


def readable(text: str) -> str:
    """For text that is only ever shown."""
    return text.encode("utf-8", "backslashreplace").decode()
