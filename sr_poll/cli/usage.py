"""--help, from the table of actions and the table of settings."""

from sr_poll.cli.actions import Action
from sr_poll.config.programs import PROGRAMS


def usage(program: str, actions: dict[str, Action], argv: list[str]) -> str:
    if "settings" in argv:
        return _settings(program)
    if name := next((word for word in argv if word in actions), None):
        action = actions[name]
        options = "".join(f" [--{option.replace('=', ' ')}]" for option in action.options.split())
        return f"usage: sr_{program} [-SETTING VALUE...] {name} {action.words}{options}\n\n{action.help}"
    lines = [f"usage: sr_{program} [-SETTING VALUE...] ACTION CONFIG", "", PROGRAMS[program].summary, "", "actions:"]
    lines += [f"  {f'{name} {action.words}':<38} {action.help}" for name, action in actions.items()]
    return "\n".join(
        [
            *lines,
            "",
            f"CONFIG is a path, or a name under ~/.config/sarra/{program}/. Settings given here beat the file.",
            f"`sr_{program} ACTION --help` shows its options, and `sr_{program} --help settings` every setting.",
            "Exit status: 0 done, 1 failed, 2 bad usage or config.",
        ]
    )


def _settings(program: str) -> str:
    from sr_poll.config.settings import declared

    return "\n".join(f"  {f'-{each.name} {each.default}':<34} {each.help}" for each in declared(program))
