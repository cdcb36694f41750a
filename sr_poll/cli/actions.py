"""The table of actions, and --help. Each names its function as text, so that only the one in use is imported."""

import re
from typing import NamedTuple

from sr_poll.config.programs import (
    ALL,
    BROKER_USERS,
    CONSUMERS,
    FINDERS,
    JOB_KEEPERS,
    POLLERS,
    PROCESSORS,
    PROGRAMS,
    SCANNERS,
    SENDERS,
    SERVICES,
)


class Action(NamedTuple):
    function: str  # module under sr_poll.cli, and name: `def action(call: Call) -> int`, called for each config
    programs: tuple[str, ...]
    words: str  # [OPTIONAL], MANY...
    help: str
    options: str = ""  # `name` is a switch; `name=VALUE` takes a value
    all_at_once: bool = False  # the function is called once, for all configs
    only_one: bool = False  # even `sr` gives it a single config
    readers_first: bool = False  # against the way of a file: whoever reads a queue before whoever feeds it
    by_state: bool = False  # "all" includes what runs from another path, and may be none
    with_abandoned: bool = False  # and states that have a queue and no config
    with_sr3s: bool = False  # and sr3's configs that we have never run
    reads_only: bool = False  # it leaves a state to whichever config comes first
    without_broker: bool = False  # it also takes a poll config that has none, as one for sr_poll.api
    without_config: str = ""  # the function for `sr ACTION WORD`

    @property
    def takes_config(self) -> bool:
        return "CONFIG" in self.words

    def shown_words(self, over_all: bool) -> str:
        return self.words.replace("CONFIG", "[CONFIG]") if over_all and self.without_config else self.words


# fmt: off
ACTIONS = {
    "foreground": Action("lifecycle:foreground", SERVICES, "CONFIG", "run here, logging to the terminal",
                         only_one=True),
    "start": Action("lifecycle:start", SERVICES, "[CONFIG...]", "run in the background; returns once it is up",
                    all_at_once=True, readers_first=True),
    "stop": Action("lifecycle:stop", SERVICES, "[CONFIG...]", "finish what is in flight, and stop", by_state=True),
    "restart": Action("lifecycle:restart", SERVICES, "[CONFIG...]", "stop, then start",
                      all_at_once=True, readers_first=True),
    "reload": Action("lifecycle:reload", SERVICES, "[CONFIG...]",
                     "take up an edited config; a broken one changes nothing", readers_first=True, by_state=True),
    "once": Action("lifecycle:once", SERVICES, "CONFIG", "do one pass, or drain the queue, and exit", all_at_once=True),
    "status": Action("status:status", ALL, "[CONFIG...]", "health: exits 0 fine, 1 failing or late, 3 stopped",
                     "json feed=NAME", all_at_once=True, by_state=True, with_abandoned=True),
    "list": Action("status:list_configs", ALL, "[CONFIG...]", "the configs of this user", "json",
                   all_at_once=True, by_state=True),
    "report": Action("report:report", ALL, "[CONFIG...]", "files, bytes, delay and missed deadlines, by day",
                     "since=TIME until=TIME feed=NAME csv json", all_at_once=True, by_state=True),
    "log": Action("status:log", SERVICES, "CONFIG", "the end of the log", "lines=N follow", only_one=True),
    "check": Action("check:check", ALL, "[CONFIG...]", "validate with no network, and print the settings", "json",
                    with_sr3s=True),
    "why": Action("inspect:why", ALL, "CONFIG NAME-OR-URL", "what became of a file, and why", "json feed=NAME page=N",
                  reads_only=True, without_broker=True, without_config="inspect:trace"),
    "declare": Action("resources:setup", BROKER_USERS, "[CONFIG...]", "the same as setup", "force",
                      all_at_once=True),
    "setup": Action("resources:setup", BROKER_USERS, "[CONFIG...]", "create and bind exchanges and queues", "force",
                    all_at_once=True),
    "cleanup": Action("resources:cleanup", ALL, "CONFIG", "delete unused exchanges and queues", "force state former",
                      readers_first=True),
    "hand_back": Action("resources:hand_back", CONSUMERS, "CONFIG", "return waiting messages and retries to the queue",
                        "feed=NAME"),
    "dismiss": Action("resources:dismiss", CONSUMERS, "CONFIG",
                      "stop failing for a lost or a former queue"),
    "trust": Action("resources:trust", BROKER_USERS, "CONFIG-OR-URL [URL]", "pin a host key or certificate",
                    "fingerprint=TEXT feed=NAME", reads_only=True, without_broker=True),
    "plan": Action("poll:plan", FINDERS, "CONFIG", "what a pass would announce; changes nothing", "json feed=NAME",
                   reads_only=True, without_broker=True),
    "baseline": Action("poll:baseline", SCANNERS, "CONFIG", "record files without announcing", "before=TIME feed=NAME",
                       without_broker=True),
    "replay": Action("poll:replay", SCANNERS, "CONFIG", "announce again; with --missing, only for those who lack it",
                     "missing since=TIME until=TIME match=REGEX feed=NAME", without_broker=True),
    "deletions": Action("poll:deletions", SCANNERS, "CONFIG", "list, confirm or dismiss held deletions",
                        "confirm dismiss json feed=NAME", only_one=True),
    "now": Action("poll:now", SCANNERS, "CONFIG", "start a pass at once", "feed=NAME", reads_only=True),
    "pause": Action("poll:pause", SCANNERS + SENDERS, "CONFIG [DURATION]", "hold off passes, or a sender's uploads",
                    "feed=NAME", without_broker=True),
    "resume": Action("poll:resume", SCANNERS + SENDERS, "CONFIG", "end a pause", "feed=NAME", without_broker=True),
    "ls": Action("ls:ls", POLLERS, "URL", "a remote directory, as we understand it", "json"),
    "probe": Action("inspect:probe", POLLERS, "URL", "test a partner's server, and print a starter config", "json"),
    "web": Action("web:web", POLLERS, "", "serve the status page and metrics",
                  "listen=HOST:PORT token-file=PATH no-token"),
    "demo": Action("demo:demo", POLLERS, "", "run the whole chain on sample files; takes --broker URL"),
    "jobs": Action("jobs:jobs", JOB_KEEPERS, "CONFIG [ID]", "list jobs, or show one with its log",
                   "json status=STATUS step=NAME file=NAME limit=N feed=NAME", only_one=True, reads_only=True),
    "retry": Action("jobs:retry", JOB_KEEPERS, "CONFIG [ID...]", "try failed and waiting jobs now", "feed=NAME"),
    "drop": Action("jobs:drop", JOB_KEEPERS, "CONFIG [ID...]", "give up these jobs, or all that failed",
                   "failed feed=NAME"),
    "add": Action("jobs:add", PROCESSORS, "CONFIG STEP [FILE] [KEY=VALUE...]", "queue a job", only_one=True),
    "send": Action("jobs:send", PROCESSORS, "CONFIG FILE...", "move files into a watched directory",
                   only_one=True, reads_only=True),
    "reset": Action("jobs:reset", PROCESSORS, "CONFIG STEP-OR-ID [FILE]", "run a step again on a file, or a job again",
                    only_one=True),
}
# fmt: on

