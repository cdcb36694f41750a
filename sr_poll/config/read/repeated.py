"""A `broker`, `post_broker` or `vip` that is written more than once: sr3 uses each, and v2 the last."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from sr_poll.config.model import Subscription
from sr_poll.config.read.draft import Draft, Rank, Written
from sr_poll.config.settings import CAPTURED_BY_SUBTOPICS, OF_THE_QUEUE, SUBTOPICS, Settings

Values = dict[str, Any]
Resolve = Callable[[Draft], tuple[Values, Values]]  # gives the settings and the other parts of a config

_OF_A_SUBSCRIPTION = ("broker", *SUBTOPICS, *CAPTURED_BY_SUBTOPICS, *OF_THE_QUEUE)
_OF_A_PUBLISHER = (
    "post_broker", "post_exchange", "post_exchange_suffix", "post_exchange_split", "post_base_url", "post_base_dir",
    "post_topic_prefix", "post_format", "post_topic", "declare_exchange", "persistent",
)  # fmt: skip


def notice_replaced(draft: Draft) -> None:
    for name in ("broker", "post_broker", "vip"):
        lines = draft.every(name)
        for line in lines[:-1]:
            if line.value != lines[-1].value:
                advice = "remove one, or write `dialect sr3` to use both"
                draft.notice(line.origin, f"this {name} is replaced by the one at {lines[-1].origin}; {advice}")


def notice_unused(draft: Draft) -> None:
    """Two lines of one file that look like two sources or two customers, where either dialect uses only the second."""
    if not draft.traits.consumes:
        return
    subtopics = [line.position for line in draft.lines(*SUBTOPICS)]
    for line, later in pairwise(draft.every("exchange")):
        if not any(line.position < each < later.position for each in subtopics):
            _notice_pair(draft, line, later, "to read both, write a `subtopic` below each")
    for line, later in pairwise(draft.every("destination")):
        _notice_pair(draft, line, later, "to use both, give each a config or an entry in `feeds`")


def _notice_pair(draft: Draft, line: Written, later: Written, advice: str) -> None:
    if line.origin.file == later.origin.file and line.value != later.value:
        draft.notice(line.origin, f"this {line.name} is replaced by the one at {later.origin}; {advice}")


def with_several(draft: Draft, resolve: Resolve) -> tuple[Values, Values]:
    reading = _subscription_drafts(draft)
    posting = _publisher_drafts(reading[0])
    found, parts = resolve(posting[0])
    if reading[1:]:
        subscriptions = _subscriptions(reading, resolve)
        parts |= {
            "bindings": subscriptions[0].bindings,
            "all_subscriptions": subscriptions if subscriptions[1:] else (),
        }
    if posting[1:] and found.get("outlet", "post") == "post" and (publishers := _publishers(posting, resolve))[1:]:
        parts["all_publishers"] = publishers
    if vips := [line.value for line in draft.every("vip") if line.value]:
        found["vip"] = draft.value("vip") and " ".join(vips)
    return found, parts


def _subscription_drafts(draft: Draft) -> list[Draft]:
    """One for each broker that has subtopics below it, with the options as they stood before the next broker."""
    brokers = draft.lines("broker")
    if not (draft.traits.consumes and brokers[1:]) or draft.current["broker"].rank == Rank.FLAG:
        return [draft]
    subtopics = [line for line in draft.lines(*SUBTOPICS) if line.rank != Rank.FLAG]
    drafts = []
    for start, end in _stretches(brokers):
        if any(start < line.position < end for line in subtopics):
            above = [line for line in subtopics if line.position < start]
            drafts.append(draft.without([*above, *_from(draft, end, _OF_A_SUBSCRIPTION)]))
    return drafts or [draft]


def _publisher_drafts(draft: Draft) -> list[Draft]:
    """The same for each `post_broker`. One that is only written twice, with its exchange below both, counts once."""
    name = "broker" if draft.traits.finds_files and not draft.first_of("post_broker") else "post_broker"
    brokers = draft.every(name)
    if not brokers[1:]:
        return [draft]
    drafts = [draft.without(_from(draft, end, (name, *_OF_A_PUBLISHER))) for _, end in _stretches(brokers)]
    return [
        each
        for index, each in enumerate(drafts)
        if each.first_of("post_exchange", "post_exchange_suffix")
        or all(later.value != brokers[index].value for later in brokers[index + 1 :])
    ]


def _subscriptions(drafts: list[Draft], resolve: Resolve) -> tuple[Subscription, ...]:
    """Those with one queue are made one."""
    by_queue: dict[object, Subscription] = {}
    for found, parts in map(resolve, drafts):
        own = Subscription(
            _settings(found, (*_OF_A_SUBSCRIPTION, "report_exchange")), parts["bindings"], parts["broker_user"]
        )
        if earlier := by_queue.get(queue := (found["broker"], found.get("queue_name"))):
            own = replace(earlier, bindings=tuple(dict.fromkeys([*earlier.bindings, *own.bindings])))
        by_queue[queue] = own
    return tuple(by_queue.values())


def _publishers(drafts: list[Draft], resolve: Resolve) -> tuple[Values, ...]:
    by_route: dict[object, Values] = {}
    for found, _ in map(resolve, drafts):
        route = [found[name] for name in ("post_broker", "post_exchange")] + [found.get("post_topic_prefix")]
        by_route.setdefault((*route, found.get("post_format")), _settings(found, _OF_A_PUBLISHER))
    return tuple(by_route.values())


def _settings(found: Values, names: Iterable[str]) -> Values:
    defaults = vars(Settings())
    return {name: found.get(name, defaults[name]) for name in names if name in defaults}


def _stretches(brokers: list[Written]) -> Iterable[tuple[float, float]]:
    starts = [line.position for line in brokers]
    return zip(starts, [*starts[1:], float("inf")], strict=True)


def _from(draft: Draft, position: float, names: Iterable[str]) -> list[Written]:
    return [line for line in draft.lines(*names) if line.position >= position and line.rank != Rank.FLAG]
