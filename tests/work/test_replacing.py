"""A file that is moved to a name which is in use."""

import os
import shutil
import time

import pytest

from sr_poll.store.database import Database
from sr_poll.system import places
from tests.rig.commands import run, tree

TODAY, TOMORROW = "http://host/20270102/a", "http://host/20270103/a"
KEPT = "20270102/a"
READ = 'cat "$1" >> seen; echo >> seen'


@pytest.fixture(params=["same file system", "another"])
def out(request, stages, elsewhere):
    return elsewhere if request.param == "another" else stages.folder("out")


def seen(stages):
    return (stages.directory / "seen").read_text().split()


def held(directory):
    return {path.name: path.read_text() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize("newer", ["half-and-rest", "HALF", "x"])
def test_a_newer_version_replaces_the_older_through_a_chain(stages, out, newer):
    end = stages.folder("end")
    first = stages.config(stages.script("one"), move_to=out)
    second = stages.config(stages.script("two", READ), name="second", watch=[out], move_to=end)
    for content in ("half", newer):
        stages.download(stages.inbox / "a", content, TODAY)
        assert stages.once(first) and stages.once(second)
    assert (held(stages.inbox), held(out), held(end), seen(stages)) == ({}, {}, {"a": newer}, ["half", newer])


@pytest.mark.parametrize("second", ["other", "one-and-more"])
def test_another_file_takes_the_name_at_any_stage_and_the_older_is_kept(stages, out, second):
    end = stages.folder("end")
    configs = stages.config(move_to=out), stages.config(name="second", watch=[out], move_to=end)
    for content, url in (("one", TODAY), (second, TOMORROW)):
        stages.download(stages.inbox / "a", content, url)
        assert all(map(stages.once, configs))
    assert (tree(out), tree(end)) == ({}, {"a": second.encode(), KEPT: b"one"})


def test_a_file_that_is_retried_after_the_next_days_has_passed_goes_beside_it(stages, out):
    step = stages.script("one", 'grep -q two "$1" || test -e mended', retries=0)
    config = stages.config(step, move_to=out, failed_to=stages.folder("failed"))
    for content, url in (("one", TODAY), ("two", TOMORROW)):
        stages.download(stages.inbox / "a", content, url)
        stages.once(config)
    (stages.directory / "mended").touch()
    run("sr_work", "retry", config.path)
    assert stages.once(config) and tree(out) == {"a": b"two", KEPT: b"one"}


@pytest.mark.parametrize("keeps_up", [True, False])
def test_the_next_stage_processes_each_days_file_once(stages, out, keeps_up):
    first = stages.config(move_to=out)
    second = stages.config(stages.script("two", READ, files="a"), name="second", watch=[out])
    for content, url in (("one", TODAY), ("two", TOMORROW)):
        stages.download(stages.inbox / "a", content, url)
        assert stages.once(first) and (not keeps_up or stages.once(second))
    assert stages.once(second)
    assert (tree(out), sorted(seen(stages))) == ({"a": b"two", KEPT: b"one"}, ["one", "two"])


@pytest.mark.parametrize("theirs", ["", "half", "other"])
@pytest.mark.parametrize("ours_was_there", [False, True])
def test_what_we_did_not_put_there_is_never_overwritten(stages, out, theirs, ours_was_there):
    config = stages.config(move_to=out)
    if ours_was_there:
        stages.download(stages.inbox / "a", "ha", TODAY)
        assert stages.once(config)
    (out / "a").write_text(theirs)
    stages.download(stages.inbox / "a", "half-and-rest", TODAY)
    assert not stages.once(config) and held(out) == {"a": theirs}


def test_the_receipt_of_an_earlier_file_proves_nothing(stages, out):
    config = stages.config(move_to=out)
    stages.download(stages.inbox / "a", "one", TODAY)
    assert stages.once(config)
    with Database(places.state_file("subscribe", "feed")) as database:
        database.execute("UPDATE receipts SET at = ?", at := time.time())  # so that it would pass for a later version
    stages.until(lambda: time.time() > at + 0.02)  # the clock of file times is coarse
    stages.move_in(stages.inbox / "a", "two")
    assert not stages.once(config) and held(out) == {"a": "one"}


@pytest.mark.parametrize("watched", ["in", "link"])
def test_the_subscriber_may_reach_the_directory_by_a_symlink(stages, watched):
    (stages.directory / "link").symlink_to("in")
    config = stages.config(watch=[stages.directory / watched], move_to=(out := stages.folder("out")))
    for content in ("wrong", "right"):
        stages.download(stages.directory / "link/a", content, TODAY)
        assert stages.once(config)
    assert held(out) == {"a": "right"}


def test_a_writer_that_paused_gets_its_whole_file_through(stages, out):
    end = stages.folder("end")
    configs = stages.config(move_to=out), stages.config(name="second", watch=[out], move_to=end)
    for content in ("", "half", "half-and-rest"):
        (stages.inbox / "a").write_text(content)
        assert all(map(stages.once, configs))
    assert held(end) == {"a": "half-and-rest"}


def test_a_file_dropped_again_waits_until_the_first_is_processed_which_is_then_kept(stages, out):
    first, second = stages.config(move_to=out), stages.config(stages.script("two", READ), name="second", watch=[out])
    stages.move_in(stages.inbox / "a", "one")
    assert stages.once(first)
    stages.move_in(stages.inbox / "a", "two")
    assert not stages.once(first) and held(out) == {"a": "one"}
    assert stages.once(second) and stages.once(first) and stages.once(second)
    assert (held(out), seen(stages)) == ({"a": "two", "a.~1~": "one"}, ["one", "two"])


def test_the_whole_waits_for_a_step_that_is_running_on_the_half(stages, out):
    step = stages.script("eat", f'{READ}; until test -e go; do sleep 0.02; done; rm "$1"')
    first = stages.config(move_to=out)
    stages.download(stages.inbox / "a", "half", TODAY)
    assert stages.once(first)
    stages.start(stages.config(step, name="second", watch=[out]))
    stages.until(stages.runs)
    stages.download(stages.inbox / "a", "whole", TODAY)
    assert not stages.once(first) and held(out) == {"a": "half"}
    (stages.directory / "go").touch()
    stages.until(lambda: stages.once(first))
    stages.until(lambda: seen(stages) == ["half", "whole"])


def test_the_whole_does_not_wait_for_the_retries_of_the_half(stages, out):
    first, end = stages.config(move_to=out), stages.folder("end")
    second = stages.config(
        stages.script("check", 'grep whole "$1"'), name="b", watch=[out], move_to=end, retry_delay="1h"
    )
    stages.download(stages.inbox / "a", "half", TODAY)
    assert stages.once(first)
    stages.start(second)
    stages.until(lambda: any(job.attempts for job in stages.jobs(second).find("pending")))
    stages.download(stages.inbox / "a", "whole", TODAY)
    assert stages.once(first)
    stages.until(lambda: held(end) == {"a": "whole"})


def test_versions_that_fail_replace_each_other_and_one_that_succeeds_clears_them(stages, out):
    end = stages.folder("end")
    config = stages.config(stages.script("check", 'grep whole "$1"'), move_to=end, failed_to=out, retries=0)
    for content in ("half", "more"):
        stages.download(stages.inbox / "a", content, TODAY)
        assert not stages.once(config)
        assert (held(out), stages.jobs(config).counts()["failed"]) == ({"a": content}, 1)
    stages.download(stages.inbox / "a", "whole", TODAY)
    assert stages.once(config) and stages.troubles(config) == []
    shutil.move(out / "a", stages.inbox)
    assert not stages.once(stages.config(stages.script("check"), move_to=end, failed_to=out))
    assert held(end) == {"a": "whole"}


def test_a_directory_is_replaced_only_by_one_that_has_all_of_it(stages, out):
    config = stages.config(stages.script("step"), directories=True, move_to=out)
    whole = {"1": "half-and-rest", "2": "two"}
    for files, moves in [({"1": "half"}, True), (whole, True), ({"3": "three"}, False)]:
        for name, content in files.items():
            (stages.folder("in/set") / name).write_text(content)
        assert stages.once(config) == moves
    assert (held(out / "set"), os.listdir(out), held(stages.inbox / "set")) == (whole, ["set"], {"3": "three"})
