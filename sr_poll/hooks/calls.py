"""Calling one hook, and what becomes of its failure."""

import logging
import time
from typing import Any

from sr_poll.config.urls import without_passwords
from sr_poll.errors import PluginError
from sr_poll.hooks.loader import Hook

log = logging.getLogger(__name__)

_QUIET_FOR = 300


class Caller:
    """Logs a traceback once in a while, not for each of a thousand files."""

    def __init__(self) -> None:
        self._logged: dict[tuple[str, str, type], tuple[float, int]] = {}

    def call(self, hook: Hook, parent: Any) -> object:
        try:
            return hook.call(parent)
        except (Exception, SystemExit) as error:
            raise self.failure(hook, error) from None

    def failure(self, hook: Hook, error: BaseException) -> PluginError:
        text = without_passwords(f"plugin {hook.plugin} failed in {hook.name}: {type(error).__name__}: {error}")
        key, now = (hook.path, hook.name, type(error)), time.monotonic()
        since, passed_over = self._logged.get(key, (None, 0))
        if since is not None and now - since < _QUIET_FOR:
            self._logged[key] = (since, passed_over + 1)
        else:
            self._logged[key] = (now, 0)
            # The plugin's frames under our own text, because the exception's may hold a password.
            trace = (PluginError, PluginError(text), error.__traceback__)
            again = f" (and {passed_over} times since the last report)" if passed_over else ""
            log.error("%s%s", text, again, exc_info=trace, extra={"event": "plugin_failed"})
        return PluginError(text)
