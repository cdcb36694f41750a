"""`check` on our example configs, and on those that ship with Sarracenia. None is run: theirs name public hosts."""

import json
import shutil
import socket

import pytest

from sr_poll.cli.main import main
from sr_poll.system.places import config_root
from tests.rig.commands import put
from tests.rig.peers import SARRA2
from tests.rig.processes import CHECKOUT

EXAMPLES = CHECKOUT / "config"
PROGRAMS = ("poll", "subscribe", "sarra")
OURS = sorted(
    f"{program}/{path.name}"
    for program in (*PROGRAMS, "watch", "post", "shovel", "winnow", "sender")
    for path in (EXAMPLES / program).iterdir()
)
# Sarracenia's examples leave these to the user.
VARIABLES = {
    "FLOWBROKER": "localhost",
    "PITCHERBROKER": "amqp://pitcher@localhost/",
    "SCIUSER": "me",
    "HYDRO_DATA": "/data",
    "EMAIL_INGEST": "/data",
}
REFUSED = {
    "poll/pollingest": "destination: this is not a URL",  # it is `<scheme>://<user>@<host>:<port>/`
    "poll/pulse": "the server to poll is missing",  # it only sends keep-alive messages
    "subscribe/sci2ec": "is not a regular expression",  # `.?*`
    # Sarracenia does not install these either.
    "poll/podaac_webdav": "No module named 'easywebdav'",
    "sarra/get_podaac_webdav": "No module named 'easywebdav'",
    "poll/pollusgs": "No module named 'pandas'",
    "poll/pollsoapshc": "No module named 'zeep'",
    "subscribe/subsoapshc": "No module named 'zeep'",
}


@pytest.fixture
def check(monkeypatch, capsys):
    def refuse(*_, **__):
        pytest.fail("check used the network")

    def check(path, *flags):
        status = main(path.parent.name, ["check", str(path), *flags])
        return status, "".join(capsys.readouterr())

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket, "getfqdn", lambda: "host.example.org")
    return check


@pytest.mark.parametrize("name", OURS)
def test_our_example_passes_with_no_notice_and_is_listed(check, home, name):
    credentials = config_root() / "credentials.conf"
    shutil.copy(EXAMPLES / "credentials.conf.example", credentials)
    credentials.chmod(0o600)
    put(home, ".ssh/id_ed25519")
    status, output = check(EXAMPLES / name, "--json")
    assert status == 0, output
    assert json.loads(output)["notices"] == []
    assert f"({name})" in (EXAMPLES / "README.md").read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::SyntaxWarning")
def test_sarracenias_examples_pass_or_are_refused_for_a_true_reason(check, monkeypatch):
    (package,) = SARRA2.glob("lib/*/site-packages/sarra")
    (config_root() / "plugins").mkdir()
    for plugin in package.glob("plugins/*.py"):  # those that we do not bundle, as one who migrates would copy them
        if not (CHECKOUT / "plugins" / plugin.name).exists() and not plugin.name.startswith(("accel_", "hb_")):
            shutil.copy(plugin, config_root() / "plugins")
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    paths = [path for program in PROGRAMS for path in package.glob(f"examples/{program}/*.conf")]
    outcomes = {f"{path.parent.name}/{path.stem}": check(path) for path in paths}
    refusals = {name: output for name, (status, output) in outcomes.items() if status}
    assert (len(paths), refusals.keys()) == (37, REFUSED.keys()), refusals
    for name, reason in REFUSED.items():
        assert reason in refusals[name]
