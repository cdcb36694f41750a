import subprocess
import sys

import pytest

from bench.process import Failed, Process
from bench.table import COLUMNS, Timing, duration, speed
from tests.rig.processes import CHECKOUT


def bench(*words):
    return subprocess.run([sys.executable, "-m", "bench", *words], cwd=CHECKOUT, capture_output=True, text=True)


def test_rows_are_timed_beside_their_peers_and_printed_as_a_table(tmp_path):
    done = bench("first-pass-sftp", "list-far-d", "--scale", "0.001", "--work", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("- Machine: ")
    _, _, *lines = (line[2:-2].split(" | ") for line in done.stdout.splitlines() if line.startswith("|"))
    rows = [dict(zip(COLUMNS, line, strict=True)) for line in lines]
    assert [(row["Row"], row["Work"], row["Beside"].partition(":")[0]) for row in rows] == [
        ("first-pass-sftp", "First pass, 100 files, SFTP", "bare publisher"),
        ("first-pass-sftp", "First pass, 100 files, SFTP", "sr3"),
        ("list-far-directory", "`ls`, 20 files, far SFTP", "rclone lsl"),
    ]
    assert all(row["Result"] in ("met", "MISSED") and "-" not in row.values() for row in rows)
    assert [path.name for path in tmp_path.iterdir()] == ["trees"]


def test_an_unknown_row_is_refused():
    done = bench("frist-pass")
    assert done.returncode == 2 and "no row frist-pass" in done.stderr


def test_a_verdict_follows_from_rates_or_times():
    ours, cut_short = Timing(seconds=2, count=1000), Timing(seconds=1, count=100)
    assert [speed("", ours, "", cut_short, least).verdict for least in (5, 6)] == ["met", "MISSED"]
    assert [duration("", ours, "", cut_short, most).verdict for most in (2, 1.9)] == ["met", "MISSED"]


def test_a_command_that_fails_gives_no_timing(tmp_path):
    with (
        pytest.raises(Failed, match="broken"),
        Process(["sh", "-c", "echo broken; exit 1"], tmp_path / "log") as failing,
    ):
        failing.finish()
