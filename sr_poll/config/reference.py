"""The reference page. `python -m sr_poll.config.reference > docs/settings.md` writes it."""

from collections.abc import Iterable

from sr_poll.config import vocabulary
from sr_poll.config.programs import ALL, CONSUMERS, PROGRAMS
from sr_poll.config.settings import FIELDS, HOOKS, TABLE, Setting

_INTRODUCTION = """\
# Settings

<!-- Made from sr_poll/config/settings.py by: python -m sr_poll.config.reference > docs/settings.md -->

Each of these can be [written](configuration.md) in a `.conf` file, in YAML or as a flag.
Its other names are in brackets.
Case, hyphens and underscores in a name make no difference, so sr3's `post_baseUrl` is `post_base_url`.
A name marked + may be repeated. The consumers are sr_subscribe, sr_sarra, sr_sender, sr_shovel and sr_winnow."""

_PLUGINS = "Each line adds a [plugin](plugins.md#hooks) or a [callback](callbacks.md). `None` empties the hook's list."


def page() -> str:
    sections = [_INTRODUCTION]
    settings = (*(each for each in TABLE if each not in FIELDS and each not in HOOKS), *FIELDS)
    for title, group in _by_programs(settings):
        sections += [f"## {title}", _table(group)]
    hooks = (f"- {title}: {', '.join(map(_with_synonyms, group))}" for title, group in _by_programs(HOOKS))
    sections += ["## Plugins", _PLUGINS, "\n".join(hooks)]
    sections += [
        "## Ignored and refused",
        "`check` gives the reason for each of these settings of Sarracenia's, and any replacement.",
        f"Ignored, with a notice: {_all_names(vocabulary.IGNORED)}.",
        f"Refused: {_all_names(vocabulary.REFUSED)}. So is a `parts` line that asks for partitioned files, and a"
        " `flowMain` of another program.",
    ]
    return "\n\n".join(sections) + "\n"


def _by_programs(settings: Iterable[Setting]) -> list[tuple[str, list[Setting]]]:
    groups: dict[tuple[str, ...], list[Setting]] = {}
    for setting in settings:
        groups.setdefault(setting.programs, []).append(setting)
    widest_first = sorted(groups, key=lambda names: (-len(names), [ALL.index(name) for name in names]))
    return [(_title(programs), groups[programs]) for programs in widest_first]


def _title(programs: tuple[str, ...]) -> str:
    if not programs:
        return "Only in sr3's dialect"
    if programs == ALL:
        return "All programs"
    if len(others := [f"sr_{each}" for each in ALL if each not in programs]) <= 3:
        return f"All but {', '.join(others)}"
    return "Consumers" if programs == CONSUMERS else ", ".join(f"sr_{program}" for program in programs)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _all_names(table: Iterable[str]) -> str:
    return _names(sorted((name for key in table for name in vocabulary.names_of(key)), key=str.lower))


def _with_synonyms(setting: Setting, mark: str = "") -> str:
    return f"`{setting.name}`{mark}" + (f" ({_names(setting.synonyms)})" if setting.synonyms else "")


def _table(settings: Iterable[Setting]) -> str:
    rows = (f"| {_with_synonyms(each, ' +' * each.repeats)} | {_defaults(each)} | {each.help} |" for each in settings)
    return "\n".join(["| Name | Default | Meaning |", "|---|---|---|", *rows])


def _defaults(setting: Setting) -> str:
    by_default: dict[str, list[str]] = {}
    for each in PROGRAMS.values():
        if setting.name in each.defaults:
            by_default.setdefault(each.defaults[setting.name], []).append(each.name)
    own = [f"{_title(tuple(names))} `{default}`" for default, names in by_default.items()]
    for dialect, within, changes in setting.meanings:
        if changes.get("default"):
            own.append(f"{'' if within == ALL else f'{_title(within)} '}in {dialect} `{changes['default']}`")
    return "; ".join([f"`{setting.default}`", *own] if setting.default else own)


if __name__ == "__main__":
    print(page(), end="")
