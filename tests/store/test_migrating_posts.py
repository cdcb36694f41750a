from pathlib import Path

from sr_poll.model import Announcement
from sr_poll.runtime.relay import directory_of
from sr_poll.store import formats
from sr_poll.store.database import Database
from sr_poll.store.record import Record
from sr_poll.wire import dump_announcement


def test_a_post_with_a_query_is_still_known_after_the_migration(tmp_path):
    """A file that a listing linked to stays under its path."""
    post = Announcement("http://api.example/", "/v1/get", fetch_query="id=7")
    rows = {1: (b"http://api.example/v1", post), 2: (b"/listed", post._replace(path="/listed/get"))}
    with Database(tmp_path / "state.db", format=formats.Format(Path(__file__).with_name("schema_1"), 1)) as older:
        for id, (directory, announcement) in rows.items():
            older.execute("INSERT INTO directories (id, path) VALUES (?, ?)", id, directory)
            older.execute(
                "INSERT INTO files (directory, name, size_exact, precision, arrived_at, changed, shift, details)"
                " VALUES (?, ?, 1, 1, 0, 0, 0, ?)",
                *(id, b"get", dump_announcement(announcement)),
            )
    with Database(tmp_path / "state.db") as database:
        places = (directory_of(post), "http://api.example/v1", "/listed")
        assert [list(Record(database).look_up(place, ["get"])) for place in places] == [["get"], [], ["get"]]
