"""report."""

import sys

from sr_poll.cli.call import Call, report_failure
from sr_poll.cli.output import print_json, print_table, say
from sr_poll.cli.status import chosen_feeds
from sr_poll.errors import ConfigError, StateError
from sr_poll.operations import figures
from sr_poll.operations import report as operations


def report(call: Call) -> int:
    if call.json and "csv" in call.options:
        raise ConfigError("give --csv or --json, not both")
    days = operations.chosen_days(call.options.get("since"), call.options.get("until"), "--")
    reports, status = [], 0
    for feed in chosen_feeds(call):
        try:
            reports.append(operations.report(feed, days))
        except StateError as error:
            status = report_failure(call.command, error)
    if call.json:
        print_json(line for each in reports for line in each.as_json())
    elif "csv" in call.options:
        sys.stdout.write(operations.as_csv(reports))
    else:
        _print(reports, call.over_all)
    return status


def _print(reports: list[operations.Report], with_program: bool) -> None:
    rows, notes = [], []
    for each in reports:
        name = each.name if with_program else each.feed.label
        rows += [(name, line.day, *line.in_words()) for line in each.days]
        rows.append((name, "total", *each.total.in_words()))
        if caveats := figures.caveats(each.total.totals):
            notes.append(f"{name}: {'; '.join(caveats)}")
    print_table(("NAME", "DAY", *map(str.upper, operations.HEADINGS)), rows)
    for note in [figures.LEGEND, *notes] if notes else ():
        say(note)
