"""`--quick` and `--all`."""

import pytest

from tests.rig.processes import CHECKOUT, program
from tests.rig.selection import QUICK


def test_every_part_of_the_quick_run_exists():
    assert [path for path in QUICK if not (CHECKOUT / path).exists()] == []


def test_a_quick_test_may_start_only_what_pip_installed():
    assert program("sr_poll")
    with pytest.raises(pytest.fail.Exception, match=r"uses sh, so it needs @pytest\.mark\.servers"):
        program("sh")


@pytest.mark.servers
def test_a_test_of_the_default_run_may_start_nothing_from_conda():
    assert program("sh")
    with pytest.raises(pytest.fail.Exception, match=r"needs @pytest\.mark\.conda"):
        program("sh", conda=True)
