"""Unpacks the saved home as if it had been written in another directory, yesterday."""

import json
import os
import re
import sqlite3
import tarfile
import time
import zlib
from contextlib import closing

from tests.store.format_1.make import ARCHIVE, HOME

DAY = 86400


def restore(home):
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(home)
    moved = _mover(home, int((home / "made_at").read_text()))
    for path in [*home.glob(".config/sarra/*/*"), *home.rglob("*.json"), home / "counted"]:
        path.write_bytes(moved(path.read_bytes()))
    for path in home.glob("in/.*.tmp"):
        path.rename(moved(str(path)))
    for path in home.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database, database:
            database.create_function("moved", 1, moved)
            database.create_function("restamped", 2, _restamped)
            tables = columns_of(database)
            for table, columns in tables.items():
                database.execute(f"UPDATE {table} SET " + ", ".join(f"{name} = moved({name})" for name in columns))
            if "item" in tables:
                database.execute("UPDATE item SET record = restamped(path, record)")


def columns_of(database):
    tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {table: [row[1] for row in database.execute(f"PRAGMA table_info({table})")] for (table,) in tables}


def _mover(home, made_at):
    """A function that moves the paths, the dates and the times in one value."""
    shift = (int(time.time()) // DAY - 1 - made_at // DAY) * DAY
    dates = [time.strftime("%Y%m%d", time.gmtime(at)) for at in (made_at, made_at + shift)]
    partials = [f"srpart-{zlib.crc32(os.fsencode(root / 'in/large.bin')):08x}" for root in (HOME, home)]

    def moved(value):
        if isinstance(value, bytes):
            return os.fsencode(moved(os.fsdecode(value)))
        if isinstance(value, str):
            value = re.sub(r"\b\d{10}\b", lambda number: str(moved(int(number[0]))), value)
            return value.replace(*dates).replace(*partials).replace(str(HOME), str(home))
        return value + shift if value and made_at - DAY < value < made_at + 8 * DAY else value

    return moved


def _restamped(path, record):
    """An unpacked file has a new inode, which sr_work would take for a new version."""
    name, stamp, *rest = json.loads(record)
    facts = os.stat(path.decode(errors="surrogatepass"))
    stamp[2:5] = facts.st_ino, facts.st_dev, facts.st_ctime_ns
    return json.dumps([name, stamp, *rest])
