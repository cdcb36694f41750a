-- What a subscriber did last about each local path.
CREATE TABLE receipts (
    target    BLOB PRIMARY KEY,  -- the local path; for a file that was not stored, its URL
    name      BLOB NOT NULL,     -- the announced name
    url       BLOB NOT NULL,
    path      BLOB NOT NULL,     -- the announced path
    outcome   TEXT NOT NULL,
    at        REAL NOT NULL,
    published REAL,
    size      INTEGER,
    checksum  TEXT,
    review_at REAL NOT NULL,     -- when to see whether it can be forgotten
    mtime     REAL,              -- at the source
    identity  BLOB,              -- of the remote file, where its URL does not tell
    displaced BLOB,              -- where the file that had this name before is kept
    version   TEXT,
    priority  INTEGER            -- which its steps have too
) WITHOUT ROWID;
CREATE INDEX receipts_name ON receipts (name);
CREATE INDEX receipts_without_history ON receipts (name) WHERE version IS NULL;
CREATE INDEX receipts_review ON receipts (review_at);

-- The last version of each thing, for dropping duplicates.
CREATE TABLE versions (thing BLOB PRIMARY KEY, version TEXT NOT NULL, until REAL NOT NULL) WITHOUT ROWID;

-- Temporary files that hold the start of a download: `length` bytes of the remote file `stamp` are on disk.
CREATE TABLE partials (path BLOB PRIMARY KEY, stamp TEXT NOT NULL, length INTEGER NOT NULL) WITHOUT ROWID;
