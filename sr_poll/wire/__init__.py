"""The message formats: Sarracenia's v02 and v03, and WIS2 notifications."""

from sr_poll.wire.codec import Encoder, decode
from sr_poll.wire.passwords import without_logins
from sr_poll.wire.reports import report
from sr_poll.wire.stored import dump_announcement, dump_message, load_announcement, load_message
from sr_poll.wire.times import text_to_time, time_to_text
from sr_poll.wire.v02 import from_v02, v02_headers, v02_notice

__all__ = [
    "Encoder",
    "decode",
    "dump_announcement",
    "dump_message",
    "from_v02",
    "load_announcement",
    "load_message",
    "report",
    "text_to_time",
    "time_to_text",
    "v02_headers",
    "v02_notice",
    "without_logins",
]
