ALTER TABLE item ADD COLUMN inode INTEGER;
UPDATE item SET inode = json_extract(record, '$[1][2]');
CREATE INDEX item_inode ON item (inode);
ALTER TABLE item ADD COLUMN version TEXT;
CREATE INDEX item_without_history ON item (base_name) WHERE version IS NULL;
CREATE TABLE delivery (
    path BLOB NOT NULL,
    version TEXT NOT NULL,
    origin TEXT NOT NULL,
    checked REAL NOT NULL,
    missed INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (path, version)
) WITHOUT ROWID;
CREATE INDEX delivery_checked ON delivery (checked);
