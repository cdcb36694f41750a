"""What a stage says of a file, whatever the order in which its jobs end."""

import pytest

from sr_poll.config.programs import PROGRAMS
from sr_poll.operations.answers import answers
from sr_poll.store.evidence import Evidence
from sr_poll.store.history import Event
from sr_poll.store.items import MOVE


def state(*steps):
    events = [Event(at, event, "v", "/in/a", step=step, job=job) for at, (step, job, event) in enumerate(steps)]
    (answer,) = answers(Evidence(events), "/in/a", PROGRAMS["work"], ())
    return answer.state


@pytest.mark.parametrize("step", ["read", MOVE])
@pytest.mark.parametrize("place", range(3))
def test_a_job_that_was_left_behind_by_a_displaced_file_does_not_undo_its_successor(step, place):
    events = [(step, 2, "will retry"), (step, 2, "dropped")]
    events.insert(place, (step, 3, "done"))
    assert state(("check", 1, "done"), *events) == "done"


def test_a_later_job_that_never_succeeded_is_not_hidden():
    assert state(("read", 1, "done"), ("read", 2, "will retry"), ("read", 2, "dropped")) == "not processed"
    assert state(("check", 2, "done"), ("read", 1, "will retry"), ("read", 1, "dropped")) == "not processed"
