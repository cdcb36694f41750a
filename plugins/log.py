"""Logs every step of a file, and the start, heartbeats and stop. Load it with `plugin log`."""

from collections.abc import Callable

from sr_poll.plugin import Parent


def logging_of(step: str, subject: Callable[[Parent], object]) -> Callable[[Parent], bool]:
    def hook(parent: Parent) -> bool:
        parent.logger.info("log: %s %s", step, subject(parent))
        return True

    return hook


on_start = logging_of("starting", lambda parent: parent.config_name)
on_heartbeat = logging_of("heartbeat of", lambda parent: parent.config_name)
on_stop = logging_of("stopping", lambda parent: parent.config_name)
on_message = logging_of("received", lambda parent: parent.msg.notice)
on_file = logging_of("stored", lambda parent: parent.msg.local_file)
on_post = logging_of("posting", lambda parent: parent.msg.notice)
