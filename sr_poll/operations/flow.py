"""The order in which files pass through several configs."""

import os
from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from sr_poll.config import patterns
from sr_poll.config.model import Config
from sr_poll.runtime.post_link import post_exchanges
from sr_poll.system.files import is_inside


def in_order_of_flow(configs: Sequence[Config]) -> list[Config]:
    """Each after those that feed it. If some feed each other in a circle, the given order stands."""
    feeders = {
        index: [other for other, first in enumerate(configs) if other != index and _feeds(first, second)]
        for index, second in enumerate(configs)
    }
    with suppress(CycleError):
        depths: dict[int, int] = {}
        for index in TopologicalSorter(feeders).static_order():
            depths[index] = max((depths[feeder] + 1 for feeder in feeders[index]), default=0)
        return [configs[index] for index in sorted(feeders, key=depths.__getitem__)]
    return list(configs)


def _feeds(first: Config, second: Config) -> bool:
    announcing = [member.settings for member in first.members if member.traits.finds_files or member.relays]
    exchanges = {exchange for settings in announcing for exchange in post_exchanges(settings)}
    if any(binding.exchange in exchanges for member in second.members for binding in member.bindings):
        return True
    if second.traits.processes and first.settings.work == second.name:
        return True
    stores = [patterns.fixed_part(rule.directory) for rule in first.rules if rule.accept and first.traits.downloads]
    written = map(os.path.realpath, filter(None, (*stores, first.settings.move_to, first.settings.failed_to)))
    return any(is_inside(path, os.path.realpath(watched)) for path in written for watched in second.settings.watch)
