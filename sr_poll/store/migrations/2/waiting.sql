-- Messages that were taken ahead from the broker, and acknowledged. Each stands in the line of its server.
CREATE TABLE waiting (
    id       INTEGER PRIMARY KEY,  -- gives the order in which they came
    line     TEXT NOT NULL,
    rank     INTEGER NOT NULL,     -- the lowest goes first
    path     BLOB NOT NULL,        -- its target
    other    BLOB,                 -- the second path of an operation that touches all beneath both
    received REAL NOT NULL,
    again    INTEGER NOT NULL,     -- some of its work may have been done
    version  TEXT NOT NULL,
    url      BLOB NOT NULL,
    owner    TEXT,                 -- the process that has it in hand
    behind   INTEGER,              -- the earlier message about its path that it was seen to wait for
    message  BLOB NOT NULL
);
CREATE INDEX waiting_ready ON waiting (line, rank) WHERE owner IS NULL AND behind IS NULL;
CREATE INDEX waiting_path ON waiting (path);
CREATE INDEX waiting_other ON waiting (other) WHERE other IS NOT NULL;
CREATE INDEX waiting_owner ON waiting (owner) WHERE owner IS NOT NULL;
CREATE INDEX waiting_behind ON waiting (behind) WHERE behind IS NOT NULL;
