"""Rules, polled directories and bindings, from the lines of a draft and the order-sensitive options around them."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from sr_poll.config import patterns, values
from sr_poll.config.lines import blaming, refuse
from sr_poll.config.model import Binding, Directory, Origin, Rule
from sr_poll.config.read import sending
from sr_poll.config.read.draft import DEFAULT, Draft, Rank, Written
from sr_poll.config.search import YAML_SUFFIXES
from sr_poll.config.settings import CAPTURED_BY_RULES, CAPTURED_BY_SUBTOPICS, SUBTOPICS
from sr_poll.config.urls import WEB, split_url
from sr_poll.config.wildcards import spellings

Options = dict[str, Written]
EVERYTHING = ".*"
EMBEDDED_EXCHANGE = "xs_local"
_OF_THE_TREE = ("mirror", "strip", "flatten")


def polled_directories(draft: Draft) -> tuple[Directory, ...]:
    lines = _rule_lines(draft)
    options = _options_of(draft, lines, [name for name in CAPTURED_BY_RULES if name != "directory"])
    written = draft.every("directory")
    ruling = written if draft.dialect.rules_follow_directories else []
    beneath = _rules_beneath(lines, ruling)
    at_its_end = {each.position: following.captured for each, following in pairwise(ruling)}
    directories = []
    for path, mentions in _mentions_by_path(draft, written).items():
        own = [index for each in mentions for index in beneath.get(each.position, ())]
        rules = [_rule(draft, lines[i], options[i], path) for i in sorted(beneath.get(None, []) + own)]
        origin = (mentions[0] if mentions else draft.current["destination"]).origin
        accepts = any(rule.accept for rule in rules)
        if draft.value("accept_unmatch") or (draft.dialect.rules_follow_directories and not (accepts or own)):
            if lines and not rules and not draft.value("accept_unmatch"):
                draft.notice(origin, f"{path} has no rule of its own, so every file in it is announced")
            last = at_its_end.get(mentions[-1].position if mentions else -1, draft.current)
            rules.append(_accept_all(draft, last, path, origin))
        elif not accepts:
            draft.notice(origin, f"{path} has no `accept`, so nothing in it is announced; add `accept .*`")
        directories.append(Directory(path, tuple(rules), origin))
    return tuple(directories)


def _mentions_by_path(draft: Draft, written: list[Written]) -> dict[str, list[Written]]:
    merged: dict[str, list[Written]] = {}
    for each in written:
        merged.setdefault(_remote_path(draft, each, each.value), []).append(each)
    if merged:
        return merged
    destination = draft.current["destination"]
    url = split_url(destination.value)
    # On the web every directory is taken to be beneath the destination's path already.
    is_a_path = url.scheme in values.SOURCE_SCHEMES and url.scheme not in WEB
    return {_remote_path(draft, destination, url.path if is_a_path and url.path else "/"): []}


def _rules_beneath(lines: list[Written], directories: list[Written]) -> dict[int | None, list[int]]:
    """The indexes of rules by their directory's position. Under None: those above every one, which hold for all."""
    positions = {each.position for each in directories}
    beneath: dict[int | None, list[int]] = {}
    for index, line in enumerate(lines):
        above = line.captured.get("directory")
        bound = above and above.position in positions and line.rank >= above.rank
        beneath.setdefault(above.position if above and bound else None, []).append(index)
    return beneath


def subscriber_rules(draft: Draft) -> tuple[Rule, ...]:
    lines = _rule_lines(draft)
    takes_the_rest = draft.value("accept_unmatch", not lines)
    rules = [
        _rule(draft, line, options, _local_path(draft, options))
        for line, options in zip(lines, _options_of(draft, lines, CAPTURED_BY_RULES, takes_the_rest), strict=True)
    ]
    if takes_the_rest:
        cause = draft.current.get("accept_unmatch") or draft.current.get("directory")
        origin = cause.origin if cause else DEFAULT
        rules.append(_accept_all(draft, draft.current, _local_path(draft, draft.current), origin))
    elif not any(rule.accept for rule in rules):
        origin = (lines[-1] if lines else draft.current["accept_unmatch"]).origin
        draft.notice(origin, "there is no `accept`, so nothing is downloaded; add `accept .*`")
    return tuple(rules)


