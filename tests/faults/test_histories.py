import pytest

from tests.faults.histories import History


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [1, 2])
def test_each_file_arrives_or_is_explained_and_nothing_else_is_stored(seed, amqp, tmp_path):
    with History(tmp_path, amqp, seed) as history:
        history.play(rounds=3)
