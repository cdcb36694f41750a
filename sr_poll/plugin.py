"""What a plugin may import. See docs/plugins.md."""

from sr_poll.hooks.sarra2.loader import by_mode
from sr_poll.hooks.sarra2.message import Msg
from sr_poll.hooks.sarra2.pages import PageParent
from sr_poll.hooks.sarra2.parent import Parent
from sr_poll.hooks.sarra2.totals import Totals
from sr_poll.model import DAY, MINUTE, SECOND, Entry
from sr_poll.wire import text_to_time, time_to_text

__all__ = [
    "DAY",
    "MINUTE",
    "SECOND",
    "Entry",
    "Msg",
    "PageParent",
    "Parent",
    "Totals",
    "by_mode",
    "text_to_time",
    "time_to_text",
]
