-- Names and paths are BLOBs, since they need not be UTF-8.
CREATE TABLE directories (
    id      INTEGER PRIMARY KEY,
    path    BLOB NOT NULL UNIQUE,  -- with no final slash
    gone_at REAL,                  -- since when no pass has come here
    is_own  INTEGER NOT NULL DEFAULT 0  -- on the web: it has answered for itself, with no redirect to another directory
);

-- The stored listing and the outbox are one table, so a change and its announcement cannot be committed apart.
CREATE TABLE files (
    directory  INTEGER NOT NULL,
    name       BLOB NOT NULL,
    overtaken  INTEGER NOT NULL DEFAULT 0,  -- 0 for the latest version; else its turn, kept as it had not left yet or was removed
    -- The fields of `Known`.
    size       INTEGER,
    size_exact INTEGER NOT NULL,
    mtime      REAL,
    precision  INTEGER NOT NULL,
    tag        TEXT,
    arrived_at REAL NOT NULL,
    post_size  INTEGER,
    rename     BLOB,
    details    TEXT,
    changed    INTEGER NOT NULL,
    shift      INTEGER NOT NULL,
    stamp      TEXT,
    watch_from REAL,
    recheck_at REAL,
    post_mtime REAL,
    post_precision INTEGER NOT NULL DEFAULT 0,
    post_tag   TEXT,
    zone_known INTEGER NOT NULL DEFAULT 0,
    restless   INTEGER NOT NULL DEFAULT 0,
    whole      INTEGER NOT NULL DEFAULT 0,
    marker     TEXT,
    other_mtime REAL,
    other_times TEXT,
    priority   INTEGER,
    is_backlog INTEGER NOT NULL DEFAULT 0,
    removal    TEXT,
    -- The outbox.
    turn       INTEGER,  -- its place in the outbox, by rank and then by number; NULL once it has left
    hold       TEXT,     -- set while it waits: the route that nobody is bound to, or '' after an error
    prepared   TEXT,     -- while held: the announcement as the on_post plugins left it
    left_at    REAL,     -- when it last left the outbox
    note       TEXT,     -- why it was not announced
    replay     TEXT,     -- while it waits to be sent again: as in `Announcement`
    gone_at    REAL,     -- since when it has not been listed
    absence    INTEGER NOT NULL DEFAULT 0,  -- an `Absence`
    PRIMARY KEY (directory, name, overtaken)
) WITHOUT ROWID;

-- `hold` is in it so that the backlog is counted from the index alone.
CREATE INDEX files_ready ON files (turn, hold) WHERE turn IS NOT NULL AND hold IS NULL;
CREATE INDEX files_held ON files (hold, turn) WHERE hold IS NOT NULL;
CREATE INDEX files_gone ON files (gone_at) WHERE gone_at IS NOT NULL;
CREATE INDEX files_absent ON files (absence, gone_at) WHERE absence;

-- Files that are listed, and too old, too young, settling or waiting for a marker: the fields of `Sighting`.
CREATE TABLE sightings (
    directory   BLOB NOT NULL,
    name        BLOB NOT NULL,
    size        INTEGER,
    size_exact  INTEGER NOT NULL,
    mtime       REAL,
    precision   INTEGER NOT NULL,
    tag         TEXT,
    other_mtime REAL,
    since       REAL NOT NULL,
    seen_at     REAL NOT NULL,
    stamp       TEXT,
    written     REAL,
    arrived     INTEGER NOT NULL,
    unmarked    INTEGER NOT NULL,
    stray       INTEGER NOT NULL,
    verdict     TEXT,
    reason      TEXT NOT NULL,
    PRIMARY KEY (directory, name)
) WITHOUT ROWID;
CREATE INDEX sightings_withheld ON sightings (name) WHERE verdict IS NOT NULL;
