-- Single values, as JSON: the last good pass, a pause, the role.
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- What is wrong now. A row goes when its topic is fine again.
CREATE TABLE troubles (
    topic TEXT PRIMARY KEY,
    kind  TEXT NOT NULL CHECK (kind IN ('failing', 'late')),
    text  TEXT NOT NULL,
    since REAL NOT NULL
) WITHOUT ROWID;

-- The last few errors and files, for people to look at.
CREATE TABLE recent_errors (id INTEGER PRIMARY KEY, at REAL NOT NULL, text TEXT NOT NULL);
CREATE TABLE recent_files (
    id              INTEGER PRIMARY KEY,
    at              REAL NOT NULL,
    -- The fields of `Arrival`.
    name            TEXT NOT NULL,
    size            INTEGER,
    delay           REAL,
    size_rounded    INTEGER NOT NULL DEFAULT 0,
    delay_estimated INTEGER NOT NULL DEFAULT 0,
    kind            TEXT NOT NULL DEFAULT 'new'
);
