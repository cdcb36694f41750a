import os
import subprocess
import time

import pytest

from sr_poll.cli.lock import main
from tests.rig.processes import program, wait_until


def test_a_shell_script_can_take_hand_on_and_release(tmp_path):
    script = """set -e
    token=$($0 take nightly 600)
    $0 taken nightly && $0 alive nightly $token
    $0 take nightly 600 0 || echo refused $?
    sh -c "$0 renew nightly $token 9000"
    $0 expiry nightly
    ls $tlock_dir
    $0 release nightly wrong || echo refused $?
    $0 release nightly $token
    $0 taken nightly || $0 expiry nightly || echo free $?"""
    environment = os.environ | {"tlock_dir": str(tmp_path), "tlock_marker": "ours"}
    lines = subprocess.check_output(["sh", "-c", script, program("sr_lock")], env=environment, text=True).splitlines()
    assert int(lines.pop(1)) == pytest.approx(time.time() + 9000, abs=200)
    assert lines == ["refused 1", "ours.nightly", "refused 1", "free 1"]


def test_patience_outlasts_a_lock_and_zing_clears_only_the_expired(tmp_path):
    def sr_lock(*words):
        return main(["-d", str(tmp_path), *words])

    assert sr_lock("take", "a", "0.2") == sr_lock("-p", "60", "take", "a", "600") == sr_lock("take", "b", "0.01") == 0
    wait_until(lambda: sr_lock("taken", "b") == 1)
    assert (sr_lock("zing"), os.listdir(tmp_path)) == (0, ["tlock.a"])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "give one of these actions"),
        ("take a", "usage: sr_lock take LABEL SECONDS"),
        ("take a soon", "SECONDS must be a number"),
        ("take a nan", "SECONDS must be a number"),
        ("take a 0", "more than 0 seconds"),
        ("take ../a 5", "must be part of a file name"),
        ("-m a.b taken a", "the marker"),
        ("-d /absent taken a", "there is no directory"),
        ("-x zing", "-x not recognized"),
    ],
)
def test_an_error_is_never_mistaken_for_a_no(words, complaint, capsys):
    assert main(words.split()) == 2
    assert complaint in capsys.readouterr().err
