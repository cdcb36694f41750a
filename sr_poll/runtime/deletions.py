"""Telling the operator of deletions that wait for a word."""

from sr_poll.config.model import Config
from sr_poll.runtime.context import Context
from sr_poll.store.removals import Removals

HELD_DELETIONS = "deletions"  # the topic of its trouble


def tell_of_held(context: Context) -> bool:
    """Whether none is held."""
    removals = Removals(context.database)
    if not (count := removals.count_held()):
        context.health.fine(HELD_DELETIONS)
        return True
    example = "".join(f", such as {directory}/{name}" for directory, name in removals.held(1))
    text = (
        f"{count:,} files are gone from the source at once{example}, so their deletions are held. Is it unmounted? "
        f"`{_command(context.config)}` lists them; add --confirm to announce them, or --dismiss not to"
    )
    context.health.failing(HELD_DELETIONS, text)
    return False


def _command(config: Config) -> str:
    return f"sr_{config.program} deletions {config.name}" + (f" --feed {config.feed}" if config.feed else "")