def bindings(draft: Draft, default_exchange: str | None, file: Origin) -> tuple[Binding, ...]:
    lines = draft.every(*SUBTOPICS)
    topics = [(line.name, line.value) for line in lines] or [("subtopic", "#")]
    in_force = _options_of(draft, lines, CAPTURED_BY_SUBTOPICS) or [draft.current]
    found = []
    for (kind, topic), options in zip(topics, in_force, strict=True):
        prefix = "" if kind == "topic" else _value(options, "topic_prefix")
        for exchange in _exchanges(draft, options, default_exchange):
            joined = _joined_topic(draft, exchange, prefix, topic)
            if not exchange and "/" not in joined:
                raise refuse(file, "the exchange to read is missing; write `exchange NAME` above the subtopics")
            with blaming(lines[0].origin if lines else file, "subtopic"):
                found.append(Binding(exchange or "xpublic", values.broker_name(joined)))
    return tuple(dict.fromkeys(found))


def _exchanges(draft: Draft, options: Options, default: str | None) -> list[str | None]:
    if draft.dialect.has_user_exchanges and default != EMBEDDED_EXCHANGE:
        user, exchange = draft.broker_user(posting=False), _value(options, "exchange", "default")
        if exchange == "default":
            root = "xpublic" if user == "anonymous" else f"xs_{user}"
            exchange = "_".join(filter(None, (root, _value(options, "exchange_suffix"))))
    else:
        named = [options[name] for name in ("exchange", "exchange_suffix") if _value(options, name)]
        latest = max(named, key=lambda each: (each.rank, each.position), default=None)
        exchange = exchange_name(draft, latest, posting=False) or default
    split = draft.value("exchange_split", 0)
    split = draft.value("instances", 1) if split is True else split
    return [f"{exchange}{number:02}" for number in range(split) if exchange] or [exchange]


def exchange_name(draft: Draft, written: Written | None, posting: bool) -> str | None:
    if written and written.name.endswith("_suffix"):
        return f"xs_{draft.broker_user(posting)}_{written.value}"
    return written.value if written else None


def _joined_topic(draft: Draft, exchange: str | None, prefix: str | None, subtopic: str) -> str:
    """A prefix of None is one that was not written."""
    brokers = draft.brokers(posting=False)
    is_mqtt = bool(brokers and brokers.value[0].startswith("mqtt"))
    if is_mqtt and draft.dialect.has_user_exchanges and ("/" in subtopic or not exchange):
        return "/".join(filter(None, (exchange, *(prefix or "").split("."), subtopic)))
    if "/" in f"{prefix}{subtopic}":
        return f"{prefix}/{subtopic}" if prefix else subtopic
    wildcards = {"#": "#", "+": "*" if is_mqtt else "+"}
    words = ".".join(filter(None, ("v02.post" if prefix is None else prefix, subtopic))).split(".")
    return ".".join(wildcards.get(word) or word.replace(" ", "%20").replace("#", "%23") for word in words)


def _rule_lines(draft: Draft) -> list[Written]:
    """The first match decides, so those of flags come first."""
    return sorted(draft.every("accept", "reject"), key=lambda line: line.rank != Rank.FLAG)


def _options_of(draft: Draft, lines: list[Written], names: Sequence[str], final_used: bool = False) -> list[Options]:
    """The options of each line: those at its place, but for one that outranks it or was written only below."""
    found = [dict(line.captured) for line in lines]
    for final in (draft.current[name] for name in names if name in draft.current):
        above = [line.captured.get(final.name) for line in lines]
        only_below = not any(each and each.rank > Rank.SHARED and not _is_own(each) for each in above)
        only_below = only_below and (not draft.dialect.is_strictly_ordered or final.name == "rename")
        if final.name == "priority" and _is_in_order(final):  # its whole point is to set some rules apart
            only_below = False
        used = final_used or not lines
        for line, options, own in zip(lines, found, above, strict=True):
            outranked = final.rank > line.rank or (line.rank == Rank.FLAG and (not own or own.rank < Rank.FLAG))
            if (only_below or outranked) and not (own and _is_own(own) and final.rank < Rank.FLAG):
                options[final.name] = final
            used = used or options.get(final.name) is final
        if not used and final.position > lines[-1].position and (draft.traits.consumes or final.name == "priority"):
            notice_too_late(draft, final)
        elif only_below and lines and final.name in _OF_THE_TREE and _is_written_below(final, lines[-1]):
            draft.notice(
                final.origin, f"{final.name} holds for the rules above it here, and not in Sarracenia; move it up"
            )
    return found


