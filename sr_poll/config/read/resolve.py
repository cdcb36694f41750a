"""From a draft to a config: the defaults that depend on other settings, and the checks that span several."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sr_poll.config import patterns, search, values
from sr_poll.config.lines import Line, blaming, refuse
from sr_poll.config.model import Config, Directory, Origin, Rule
from sr_poll.config.read import local, passing_on, repeated, selection, sending
from sr_poll.config.read.draft import DEFAULT, Draft, Rank
from sr_poll.config.read.steps import WrittenStep, build_steps
from sr_poll.config.schedule import SCHEDULE_LISTS
from sr_poll.config.settings import FIELDS, OF_THE_QUEUE, SUBTOPICS, Settings
from sr_poll.config.urls import split_url, without_password
from sr_poll.errors import ConfigError
from sr_poll.model import MINUTE

Values = dict[str, Any]
_NO_BROKER = "the broker is missing; write `broker amqp://USER@HOST/`, or `broker local:` for the embedded one"
_SHARED_QUEUE = "q_${BROKER_USER}.${PROGRAM}.${CONFIG}.${QUEUESHARE}"
_LONGEST_HOLD = 5 * MINUTE  # a broker takes back what is not acknowledged in time
_WITH_WHOLE_PATHS = ("file", "sftp", "ftp", "ftps")
_WIS2_SCHEMES = ("http", "https", "ftp", "sftp")


def written_settings(draft: Draft) -> Values:
    found: Values = {}
    for setting in FIELDS:
        if setting.repeats:
            lines = sorted(draft.every(setting.name), key=lambda each: each.rank)
            lists = (each.value if setting.parse is values.addresses else [each.value] for each in lines)
            found[setting.name] = tuple(item for items in lists for item in items)
        elif setting.name in draft.current:
            found[setting.name] = draft.value(setting.name)
    return found


def resolve(
    draft: Draft, path: str, steps: Sequence[WrittenStep] = (), feed: str = "", has_feeds: bool = False
) -> Config:
    """With `has_feeds` the draft is only what its feeds share, so nothing is required of it."""
    file = Origin(f"{path}, feed {feed}" if feed else path)
    if draft.value("dialect") != draft.dialect.name:
        raise refuse(
            draft.current["dialect"].origin, "dialect: it is chosen too late here; move it to the config itself"
        )

    def resolved(draft: Draft) -> tuple[Values, Values]:
        if draft.dialect.is_strictly_ordered and not path.endswith(search.YAML_SUFFIXES):
            _forget_late_queue_options(draft)
        found = written_settings(draft)
        return found, _parts(draft, found, steps, file, feed, has_feeds)

    repeated.notice_unused(draft)
    try:
        if draft.dialect.has_several_brokers:
            found, parts = repeated.with_several(draft, resolved)
        else:
            repeated.notice_replaced(draft)
            found, parts = resolved(draft)
    except ConfigError:
        draft.plugins.finish(check_options=not has_feeds)  # a misspelt option explains why one is missing
        raise
    if not found.get("smtp") and (found["alert_email"] or any(step.email for step in parts.get("steps", ()))):
        draft.notice(file, "mail addresses are given but no `smtp` server; add one")
    draft.plugins.add_unused("topicPrefix", draft.value("topic_prefix", "v02.post"))
    for each in draft.every(*SCHEDULE_LISTS):
        draft.plugins.add_unused(each.name, each.text)
    plugins = draft.plugins.finish(check_options=not has_feeds)
    if (line := draft.passed_over.get("path")) and draft.traits.consumes and not draft.plugins.has_callbacks:
        draft.notice(line.origin, "only a callback reads `path` here; files are placed by `directory`")
    if not draft.plugins.has_callbacks:
        draft.notices += draft.unless_callbacks
    if "directories" in parts and not any(line.hook in ("do_poll", "plugin", "callback") for line in plugins):
        _check_destination(draft)
    if "work.delete" in draft.plugins.stock and not (draft.first_of("discard") or "delete" in draft.current):
        found.setdefault("delete_source", True)
    if (
        draft.dialect.has_callbacks
        and found.get("notify_only")
        and (found.get("delete_source") or found.get("discard"))
    ):
        raise refuse(
            file, "with `download off` nothing is deleted; to delete announced files, use `callback accept.delete`"
        )
    origins = {name: each.origin for name, each in draft.current.items() if each.rank > Rank.DEFAULT}
    return Config(
        draft.program,
        draft.name,
        path,
        Settings(**found),
        feed,
        plugins=plugins,
        plugin_options=draft.plugins.options,
        origins=origins | draft.plugins.origins,
        environment=draft.environment,
        notices=tuple(dict.fromkeys(draft.notices)),
        **parts,
    )


def _forget_late_queue_options(draft: Draft) -> None:
    if (subtopics := draft.every(*SUBTOPICS)) and subtopics[-1].rank == Rank.FILE:
        for late in draft.forget_below(subtopics[-1].position, OF_THE_QUEUE):
            selection.notice_too_late(draft, late)


def _parts(
    draft: Draft, found: Values, steps: Sequence[WrittenStep], file: Origin, feed: str, has_feeds: bool
) -> Values:
    """What each trait of the program adds to the config."""
    parts: Values = {}
    if found.get("file_age_max") and found.get("file_age_min", 0) >= found["file_age_max"]:
        raise refuse(draft.current["file_age_max"].origin, "no file would be taken; make file_age_min the shorter")
    needs_source = draft.dialect.posts_as_written or found.get("source_from_message") is False
    if needs_source and draft.traits.uses_a_broker and not (found.get("source") or found.get("source_from_exchange")):
        found["source"] = draft.broker_user(posting=True)
    if draft.traits.polls:
        _announcing(draft, found, file, required=not has_feeds)
        parts |= {} if has_feeds else _polling(draft, found, file)
    if draft.traits.posts:
        _announcing(draft, found, file, required=True)
        parts |= local.posting(draft, found, file)
    if draft.traits.sends and not has_feeds:
        sending.check(draft, found, file)
    if draft.traits.consumes and not has_feeds:
        parts |= _subscribing(draft, found, file, feed)
    if draft.traits.processes:
        parts |= _work(draft, found, steps, file)
    return parts


def _polling(draft: Draft, found: Values, file: Origin) -> Values:
    if not found.get("destination") and draft.plugins.has_callbacks:  # which may know their server themselves
        draft.read([Line("destination", "callback:", DEFAULT)], Rank.DEFAULT)
        found["destination"] = draft.value("destination")
    if not found.get("destination"):
        raise refuse(file, "the server to poll is missing; write `destination URL`")
    if found.get("drop_box") and found.get("announce_deletions"):
        raise refuse(
            draft.current["drop_box"].origin, "what leaves a drop box is collected; remove `announce_deletions`"
        )
    if found.get("failover") and not found["post_broker"]:
        raise refuse(draft.current["failover"].origin, "failover works through the broker; write `broker URL`")
    if found["destination"].startswith("file:") and not found["destination"].startswith("file:/"):
        path = found["destination"].removeprefix("file:")
        with blaming(draft.current["destination"].origin, "destination"):
            found["destination"] = "file:" + (values.path(path) if path else "")
    _schedule(draft, found)
    directories = selection.polled_directories(draft)
    if draft.dialect.posts_as_written:
        is_served_elsewhere = bool(found.get("post_base_url"))
        _polled_base(found)
        if not is_served_elsewhere:
            directories = _without_reshaping(draft, directories)
    return {
        "directories": directories,
        "rules": tuple(rule for directory in directories for rule in directory.rules),
        "expectations": tuple(each.value for each in draft.every("expect")),
    }


def _schedule(draft: Draft, found: Values) -> None:
    def listed(name: str) -> list[Any]:
        return [item for line in draft.every(name) for item in line.value]

    hours, minutes = (",".join(map(str, listed(name))) for name in ("scheduled_hour", "scheduled_minute"))
    crons = [f"{minute} {hour} * * *" for hour, minute in listed("scheduled_time")]
    if hours or minutes:
        crons.append(f"{minutes or 0} {hours or '*'} * * *")
    if draft.value("scheduled_interval") and (pause := draft.first_of("scheduled_interval", "sleep")):
        found["sleep"] = pause.value
    elif crons:
        found.setdefault("schedule", "; ".join(crons))


def _without_reshaping(draft: Draft, directories: Sequence[Directory]) -> tuple[Directory, ...]:
    """sr3 would announce a path that the polled server does not have."""
    for line in draft.lines("strip", "flatten"):
        if line.rank > Rank.SHARED and line.value not in (0, "/"):
            draft.notice(line.origin, f"{line.name} is ignored in a poll that has no `post_baseUrl`")
    return tuple(
        replace(each, rules=tuple(replace(rule, strip=0, flatten="/") for rule in each.rules)) for each in directories
    )


def _polled_base(found: Values) -> None:
    """A path in the URL belongs to the announced base, and not to the announced path."""
    written = found.get("post_base_url")
    base = split_url(written or found["destination"])
    if base.scheme not in values.SOURCE_SCHEMES or not base.path.strip("/") or base.query:
        return
    if not found.get("post_base_dir") and base.scheme in (("file", "sftp") if written else _WITH_WHOLE_PATHS):
        found["post_base_dir"] = "/" + base.path.strip("/")
    if not written and base.scheme != "s3":
        found["post_base_url"] = without_password(found["destination"])


def _check_destination(draft: Draft) -> None:
    written = draft.current["destination"]
    scheme = split_url(written.value).scheme
    if patterns.is_dated(written.value):
        raise refuse(written.origin, "destination: dates are not filled in here; move that part to `directory`")
    if scheme not in values.SOURCE_SCHEMES:
        advice = f"write one of {', '.join(values.SOURCE_SCHEMES)}, or add a do_poll plugin"
        raise refuse(written.origin, f"destination: '{scheme}' is not a protocol that we list; {advice}")


def _subscribing(draft: Draft, found: Values, file: Origin, feed: str) -> Values:
    if not found.get("broker"):
        raise refuse(file, _NO_BROKER)
    _schedule(draft, found)
    found.setdefault("sleep", 0)
    user = draft.broker_user(posting=False)
    if named := draft.first_of("queue_name") or draft.first_of("queue_suffix"):
        with blaming(named.origin, "queue_name"):
            found["queue_name"] = _queue_name(draft, found.get("queue_name") or _SHARED_QUEUE)
            if found["queue_name"] and feed and named.rank != Rank.FEED:  # or each would get a part of the files
                found["queue_name"] = values.broker_name(f"{found['queue_name']}.{feed}")
    if rate := found.get("message_rate_max"):
        found["prefetch"] = max(1, min(found.get("prefetch", Settings.prefetch), int(rate * _LONGEST_HOLD)))
    found.setdefault("report_exchange", f"xs_{user}")
    if found.get("move_source_to") and (found.get("delete") or found.get("notify_only")):
        reason = "a remote file is moved in place of its deletion, and only after its download"
        raise refuse(draft.current["move_source_to"].origin, f"{reason}; remove `delete` or `notify_only`")
    if found.get("queue_type") == "quorum" and found.get("durable") is False:
        raise refuse(draft.current["durable"].origin, "a quorum queue is always durable; remove `durable`")
    embedded = found["broker"][0].startswith("local:")
    default_exchange = selection.EMBEDDED_EXCHANGE if embedded else None if draft.traits.relays else "xpublic"
    rules = selection.subscriber_rules(draft)
    bindings = selection.bindings(draft, default_exchange, file)
    if found["broker"][0].startswith("amqp") and any("/" in binding.topic for binding in bindings):
        draft.notice(file, "a topic holds a slash, but on AMQP the words of a topic are joined by dots")
    if draft.traits.passes_on:
        passing_on.before_announcing(draft, found, bindings, file)
    if _is_told_to_announce(draft):
        if draft.traits.sends:
            sending.default_address(draft, found)
        _announcing(draft, found, file, required=True)
        _relaying(draft, found, rules, file)
    else:
        found["post_broker"] = ()
        found.setdefault("post_exchange", f"xs_{user}")
    if draft.traits.passes_on:
        passing_on.after_announcing(draft, found, bindings, file)
    prefixes = sorted({line.value for line in draft.lines("topic_prefix")} or {"v02.post"}, key=len, reverse=True)
    # Those of default.conf are there for the polls.
    expectations = tuple(each.value for each in draft.every("expect") if each.rank > Rank.SHARED)
    parts = {"rules": rules, "bindings": bindings, "topic_prefixes": tuple(prefixes), "expectations": expectations}
    return parts | {"broker_user": user}


def _queue_name(draft: Draft, template: str) -> str:
    """A name with a random part asks for a queue of the host's own, as the default is. That may be sr3's."""
    is_random = "${RAND" in template.replace("${QUEUESHARE}", draft.value("queue_suffix") or "${RAND8}")
    name = values.broker_name(draft.substitute(template))
    patterns.refuse_any(name)
    return "" if is_random and draft.dialect.follows_sr3 else name


def _is_told_to_announce(draft: Draft) -> bool:
    """A `post_broker` in default.conf is there for the polls, unless the subscriber has a URL to announce."""
    broker, url = draft.first_of("post_broker"), draft.first_of("post_base_url")
    if draft.traits.passes_on:
        if not (is_told := passing_on.is_told_where(draft)):
            draft.notice(draft.current["broker"].origin, "nothing is announced without `post_broker`")
        return is_told
    if draft.dialect.posts_as_written:
        if not broker and (line := url or (draft.traits.relays and draft.current["broker"])):
            draft.notice(line.origin, "nothing is announced without `post_broker`")
        return bool(broker)
    if draft.traits.relays:
        return True
    if url and url.rank > Rank.SHARED and not broker:
        draft.notice(url.origin, "nothing is announced without `post_broker`; add it, or run this with sr_sarra")
    return bool(broker and any(each.rank > Rank.SHARED for each in (broker, url) if each))


def _relaying(draft: Draft, found: Values, rules: Sequence[Rule], file: Origin) -> None:
    as_written = draft.dialect.posts_as_written
    if not found.get("post_base_url"):
        if found.get("notify_only") or as_written:  # announcements are passed on with the location that they came with
            return
        raise refuse(file, "the URL at which others fetch the files is missing; write `post_base_url URL`")
    base = split_url(found["post_base_url"])
    if not found.get("post_base_dir") and as_written:
        root = base.path if base.scheme in ("file", "sftp") else found.get("base_dir") or ""
        found["post_base_dir"] = "/" + root.strip("/")
    elif not found.get("post_base_dir"):
        roots = [patterns.fixed_part(rule.directory) for rule in rules if rule.accept]
        serves_everything = base.scheme in ("file", "sftp") and not base.path.strip("/")
        found["post_base_dir"] = "/" if serves_everything or not roots else os.path.commonpath(roots)


def _announcing(draft: Draft, found: Values, file: Origin, required: bool) -> None:
    brokers = draft.brokers(posting=True)
    if not brokers and required and draft.announcing and found.get("outlet", "post") == "post":
        raise refuse(file, _NO_BROKER)
    found["post_broker"] = brokers.value if brokers else ()
    names = ["post_exchange", "post_exchange_suffix"]
    if draft.traits.finds_files:
        names += ["exchange", "exchange_suffix"]
        found["broker"] = found["post_broker"]
    exchange = selection.exchange_name(draft, draft.first_of(*names), posting=True)
    if draft.dialect.has_user_exchanges and draft.value("post_exchange") and draft.value("post_exchange_suffix"):
        exchange = f"{draft.value('post_exchange')}_{draft.value('post_exchange_suffix')}"
    found["post_exchange"] = exchange or f"xs_{draft.broker_user(posting=True)}"
    found["report_exchange"] = found.get("report_exchange") or f"xs_{draft.broker_user(posting=True)}"
    if found.get("post_base_url"):
        if draft.traits.finds_files:
            with blaming(draft.current["post_base_url"].origin, "post_base_url"):
                patterns.refuse_any(found["post_base_url"])
        found["post_base_url"] = selection.dated(draft, without_password(found["post_base_url"]))
    _format_and_topic(draft, found)
    if found["post_format"] == "wis2" and required:
        _check_wis2(draft, found)


def _format_and_topic(draft: Draft, found: Values) -> None:
    if draft.dialect.posts_as_written:
        found.setdefault("post_topic_prefix", draft.value("topic_prefix"))
        if draft.value("post_exchange") == "" and "".join(found["post_broker"]).startswith("mqtt"):
            found["post_topic_prefix"] = found["post_topic_prefix"].replace(".", "/")  # so no exchange goes in front
        return
    written = draft.first_of("post_topic_prefix", "topic_prefix")
    prefix, chosen = written.value if written else "", found.get("post_format")
    implied = "v03" if prefix.startswith("v03") or "v03." in prefix else "v02"
    only_for_reading = written and written.name == "topic_prefix" and draft.traits.consumes
    if not prefix or (only_for_reading and ("/" in prefix or chosen not in (None, implied))):
        prefix = "v03.post" if chosen == "v03" else "v02.post"
    found["post_topic_prefix"], found["post_format"] = prefix, chosen or implied
    fixed = draft.first_of("post_topic", "subtopic") if draft.traits.finds_files else None
    if written and fixed and fixed.name == "subtopic" and "/" in prefix + fixed.value:
        found["post_topic"] = f"{prefix}/{fixed.value}"
    elif fixed and fixed.name == "subtopic" and "/" in fixed.value:
        found["post_topic"] = fixed.value
    elif fixed and fixed.name == "subtopic" and fixed.value != "#":
        found["post_topic"] = f"{prefix}.{fixed.value}".replace(" ", "%20").replace("#", "%23")


def _check_wis2(draft: Draft, found: Values) -> None:
    origin = draft.current["post_format"].origin
    if not (found.get("post_topic") or found.get("topic_copy")):
        raise refuse(origin, "WIS2 needs a topic; write `post_topic origin/a/wis2/CENTRE/data/...`")
    if any(wildcard in (found.get("post_topic") or "") for wildcard in "#+"):
        raise refuse(origin, "the topic holds a wildcard, which cannot be published to; write it in full")
    base = found.get("post_base_url") or found.get("destination") or "file:" * draft.traits.posts
    if base and (scheme := split_url(base).scheme) not in _WIS2_SCHEMES:
        advice = f"set post_base_url to an address of the files by {', '.join(_WIS2_SCHEMES)}"
        raise refuse(origin, f"WIS2 allows no {scheme} links; {advice}")
    if not found.get("metadata_id") and draft.traits.finds_files:
        draft.notice(origin, "WIS2's global services drop notifications that name no record; write `metadata_id`")


def _work(draft: Draft, found: Values, written: Sequence[WrittenStep], file: Origin) -> Values:
    if not written and not found.get("move_to"):
        raise refuse(file, "there is nothing to do; write the config as YAML, with a list of `steps`")
    for name in ("move_to", "failed_to"):
        if found.get(name) in found["watch"]:
            raise refuse(draft.current[name].origin, f"{name} is a watched directory; name another")
    defaults: Values = {name: found[name] for name in ("retries", "retry_delay") if name in found}
    if "timeout" in found and draft.current["timeout"].rank > Rank.SHARED:
        defaults["timeout"] = found["timeout"]
    steps = build_steps(written, defaults, draft.substitute)
    if found.get("move_to") and (step := next((step for step in steps if step.runs), None)):
        raise refuse(step.origin, "`move_to` would take the files of a run away; remove it, and move them in a step")
    return {"steps": steps}
