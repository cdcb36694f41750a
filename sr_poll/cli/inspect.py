"""why and probe."""

from collections.abc import Iterator

from sr_poll.cli.call import Call
from sr_poll.cli.output import complain, print_json, print_table, say
from sr_poll.errors import ConfigError
from sr_poll.operations import inspect
from sr_poll.operations.history import MOST_PAGES, Search, Story, Version
from sr_poll.operations.status import everything
from sr_poll.operations.words import count, moment


def why(call: Call) -> int:
    page = _page(call)
    for config, stories, more in inspect.why_among(call.members(), call.words[1], page):
        for story in stories:
            if call.json:
                whose = {"program": f"sr_{call.program}"} if call.over_all else {}
                print_json(whose | {"feed": config.label} | each for each in _answers_as_json(story))
            else:
                _tell(story, call.shown(config.label) + ": " if config.feed or call.targets[1:] else "")
        if more:
            complain(f"there is more: add --page {page + 1}")
    return 0


def trace(call: Call) -> int:
    """`sr why NAME`: the file's way through every program, from what they have on record."""
    wanted, feed, page = call.words[0], call.options.get("feed"), _page(call)
    search = Search([each for each in everything() if not each.feed or feed in (None, each.feed)])
    stories = search.find(wanted, page)
    if call.json:
        print_json(story.as_json() for story in stories)
    elif search.is_of_several:
        rows = ((story.versions[0].state, story.total, moment(story.versions[0].at), story.url) for story in stories)
        print_table(("STATE", "VERSIONS", "LAST EVENT", "FILE"), rows)
    else:
        for story in stories:
            _tell_in_full(story)
            for each in search.behind(story.versions[0]):
                waiting = count(each.queued, "message")
                say(f"  => {each.program}/{each.label}: it may be in its queue, which has {waiting}")
    for late, name in search.overdue(wanted):
        (complain if call.json else say)(f"{name} is overdue: {late.program}/{late.label} expects it")
    if search.more:
        complain(f"there is more: add --page {page + 1}")
    if not stories and page == 1:
        advice = "`sr why CONFIG NAME` also tries the rules and the server"
        (complain if call.json else say)(f"{wanted}: no program has it on record; {advice}")
    for problem in sorted(search.problems):
        complain(problem)
    return int(bool(search.problems))


def _page(call: Call) -> int:
    text = call.options.get("page", "1")
    if not (text.isascii() and text.isdigit() and 0 < int(text[:9]) <= MOST_PAGES):
        raise ConfigError(f"--page takes a number from 1 to {MOST_PAGES}, not {text}")
    return int(text)


def _answers_as_json(story: Story) -> Iterator[dict[str, object]]:
    for version in story.versions:
        for _, answer in version.stops:
            yield answer.as_json() | version.as_json() | {"url": story.url}


def _tell(story: Story, whose: str) -> None:
    """As one program knows it."""
    _say_what_is_left_out(story)
    for version in reversed(story.versions):
        for _, answer in version.stops:
            say(f"{whose}{answer.file}: {answer.text}")
        if version.lines:
            is_named = any(story.url == answer.file for _, answer in version.stops)
            say(f"  {_heading(story, version)}{'' if is_named else f', from {story.url}'}")
        _say_lines(version)


def _tell_in_full(story: Story) -> None:
    say(story.url)
    _say_what_is_left_out(story)
    for version in reversed(story.versions):
        say(f"{_heading(story, version)}: {version.state}")
        _say_lines(version)
        for feed, answer in version.stops:
            say(f"  => {feed.program}/{feed.label}: {answer.text}")


def _say_what_is_left_out(story: Story) -> None:
    if earlier := story.versions[-1].number - 1:
        say(f"({count(earlier, 'earlier version')} of {story.url} not shown)")


def _heading(story: Story, version: Version) -> str:
    return ", ".join(filter(None, [f"version {version.number} of {story.total}", version.facts]))


def _say_lines(version: Version) -> None:
    for line, feed, _ in version.lines:
        job = f" (job {line.job})" if line.job else ""
        say(f"  {moment(line.at)}  {feed.program}/{feed.label}: {line.text}{job}")


def probe(call: Call) -> int:
    """The checks are comments, so that all of the output can be saved as a config."""
    found = inspect.probe(call.words[0], call.flags)
    if call.json:
        print_json([{"checks": [check._asdict() for check in found.checks], "config": "\n".join(found.config)}])
    else:
        for check in found.checks:
            say(f"# {check.stage:<10} {'ok' if check.ok else 'FAILED':<7}{check.text}")
            if check.advice:
                say(f"# {'':<18}{check.advice}")
        for line in found.config and ["", *found.config]:
            say(line)
    return 0 if all(check.ok for check in found.checks) else 1
