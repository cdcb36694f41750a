"""Loads plugins and calls their hooks."""

from sr_poll.hooks.runner import Hooks
from sr_poll.hooks.sarra2.lines import Screened

__all__ = ["Hooks", "Screened"]
