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
CREATE TABLE delays (
    length INTEGER NOT NULL,
    start  INTEGER NOT NULL,
    delay  REAL NOT NULL,
    files  INTEGER NOT NULL,
    PRIMARY KEY (length, start, delay)
) WITHOUT ROWID;
-- Format 1 kept the mean delay of each ten minutes, which now stands for each of its files. It took a rounded size for none.
INSERT INTO totals (length, start, files, bytes, sizes_unknown, timed, delays_estimated, delay_total, delay_most)
SELECT column1, start / column1 * column1, sum(files), sum(bytes),
       sum(files) * EXISTS (SELECT 1 FROM files WHERE post_size IS NULL),
       sum(timed), sum(timed), sum(delay_total), max(delay_most)
FROM arrivals, (VALUES (600), (86400)) GROUP BY 1, 2;
INSERT INTO delays
SELECT 86400, start / 86400 * 86400, round(delay_total / timed, 1), sum(timed) FROM arrivals WHERE timed GROUP BY 2, 3;
DROP TABLE arrivals;
ALTER TABLE recent_files ADD size_rounded INTEGER NOT NULL DEFAULT 0;
ALTER TABLE recent_files ADD delay_estimated INTEGER NOT NULL DEFAULT 0;
ALTER TABLE recent_files ADD kind TEXT NOT NULL DEFAULT 'new';
