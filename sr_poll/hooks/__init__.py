"""Loads plugins and calls their hooks."""

from sr_poll.hooks.dialect import HookFile, Screened
from sr_poll.hooks.runner import Hooks

__all__ = ["HookFile", "Hooks", "Screened"]
