"""State files that are closed while they are not in use."""

import pytest

from sr_poll.errors import StateError
from sr_poll.store.database import Database, OpenFiles
from sr_poll.store.facts import Facts


@pytest.fixture
def pair(tmp_path):
    """Only one at a time is open."""
    files = OpenFiles(1)
    with Database(tmp_path / "a.db", among=files) as first, Database(tmp_path / "b.db", among=files) as second:
        yield first, second


def test_a_closed_one_answers_with_its_last_write_and_stays_closed(pair):
    first, second = pair
    assert Facts(first).get("n") is None
    Facts(first).set("n", 1)
    second.query("SELECT 1")
    assert Facts(first).get("n") == 1
    assert first.is_untouched() and not first.path.with_name("a.db-wal").exists()
    assert first.query("PRAGMA synchronous") == [(2,)]
    assert second.is_untouched()


@pytest.mark.parametrize("writer_stays", [True, False])
def test_what_another_process_writes_meanwhile_is_seen(pair, writer_stays):
    first, second = pair
    Facts(first).get("n")
    second.query("SELECT 1")
    with Database(first.path) as other:
        Facts(other).set("n", "x" * 20_000)  # it grows, so this holds where file times are coarse
        if not writer_stays:
            other.close()
        assert Facts(first).get("n") == "x" * 20_000


def test_none_is_closed_in_a_transaction_or_under_a_reader(pair):
    first, second = pair
    with first.transaction():
        for number in range(100):
            Facts(first).set(f"n{number}", number)
            second.query("SELECT 1")
    rows = first.rows("SELECT name FROM facts WHERE name GLOB 'n[0-9]*'")
    next(rows)
    assert not first.suspend()
    assert len(list(rows)) == 99
    assert first.suspend()


def test_one_that_is_removed_meanwhile_is_an_error_and_not_a_fresh_start(pair):
    first, _ = pair
    first.path.unlink()
    with pytest.raises(StateError, match=r"a\.db"):
        Facts(first).get("n")
    assert not first.path.exists()
