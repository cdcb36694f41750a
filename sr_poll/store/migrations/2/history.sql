CREATE TABLE history_spool (
    id       INTEGER PRIMARY KEY,
    at       REAL NOT NULL,
    versions BLOB NOT NULL,
    names    BLOB NOT NULL,
    lines    BLOB NOT NULL
);
CREATE TABLE history_block (
    id       INTEGER PRIMARY KEY,
    at       REAL NOT NULL,
    start    INTEGER NOT NULL,
    length   INTEGER NOT NULL,
    members  INTEGER NOT NULL,
    versions BLOB NOT NULL,
    marks    BLOB NOT NULL,
    words    BLOB NOT NULL,
    times    BLOB NOT NULL,
    names    BLOB NOT NULL
);
CREATE TABLE delivered (key INTEGER PRIMARY KEY, at INTEGER NOT NULL);
CREATE TABLE rejections (directory BLOB PRIMARY KEY, since REAL NOT NULL, marks BLOB NOT NULL);
