"""Loads plugins and calls their hooks."""

from sr_poll.hooks.dialect import Screened
from sr_poll.hooks.runner import Hooks

__all__ = ["Hooks", "Screened"]
