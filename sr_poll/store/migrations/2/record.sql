ALTER TABLE directories ADD COLUMN is_own INTEGER NOT NULL DEFAULT 0;
ALTER TABLE files RENAME TO files_1;
CREATE TABLE files (
    directory  INTEGER NOT NULL,
    name       BLOB NOT NULL,
    overtaken  INTEGER NOT NULL DEFAULT 0,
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
    turn       INTEGER,
    hold       TEXT,
    prepared   TEXT,
    left_at    REAL,
    note       TEXT,
    replay     TEXT,
    gone_at    REAL,
    absence    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (directory, name, overtaken)
) WITHOUT ROWID;
INSERT INTO files (
    directory, name, size, size_exact, mtime, precision, tag, arrived_at, post_size, rename, details, changed, shift,
    stamp, watch_from, recheck_at, turn, hold, prepared, left_at, note, gone_at
) SELECT * FROM files_1;
DROP TABLE files_1;
CREATE INDEX files_ready ON files (turn, hold) WHERE turn IS NOT NULL AND hold IS NULL;
CREATE INDEX files_held ON files (hold, turn) WHERE hold IS NOT NULL;
CREATE INDEX files_gone ON files (gone_at) WHERE gone_at IS NOT NULL;
CREATE INDEX files_absent ON files (absence, gone_at) WHERE absence;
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
