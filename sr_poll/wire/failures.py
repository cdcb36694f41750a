"""Whatever is wrong with one message, it is a BadMessage, so that it fails alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from sr_poll.config.urls import without_passwords
from sr_poll.errors import BadMessage
from sr_poll.model import printable

# A field of a message can hold any JSON value, and using it as what it is not raises one of these.
FLAWS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError)


def bad_message(verb: str, flaw: Exception) -> BadMessage:
    if isinstance(flaw, KeyError):
        cause = f"it has no {flaw}"
    elif isinstance(flaw, TypeError | AttributeError):
        cause = f"a field is of the wrong type ({flaw})"
    else:
        cause = str(flaw)
    return BadMessage(f"the message cannot be {verb}: {printable(without_passwords(cause)[:300])}")


@contextmanager
def as_bad_message(verb: str) -> Iterator[None]:
    try:
        yield
    except FLAWS as flaw:
        raise bad_message(verb, flaw) from None
