"""check."""

import os
import time
from typing import Any

from sr_poll.cli.call import Call
from sr_poll.cli.output import print_json, print_table, say
from sr_poll.config.credentials import Credentials
from sr_poll.config.describe import describe
from sr_poll.config.model import Config
from sr_poll.errors import ConfigError
from sr_poll.hooks import Hooks
from sr_poll.remote.pool import SCHEMES
from sr_poll.service.daemon import load_plan


def check(call: Call) -> int:
    return call.for_each(_check)


def _check(call: Call, name: str) -> None:
    config = load_plan(call.program, name, call.flags, writing=False).config
    for member in config.members:
        _load_plugins(member)
    described = describe(config, time.time())
    if call.json:
        return print_json([described])
    for part in described["feeds"] or [described]:
        _show(part)
    for notice in described["notices"]:
        say(f"notice: {notice}")
    return say(f"{config.path}: ok")


def _load_plugins(config: Config) -> None:
    os.environ.update(config.environment)
    hooks, scheme = Hooks(config, Credentials()), config.settings.destination.partition(":")[0].lower()
    if config.traits.polls and scheme not in SCHEMES and not hooks.polls(scheme):
        where = config.origins.get("destination", config.path)
        raise ConfigError(f"{where}: {scheme}: needs a do_poll plugin; built in are {', '.join(SCHEMES)}")


def _show(part: dict[str, Any]) -> None:
    say(f"sr_{part['program']} {part['name']}")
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
