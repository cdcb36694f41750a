-- What sr_work has done to each file. It outlives the jobs for as long as the file is there.
CREATE TABLE item (
    path BLOB PRIMARY KEY,
    base_name BLOB NOT NULL,
    mark TEXT NOT NULL,  -- size and time, by which a moved file is found again
    record TEXT NOT NULL,  -- JSON
    checked REAL NOT NULL,  -- when it was last looked for
    missed INTEGER NOT NULL DEFAULT 0,  -- whether it was absent then
    inode INTEGER,  -- by which a displaced file is found again
    version TEXT
) WITHOUT ROWID;
CREATE INDEX item_name ON item (base_name, mark);
CREATE INDEX item_without_history ON item (base_name) WHERE version IS NULL;
CREATE INDEX item_checked ON item (checked);
CREATE INDEX item_inode ON item (inode);

-- The files that sr_work has moved, and where each first came from. It is the proof that one may be replaced.
CREATE TABLE delivery (
    path BLOB NOT NULL,
    version TEXT NOT NULL,
    origin TEXT NOT NULL,  -- JSON
    checked REAL NOT NULL,
    missed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (path, version)
) WITHOUT ROWID;
CREATE INDEX delivery_checked ON delivery (checked);
