"""What is particular to the configs of the programs that only pass messages on."""

import re
from collections.abc import Sequence
from typing import Any

from sr_poll.config import values, vocabulary
from sr_poll.config.lines import Line, refuse
from sr_poll.config.model import Binding, Origin
from sr_poll.config.read.draft import Draft, Rank

Values = dict[str, Any]
_REPORTS = re.compile(r"v0[23]\.report(\.|$)")


def is_told_where(draft: Draft) -> bool:
    """One that is not only runs its plugins. What default.conf says is there for other programs."""
    names = ("post_exchange", "post_exchange_suffix", "post_broker")
    is_written = any(line.rank > Rank.SHARED for name in names if (line := draft.first_of(name)))
    if draft.value("outlet", "post") != "post":
        return True
    return bool(draft.first_of("post_broker")) if draft.dialect.posts_as_written else is_written


def before_announcing(draft: Draft, found: Values, bindings: Sequence[Binding], file: Origin) -> None:
    found["notify_only"] = True
    for line in filter(_asks_for_downloads, draft.passed_over.values()):
        if line.origin.file == file.file:
            raise refuse(line.origin, f"sr_{draft.program} downloads nothing; run this config with sr_sarra")
    if any(_REPORTS.match(binding.topic) for binding in bindings):
        raise refuse(file, "reports are not passed on, only announcements; use the broker's own shovel for them")
    if found.get("post_format") == "wis2" and not found.get("post_topic"):
        found.setdefault("topic_copy", all("/" in binding.topic for binding in bindings))
    if draft.dialect.posts_as_written:
        return
    if (url := draft.first_of("post_base_url")) and url.rank > Rank.SHARED:
        draft.notice(url.origin, "files are announced where they are; to change their URL, write `dialect sr3`")
    found.pop("post_base_url", None)
    may_be_split = "exchange_split" not in draft.current and found["broker"][0].startswith("amqp")
    if may_be_split and "suppress_duplicates" in draft.traits.defaults and found.get("instances", 1) > 1:
        advice = "write `exchange_split on` for that, or else `exchange_split off`"
        text = f"with several instances, Sarracenia v2 reads {bindings[0].exchange}00 and so on; {advice}"
        draft.notice(draft.current["instances"].origin, text)


def after_announcing(draft: Draft, found: Values, bindings: Sequence[Binding], file: Origin) -> None:
    if not (draft.dialect.posts_as_written or draft.first_of("post_exchange", "post_exchange_suffix")):
        found["post_exchange"] = bindings[0].exchange
    if draft.plugins.has_any or found.get("outlet", "post") != "post":  # a plugin may send it elsewhere
        return
    if not found["post_broker"]:
        raise refuse(file, "where to pass messages on is missing; write `post_broker URL` and `post_exchange NAME`")
    is_one_broker = found["post_broker"] == found["broker"] and not found.get("post_exchange_split")
    if is_one_broker and any(_takes_it_back(binding, found) for binding in bindings):
        raise refuse(file, "it would be sent what it passes on, for ever; write another `post_exchange`")


def _takes_it_back(binding: Binding, found: Values) -> bool:
    if "/" in binding.topic:
        return bool(found.get("topic_copy"))
    if binding.exchange != found["post_exchange"] or found.get("post_topic"):
        return False
    return bool(found.get("topic_copy") or binding.topic.startswith(("#", f"{found['post_topic_prefix']}.")))


def _asks_for_downloads(line: Line) -> bool:
    setting, is_on = vocabulary.find(line.name), values.BOOLEANS.get(line.plugin_value.lower(), True)
    return setting is not None and (setting.name, is_on) in (("download", True), ("notify_only", False))
