"""Reads each file from beneath `base_dir` on this machine. Sarracenia's configs use this name for `msg_2local` too."""

from sr_poll_plugins.msg_2local import ToLocal  # type: ignore[import-not-found]  # plugins/, as installed

plugin = ToLocal
