"""The `schedule` setting."""

import time
from datetime import UTC, datetime

from sr_poll.config.settings import Settings

SCHEDULE_LISTS = ("scheduled_hour", "scheduled_minute", "scheduled_time")  # sr3's way to write it


def next_on_schedule(settings: Settings) -> float | None:
    if not settings.schedule:
        return None
    from cronsim import CronSim

    now = datetime.fromtimestamp(time.time(), UTC)
    return min(next(CronSim(each, now)) for each in settings.schedule.split(";")).timestamp()
