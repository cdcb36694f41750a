"""Loads plugins and calls their hooks."""

from sr_poll.hooks.hooks import Hooks
from sr_poll.hooks.lines import Screened

__all__ = ["Hooks", "Screened"]
