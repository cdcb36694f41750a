"""probe."""

from sr_poll.cli.call import Call
from sr_poll.cli.output import print_json, say
from sr_poll.config.credentials import Credentials
from sr_poll.config.load import bare_config
from sr_poll.errors import ConfigError, Unsupported
from sr_poll.poll import probe as prober


def probe(call: Call) -> int:
    """The checks are comments, so that all of the output can be saved as a config."""
    try:
        found = prober.probe(call.words[0], bare_config(call.flags).settings, Credentials())
    except Unsupported as error:
        raise ConfigError(str(error)) from None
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
