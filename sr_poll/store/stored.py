"""What a subscriber has stored, for `expect`. A receipt would not do, as it is written before the plugins run."""

from collections.abc import Iterable

from sr_poll.identity import key_of
from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database
from sr_poll.store.receipts import Receipt, Receipts


class Stored:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, files: Iterable[tuple[Receipt, float]]) -> None:
        """Each with the time at which it arrived at its source."""
        rows = []
        for file, arrived_at in files:
            content = key_of(file.source, file.size, int(file.mtime) if file.mtime else file.version, file.checksum)
            directory, _, name = to_bytes(file.path).rpartition(b"/")
            rows.append((content, directory, name, arrived_at, file.at, to_bytes(file.target), to_bytes(file.source)))
        columns = "content, path, name, arrived_at, at, target, source"
        self._database.execute_rows(f"INSERT OR IGNORE INTO stored ({columns}) VALUES {{rows}}", rows)

    def add_from_receipts(self, since: float) -> None:
        targets = self._database.query("SELECT target FROM receipts WHERE at >= ?", since)
        found = (Receipts(self._database).at(to_text(target)) for (target,) in targets)
        self.add((each, min(each.at, each.published or each.at)) for each in found if each and each.holds_a_file)

    def remove(self, name: str, source: str) -> None:
        self._database.execute("DELETE FROM stored WHERE name = ? AND source = ?", to_bytes(name), to_bytes(source))

    def latest(self) -> int:
        """Rises with each new file."""
        return int(self._database.query("SELECT coalesce(max(id), 0) FROM stored")[0][0])

    def forget(self, before: float) -> None:
        self._database.execute("DELETE FROM stored WHERE at < ?", before)
