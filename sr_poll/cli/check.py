"""check."""

import os
from typing import Any

from sr_poll.cli.call import Call
from sr_poll.cli.output import print_json, print_table, say
from sr_poll.operations import inspect


def check(call: Call) -> int:
    described = inspect.check(call.program, call.words[0], call.flags)
    if call.json:
        print_json([described])
        return 0
    for part in described["feeds"] or [described]:
        _show(part)
    for notice in described["notices"]:
        say(f"notice: {notice}")
    say(f"{described['path']}: ok")
    return 0


def _show(part: dict[str, Any]) -> None:
    say(f"sr_{part['program']} {part['name']}, in the dialect of {part['settings']['dialect']['value']}")
    settings = {**part["settings"], **part["plugin_options"]}
    written_first = sorted(settings.items(), key=lambda item: item[1]["origin"] == "default")
    rows = [(name, _text(each["value"]), each["origin"]) for name, each in written_first if _text(each["value"])]
    for directory in part["directories"]:
        today = "" if directory["expanded"] == directory["pattern"] else f" = {directory['expanded']}"
        rows.append(("directory", directory["pattern"] + today, directory["origin"]))
        rows += [_rule(rule, "rename") for rule in directory["rules"]]
    if not part["directories"]:
        rows += [_rule(rule, "directory", "mirror", "strip", "rename", "file_option") for rule in part["rules"]]
    rows += [("binding", f"{each['topic']} on {each['exchange']}", "") for each in part["bindings"]]
    rows += [(each["option"], f"{each['url']}: {each['use']}", "") for each in part["more_brokers"]]
    rows += [("expect", each["text"], each["origin"]) for each in part["expectations"]]
    rows += [(each["hook"], os.path.basename(each["path"] or "none"), each["origin"]) for each in part["plugins"]]
    rows += [(f"step {each['name']}", _text(each["run"] or each["task"]), each["origin"]) for each in part["steps"]]
    print_table(("SETTING", "VALUE", "FROM"), rows)


def _rule(rule: dict[str, Any], *shown: str) -> tuple[str, str, str]:
    details = [f"{name}={_text(rule[name])}" for name in shown if rule[name] and rule["action"] == "accept"]
    return f"  {rule['action']}", " ".join([rule["pattern"], *details]), rule["origin"]


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return " ".join(map(_text, value))
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)
