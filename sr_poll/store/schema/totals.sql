-- The fields of `Period`, for each ten minutes, for each UTC day, and for all time, whose `length` and `start` are 0.
CREATE TABLE totals (
    length           INTEGER NOT NULL,
    start            INTEGER NOT NULL,
    files            INTEGER NOT NULL DEFAULT 0,
    bytes            REAL NOT NULL DEFAULT 0,
    sizes_rounded    INTEGER NOT NULL DEFAULT 0,
    sizes_unknown    INTEGER NOT NULL DEFAULT 0,
    timed            INTEGER NOT NULL DEFAULT 0,
    delays_estimated INTEGER NOT NULL DEFAULT 0,
    delay_total      REAL NOT NULL DEFAULT 0,
    repeats          INTEGER NOT NULL DEFAULT 0,
    missed           INTEGER NOT NULL DEFAULT 0,
    delay_most       REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (length, start)
) WITHOUT ROWID;

-- How many files had each delay, to two digits, on each day and in all time.
CREATE TABLE delays (
    length INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    delay  REAL NOT NULL,
    files  INTEGER NOT NULL,
    PRIMARY KEY (length, start, delay)
) WITHOUT ROWID;