CONFIGS_OF_SR = """\
CONFIG is PROGRAM/NAME, as in poll/radar. It may also be a program, a pattern such as 'poll/ra*', a name that only
one program has, or a path in a program's config directory. Most actions take several, and [CONFIG...] means all
if none is given. Readers of a queue start before those that feed it, and stop after them.
A setting given here beats the file, in each program that has it."""


def command_of(program: str | None) -> str:
    return f"sr_{program}" if program else "sr"


def actions_of(program: str | None) -> dict[str, Action]:
    return {name: action for name, action in ACTIONS.items() if program in (None, *action.programs)}


def usage(program: str | None, argv: list[str]) -> str:
    actions, command = actions_of(program), command_of(program)
    if "settings" in argv:
        return _settings(program) if program else "\n".join(f"{each}:\n{_settings(each)}" for each in PROGRAMS)
    start = f"usage: {command} [-SETTING VALUE...]"
    forms = {name: f"{name} {action.shown_words(not program)}" for name, action in actions.items()}
    if name := next((word for word in argv if word in actions), None):
        action = actions[name]
        options = "".join(f" [--{option.replace('=', ' ')}]" for option in action.options.split())
        whose = f"\nFor configs of: {', '.join(action.programs)}" if action.takes_config and not program else ""
        return f"{start} {forms[name]}{options}\n\n{action.help}{whose}"
    if program:
        about = [PROGRAMS[program].summary]
        configs = f"CONFIG is a path, or a name under ~/.config/sarra/{program}/. Settings given here beat the file."
    else:
        about = ["One command for all programs:", *(f"  {each.name:<11}{each.summary}" for each in PROGRAMS.values())]
        configs = CONFIGS_OF_SR
    return "\n".join(
        [
            *[f"{start} [-c CONFIG] FILE..."] * bool(program and PROGRAMS[program].is_a_command),
            f"{start} ACTION CONFIG",
            "",
            *about,
            "",
            "actions:",
            *(f"  {forms[name]:<38} {action.help}" for name, action in actions.items()),
            "",
            configs,
            f"`{command} ACTION --help` shows its options, and `{command} --help settings` every setting.",
            "Exit status: 0 done, 1 failed, 2 bad usage or config.",
        ]
    )


def _settings(program: str) -> str:
    from sr_poll.config.settings import declared

    text = "\n".join(f"  {f'-{each.name} {each.default}':<34} {each.help}" for each in declared(program))
    return re.sub(r"\[([^]]+)]\([^)]+\)", r"\1", text)  # links are for the reference page
