"""Hooks loaded from real config files."""

import textwrap

from sr_poll.config.credentials import Credentials
from sr_poll.config.load import load
from sr_poll.hooks import HookFile, Hooks
from sr_poll.model import MINUTE, Announcement, Entry, Listing
from sr_poll.wire import Encoder
from tests.rig.listings import instant

NOW = instant("2026-03-10T14:30")
DIRECTORY = "ftp://u@127.0.0.1/d/"
FILE = Announcement("http://127.0.0.1/", "/d/f.txt", 5, published=NOW)
_HEADS = {"poll": "destination ftp://u@127.0.0.1/", "subscribe": "exchange xs_u"}


class OneByOne(Hooks):
    """For the moments at which the programs hand over batches. A refusal is raised."""

    def on_message(self, announcement, target, is_retry, rule_directory):
        file = self._filter_one("on_message", HookFile(announcement, target, is_retry, rule_directory))
        return file.announcement, file.target

    def before_post(self, announcement):
        return self._filter_one("on_post", HookFile(announcement)).announcement

    def after_work(self, origin, repost, target):
        file = self._filter_one("after_work", HookFile(repost, target, origin=origin))
        return [each.announcement for each in (file, *file.added)], file.target


def load_hooks(folder, lines, program="poll", report=None, **scripts):
    """Each keyword is a plugin, written beside the config."""
    for name, source in scripts.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    path = folder / "test.conf"
    rules = "" if program == "poll" and "directory" in lines else "directory /d\naccept .*\n"
    path.write_text(f"broker amqp://u@127.0.0.1/\n{_HEADS[program]}\n{textwrap.dedent(lines)}\n{rules}")
    return OneByOne(load(program, path), Credentials(), report=report)


def completed(folder, announcement=FILE):
    """As the poller of `load_hooks` would hand it to on_post."""
    return Encoder(load("poll", folder / "test.conf").settings, "127.0.0.1").complete(announcement)


def entry(name, size=5, mode=0o644, **facts):
    return Entry(name, "file", size, True, NOW - MINUTE, MINUTE, mode)._replace(**facts)


def screen(hooks, *entries, unreadable=()):
    return hooks.screen(Listing(list(entries), unreadable), DIRECTORY, NOW)


def polled(hooks):
    posted = []
    hooks.poll(lambda announcement: posted.append(announcement) or True)
    return posted
