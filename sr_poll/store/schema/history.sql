-- Events that are not in the `transfers` log yet. Each row is committed with what it tells of.
CREATE TABLE history_spool (
    id       INTEGER PRIMARY KEY,
    at       REAL NOT NULL,
    versions BLOB NOT NULL,  -- eight bytes for each event
    names    BLOB NOT NULL,  -- three for each event, each ended by a NUL
    lines    BLOB NOT NULL   -- one for each event
);

-- The index of that log. A row stands for hundreds of events, as a row for each would slow announcing by a third.
CREATE TABLE history_block (
    id       INTEGER PRIMARY KEY,
    at       REAL NOT NULL,     -- of its last event, whose day names the file
    start    INTEGER NOT NULL,  -- where it is in that file
    length   INTEGER NOT NULL,
    members  INTEGER NOT NULL,  -- of gzip
    versions BLOB NOT NULL,
    marks    BLOB NOT NULL,     -- a CRC of each URL
    words    BLOB NOT NULL,     -- each directory and each base name, once: what a search reads first
    times    BLOB NOT NULL,     -- compressed, as are the names
    names    BLOB NOT NULL
);

-- A hash of each announcement that a consumer has carried out, so that a repeat of it is skipped.
CREATE TABLE delivered (key INTEGER PRIMARY KEY, at INTEGER NOT NULL);

-- A CRC of each name that a poller does not take, with the reason, so that the next pass does not tell it again.
CREATE TABLE rejections (directory BLOB PRIMARY KEY, since REAL NOT NULL, marks BLOB NOT NULL);
