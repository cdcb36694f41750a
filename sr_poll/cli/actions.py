"""The table of actions. Each names its function as text, so that only the one in use is imported."""

from typing import NamedTuple

from sr_poll.config.programs import ALL, BROKER_USERS, CONSUMERS, JOB_KEEPERS, POLLERS, PROCESSORS


class Action(NamedTuple):
    function: str  # module under sr_poll.cli, and name: `def action(call: Call) -> int`
    programs: tuple[str, ...]
    words: str  # [OPTIONAL], MANY...
    help: str
    options: str = ""  # `name` is a switch; `name=VALUE` takes a value


# fmt: off
ACTIONS = {
    "foreground": Action("lifecycle:foreground", ALL, "CONFIG", "run here, logging to the terminal"),
    "start": Action("lifecycle:start", ALL, "[CONFIG...]", "run in the background; returns once it is up"),
    "stop": Action("lifecycle:stop", ALL, "[CONFIG...]", "finish what is in flight, and stop"),
    "restart": Action("lifecycle:restart", ALL, "[CONFIG...]", "stop, then start"),
    "reload": Action("lifecycle:reload", ALL, "[CONFIG...]", "take up an edited config; a broken one changes nothing"),
    "once": Action("lifecycle:once", ALL, "CONFIG", "do one pass, or drain the queue, and exit"),
    "status": Action("status:status", ALL, "[CONFIG...]", "health: exits 0 fine, 1 failing or late, 3 stopped", "json"),
    "list": Action("status:list_configs", ALL, "", "the configs of this user", "json"),
    "log": Action("status:log", ALL, "CONFIG", "the end of the log", "lines=N follow"),
    "check": Action("check:check", ALL, "CONFIG...", "validate with no network, and print the settings", "json"),
    "why": Action("why:why", ALL, "CONFIG NAME-OR-URL", "what became of a file, and why", "json feed=NAME"),
    "declare": Action("resources:setup", BROKER_USERS, "[CONFIG...]", "the same as setup", "force"),
    "setup": Action("resources:setup", BROKER_USERS, "[CONFIG...]", "create and bind exchanges and queues", "force"),
    "cleanup": Action("resources:cleanup", BROKER_USERS, "CONFIG", "delete those not in use", "force state"),
    "dismiss": Action("resources:dismiss", CONSUMERS, "CONFIG",
                      "end the troubles about a lost or a former queue"),
    "trust": Action("resources:trust", BROKER_USERS, "CONFIG-OR-URL [URL]", "pin a host key or certificate",
                    "fingerprint=TEXT feed=NAME"),
    "plan": Action("poll:plan", POLLERS, "CONFIG", "what a pass would announce; changes nothing", "json feed=NAME"),
    "baseline": Action("poll:baseline", POLLERS, "CONFIG", "record files without announcing", "before=TIME feed=NAME"),
    "replay": Action("poll:replay", POLLERS, "CONFIG", "announce again", "since=TIME until=TIME match=REGEX feed=NAME"),
    "now": Action("poll:now", POLLERS, "CONFIG", "start a pass at once", "feed=NAME"),
    "pause": Action("poll:pause", POLLERS, "CONFIG [DURATION]", "make no passes", "feed=NAME"),
    "resume": Action("poll:resume", POLLERS, "CONFIG", "end a pause", "feed=NAME"),
    "ls": Action("ls:ls", POLLERS, "URL", "a remote directory, as we understand it", "json"),
    "probe": Action("probe:probe", POLLERS, "URL", "test a partner's server, and print a starter config", "json"),
    "web": Action("web:web", POLLERS, "", "serve the status page and metrics",
                  "listen=HOST:PORT token-file=PATH no-token"),
    "demo": Action("demo:demo", POLLERS, "", "run the whole chain on sample files; takes --broker URL"),
    "jobs": Action("jobs:jobs", JOB_KEEPERS, "CONFIG [ID]", "list jobs, or show one with its log",
                   "json status=STATUS step=NAME file=NAME limit=N"),
    "retry": Action("jobs:retry", JOB_KEEPERS, "CONFIG [ID...]", "send failed jobs round again"),
    "drop": Action("jobs:drop", JOB_KEEPERS, "CONFIG [ID...]", "give up these jobs, or all that failed", "failed"),
    "add": Action("work:add", PROCESSORS, "CONFIG STEP [FILE] [KEY=VALUE...]", "queue a job"),
    "send": Action("work:send", PROCESSORS, "CONFIG FILE...", "hand files to a stage"),
    "reset": Action("work:reset", PROCESSORS, "CONFIG STEP FILE", "make a step run again on a file"),
}
# fmt: on
