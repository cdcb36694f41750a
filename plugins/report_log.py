"""Logs each report as it leaves."""

from sr_poll.plugin import Parent


def on_report(parent: Parent) -> bool:
    parent.logger.info("report_log: %s for %s", parent.msg.code, parent.msg.urlstr)
    return True
