"""The reference page. `python -m sr_poll.config.reference > docs/settings.md` writes it."""

from collections.abc import Iterable, Mapping

from sr_poll.config import vocabulary
from sr_poll.config.programs import ALL, CONSUMERS, PROGRAMS
from sr_poll.config.settings import FIELDS, HOOKS, TABLE, Setting

_INTRODUCTION = """\
# Settings

<!-- Made from sr_poll/config/settings.py by: python -m sr_poll.config.reference > docs/settings.md -->

Each of these can be written in a `.conf` file, in YAML or as a flag; see [configuration.md](configuration.md).
Case, hyphens and underscores in a name make no difference, so sr3's `post_baseUrl` is `post_base_url`.
A name marked + may be repeated. The consumers are sr_subscribe, sr_sarra, sr_sender, sr_shovel and sr_winnow."""


def page() -> str:
    groups: dict[tuple[str, ...], list[Setting]] = {}
    for setting in (*(each for each in TABLE if each not in FIELDS and each not in HOOKS), *FIELDS):
        groups.setdefault(setting.programs, []).append(setting)
    sections = [_INTRODUCTION]
    for programs in sorted(groups, key=lambda names: (-len(names), [ALL.index(name) for name in names])):
        sections += [f"## {_title(programs)}", _table(groups[programs])]
    hooks = (hook._replace(help=f"{hook.help} {_title(hook.programs)}.") for hook in HOOKS)
    sections += ["## Plugins", "Each names a plugin. `None` empties the hook's list.", _table(hooks)]
    sections += ["## Sarracenia options that are ignored, with a notice", _reasons(vocabulary.IGNORED)]
    sections += ["## Sarracenia options that are refused", _reasons(vocabulary.REFUSED)]
    return (
        "\n\n".join(
            [*sections, "So is a `parts` line that asks for partitioned files, and a `flowMain` of another program."]
        )
        + "\n"
    )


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


def _reasons(table: Mapping[str, str]) -> str:
    rows = (f"| {_names(vocabulary.names_of(key))} | {why or 'it has no bearing'} |" for key, why in table.items())
    return "\n".join(["| Name | Why |", "|---|---|", *rows])


def _table(settings: Iterable[Setting]) -> str:
    rows = (
        f"| `{each.name}`{' +' * each.repeats} | {_defaults(each)} | {each.help} | {_names(each.synonyms)} |"
        for each in settings
    )
    return "\n".join(["| Name | Default | Meaning | Also written |", "|---|---|---|---|", *rows])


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
