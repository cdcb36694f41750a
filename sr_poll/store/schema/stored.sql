-- What a subscriber with `expect` has stored and acknowledged. A file that is sent again as it was has one row.
CREATE TABLE stored (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,  -- never used twice, so the highest tells of news
    content    INTEGER NOT NULL UNIQUE,  -- a hash of its source, size, time and checksum
    path       BLOB NOT NULL,            -- the announced directory
    name       BLOB NOT NULL,
    arrived_at REAL NOT NULL,            -- at its source, which decides the run that it belongs to
    at         REAL NOT NULL,            -- here, which decides whether that is late
    target     BLOB NOT NULL,
    source     BLOB NOT NULL
);
CREATE INDEX stored_name ON stored (name);
