"""`status` fails for as long as a job is set aside."""

import os
import time

import pytest

from sr_poll.cli.main import main
from sr_poll.work.outcomes import RECEIPT_LAG

CHECK = 'grep good "$1"'


def test_other_files_that_succeed_do_not_clear_a_failure(stages, capsys):
    config = stages.config(stages.script("check", CHECK), retries=0)
    stages.move_in(stages.inbox / "a", "bad")
    assert not stages.once(config)
    stages.move_in(stages.inbox / "b", "good")
    assert stages.once(config)
    assert stages.troubles(config) == ["job 1, check a, failed: exit 1; `retry` or `drop` it"]
    main("work", ["why", str(config.path), "a"])
    assert "check failed" in capsys.readouterr().out


def test_why_names_the_job_that_holds_a_resource(stages, capsys):
    config = stages.config(stages.script("send", "echo refused; exit 1", resource="customer", retry_delay="1h"))
    stages.move_in(stages.inbox / "a")
    stages.start(config)
    stages.until(lambda: any(job.attempts for job in stages.jobs(config).find()))
    stages.move_in(stages.inbox / "b")
    stages.until(lambda: len(stages.jobs(config).find()) == 2)
    for name in "ab":
        main("work", ["why", str(config.path), name])
    said = capsys.readouterr().out
    assert "send pending (exit 1: refused)" in said
    assert "send pending (behind job 1, send a, which waits to retry: exit 1: refused)" in said


@pytest.mark.parametrize("failed_to", [[], "failed"])
def test_a_dropped_job_is_not_queued_again(stages, failed_to, capsys):
    steps = stages.script("check", CHECK), stages.script("next", after="check")
    out, failed_to = stages.folder("out"), failed_to and stages.directory / failed_to
    config = stages.config(*steps, retries=0, move_to=out, failed_to=failed_to)
    stages.move_in(stages.inbox / "a", "bad")
    assert not stages.once(config)
    assert main("work", ["drop", str(config.path), "--failed"]) == 0
    main("work", ["why", str(config.path), "a"])
    assert "check dropped" in capsys.readouterr().out
    assert stages.once(config) and stages.once(config)
    assert (stages.runs(), stages.troubles(config), os.listdir(out)) == (["check in/a"], [], [])
    stages.move_in(stages.inbox / "a", "good")
    assert stages.once(config) and os.listdir(out) == ["a"]


@pytest.mark.parametrize("failed_to", [[], "failed"])
def test_a_newer_version_that_succeeds_clears_the_failure(stages, failed_to):
    config = stages.config(
        stages.script("check", CHECK), retries=0, failed_to=failed_to and stages.directory / failed_to
    )
    stages.move_in(stages.inbox / "a", "bad")
    assert not stages.once(config)
    stages.start(config)
    stages.move_in(stages.inbox / "a", "good")
    stages.until(lambda: stages.troubles(config) == [])
    assert stages.jobs(config).counts()["failed"] == 0


def test_another_remote_file_of_that_name_does_not(stages):
    config = stages.config(stages.script("check", CHECK), retries=0, failed_to=stages.directory / "failed")
    for day, content in enumerate(["bad", "good"]):
        stages.download(stages.inbox / "a", content, f"http://host/{day}/a")
        stages.once(config)
    assert len(stages.troubles(config)) == 1


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_download_that_a_step_removed_in_place_of_its_own_file_is_a_failure(stages, overtaken):
    config = stages.config(stages.script("eat", 'until test -e go; do sleep 0.02; done; rm "$1"'))
    stages.download(stages.inbox / "a", "half", "http://host/a")
    stages.start(config)
    stages.until(stages.runs)
    jobs = stages.jobs(config)
    stages.until(lambda: time.time() > jobs.get(1).added + RECEIPT_LAG)
    if overtaken:
        stages.download(stages.inbox / "a", "whole", "http://host/a")
    (stages.directory / "go").touch()
    stages.until(lambda: jobs.get(1).status == "done")
    assert ["removed unprocessed" in job.error for job in jobs.find("failed")] == [True] * overtaken
