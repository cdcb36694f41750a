"""The local links for which a sender's customer has a copy of the file, or will have once there is one."""

from collections.abc import Iterable
from typing import NamedTuple

from sr_poll.model import to_bytes, to_text
from sr_poll.store.database import Database


class LinkCopy(NamedTuple):
    link: str
    stamp: str
    announcement: str


class LinkCopies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def any(self) -> bool:
        return bool(self._database.query("SELECT 1 FROM link_copies LIMIT 1"))

    def add(self, copy: LinkCopy, through: Iterable[str]) -> None:
        self.remove([copy.link])
        rows = [(to_bytes(copy.link), to_bytes(path), *copy[1:]) for path in through]
        self._database.execute_rows("INSERT INTO link_copies VALUES {rows}", rows)

    def remove(self, links: Iterable[str]) -> None:
        sql = "DELETE FROM link_copies WHERE link IN (VALUES {rows})"
        self._database.execute_rows(sql, [(to_bytes(link),) for link in links])

    def leading_through(self, paths: Iterable[str]) -> set[LinkCopy]:
        sql = "SELECT link, stamp, announcement FROM link_copies WHERE through IN (VALUES {rows})"
        rows = self._database.execute_rows(sql, [(to_bytes(path),) for path in paths])
        return {LinkCopy(to_text(link), stamp, announcement) for link, stamp, announcement in rows}