def _is_written_below(option: Written, line: Written) -> bool:
    return _is_in_order(option) and line.rank == Rank.FILE and option.position > line.position


def _is_in_order(option: Written) -> bool:
    """In YAML the order of options means nothing."""
    return option.rank == Rank.FILE and not option.origin.file.endswith(YAML_SUFFIXES)


def notice_too_late(draft: Draft, option: Written) -> None:
    draft.notice(option.origin, f"{option.name} holds for the lines below it, and there are none; move it up")


def _is_own(option: Written) -> bool:
    """A file option on the rule's own line."""
    return option.position < 0


def _value(options: Options, name: str, otherwise: Any = None) -> Any:
    return options[name].value if name in options else otherwise


def _rule(draft: Draft, line: Written, options: Options, directory: str) -> Rule:
    rule = _accept_all(draft, options, directory, line.origin)
    if line.name == "accept":
        groups = patterns.compile_pattern(line.value, 0).groups
        for name in patterns.names_in(directory):
            if name.isdigit() and int(name) >= groups + rule.first_group:
                advice = f"groups count from ${{{rule.first_group}}}, so add a group or lower the number"
                raise refuse(line.origin, f"the pattern has {groups} groups, and so no ${{{name}}}; {advice}")
    return replace(rule, accept=line.name == "accept", pattern=line.value)


def _accept_all(draft: Draft, options: Options, directory: str, origin: Origin) -> Rule:
    file_option, rename = _value(options, "filename"), _value(options, "rename")
    if file_option and file_option.startswith("rename="):
        rename, file_option = file_option.removeprefix("rename="), None
    if draft.traits.consumes:
        for script in re.findall("(?:^|:)DESTFNSCRIPT=([^:]+)", file_option or ""):
            draft.plugins.add_once("destfn_script", script, options["filename"].origin)
    mirror, strip, flatten = _value(options, "mirror"), _value(options, "strip", 0), _value(options, "flatten", "/")
    placing = directory, rename and dated(draft, rename), file_option, mirror, strip, flatten
    first_group = 0 if draft.value("groups_from_zero", True) else 1
    priority = _value(options, "priority")
    return Rule(True, EVERYTHING, origin, *placing, draft.dialect.rules_see_names, first_group, priority)


def dated(draft: Draft, text: str) -> str:
    """With the offset and the zone that its dates have in this config."""
    is_local = draft.dialect.has_local_dates and bool(time.timezone or time.altzone)
    return patterns.moved(text, draft.value("var_time_offset", 0), is_local)


def with_roots(draft: Draft, written: Written, path: str) -> str:
    for name in patterns.names_in(path):
        if name in patterns.ROOT_FIELDS:
            setting = patterns.ROOT_FIELDS[name]
            if not draft.value(setting):
                raise refuse(written.origin, f"${{{name}}} stands for {setting}, which is not set; set it")
            path = path.replace(f"${{{name}}}", draft.value(setting)).replace(f"$<{name}>", draft.value(setting))
    return dated(draft, path)


def _remote_path(draft: Draft, written: Written, path: str) -> str:
    with blaming(written.origin, written.name):
        path = re.sub("//+", "/", patterns.check(with_roots(draft, written, path)))
        spellings(patterns.expand(path, 0))  # for its refusal of too many
        destination = split_url(draft.value("destination"))
        stands_alone = written.name == "destination" or path.startswith("~") or not destination.path.strip("/")
        if destination.scheme == "file" and stands_alone:
            return values.path(path)
        return path.rstrip("/") or "/"


def _local_path(draft: Draft, options: Options) -> str:
    written = options.get("directory")
    if draft.traits.sends:
        with blaming(written.origin if written else DEFAULT, "directory"):
            path = with_roots(draft, written, written.value) if written else None
            return sending.remote_directory(draft, path, _value(options, "mirror"))
    if not written:
        is_served = draft.traits.relays or draft.dialect.posts_as_written
        is_only_announced = draft.dialect.posts_as_written and (draft.traits.passes_on or draft.value("notify_only"))
        return (is_served and draft.value("post_base_dir")) or ("/" if is_only_announced else os.getcwd())
    with blaming(written.origin, "directory"):
        return re.sub("//+", "/", values.path(with_roots(draft, written, written.value)))
