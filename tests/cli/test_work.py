import json
import os

import pytest

from sr_poll.cli.main import main
from sr_poll.config.load import load
from tests.rig.processes import CHECKOUT
from tests.rig.stages import Stages


@pytest.fixture
def stages(tmp_path):
    with Stages(tmp_path.resolve()) as stages:
        yield stages


@pytest.fixture
def sr_work(stages, capsys):
    def sr_work(action, *words, status=0):
        assert main("work", [action, str(stages.directory / "stage.yaml"), *map(str, words)]) == status
        return "".join(capsys.readouterr())

    return sr_work


def test_jobs_shows_what_add_queued_and_retry_sends_it_round(stages, sr_work):
    config = stages.config(
        stages.script("step", 'echo "\033[2Jday $SR_PARAM_day"; test -e mended'), watch=[], retries=0
    )
    assert sr_work("jobs") == "0 pending, 0 running, 0 done, 0 failed\n"
    assert sr_work("add", "step", stages.move_in(stages.inbox / "a"), "day=a=b") + sr_work("add", "step") == "1\n2\n"
    stages.once(config)
    assert "step a: exit 1: day a=b" in sr_work("jobs", "--status", "failed")
    assert "  day a=b" in sr_work("jobs", 1)
    assert [line["event"] for line in json.loads(sr_work("jobs", 1, "--json"))["log"]] == ["started", "failed"]
    (stages.directory / "mended").touch()
    assert sr_work("retry", 1, 9, status=1) == "1 failed job queued again\nthere is no job 9\n"
    stages.once(config)
    job = json.loads(sr_work("jobs", "--file", stages.inbox / "a", "--json"))
    assert (job["id"], job["status"], job["params"]) == (1, "done", {"day": "a=b"})
    assert sr_work("retry") == "1 failed job queued again\n"


def test_send_moves_what_it_can_and_reset_runs_it_again(stages, sr_work):
    config = stages.config(stages.script("step"))
    stages.move_in(stages.inbox / "b", "other")
    source = stages.folder("source")
    files = [stages.move_in(source / "b"), stages.folder("source/dir"), source / "absent", stages.move_in(source / "a")]
    said = sr_work("send", *files, status=1)
    assert all(text in said for text in ("not overwritten", "is a directory", "is missing"))
    assert (sorted(os.listdir(stages.inbox)), sorted(os.listdir(source))) == (["a", "b"], ["b", "dir"])
    stages.once(config)
    sr_work("reset", "step", stages.inbox / "a")
    stages.once(config)
    assert stages.runs() == ["step in/a", "step in/b", "step in/a"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("add other", "has no step 'other'"),
        ("add step x=1 file", "is not KEY=VALUE"),
        ("reset step unknown", "is not on record"),
        ("jobs --status lost", "--status is one of"),
        ("retry all", "must be a whole number"),
    ],
)
def test_bad_usage_is_explained(stages, sr_work, words, complaint):
    stages.config(stages.script("step"))
    assert complaint in sr_work(*words.split(), status=2)


@pytest.mark.parametrize("example", sorted((CHECKOUT / "config/work").iterdir()), ids=lambda path: path.name)
def test_the_examples_load(example):
    config = load("work", str(example))
    assert config.steps and not config.notices


def test_the_examples_run_as_their_comments_say(stages):
    for name in ("unpack", "publish", "compact"):
        os.rename(stages.script(name, 'echo "$SR_PARAM_days" >> days')["run"], stages.folder("bin") / name)
    (stages.directory / "imaging.py").write_text("def thumbnail(path, width):\n    assert width == 500\n")
    configs = []
    for name in ("decode.yaml", "publish.yaml"):
        text = (CHECKOUT / "config/work" / name).read_text()
        text = text.replace("/spool", str(stages.directory)).replace("/opt", str(stages.directory))
        (stages.directory / name).write_text(f"settle: 0\n{text}".replace("smtp:", "# ").replace("email:", "# "))
        configs.append(load("work", str(stages.directory / name)))
    for name in ("a.tar.gz", "notes"):
        stages.move_in(stages.folder("incoming") / name)
    assert all(map(stages.once, configs))
    assert stages.runs() == ["unpack --strict", "publish decoded/a.tar.gz"]
    assert [os.listdir(stages.directory / name) for name in ("incoming", "published")] == [["notes"], ["a.tar.gz"]]
    assert main("work", ["add", str(configs[1].path), "compact", "days=30"]) == 0
    assert stages.once(configs[1]) and stages.runs()[2:] == ["compact"]
    assert (stages.directory / "days").read_text().split() == ["30"]
