-- The local links that a sender cannot make at its customer's, with a row for each path that one leads through.
CREATE TABLE link_copies (
    link         BLOB NOT NULL,
    through      BLOB NOT NULL,
    stamp        TEXT NOT NULL,  -- of the file that was sent for it; empty if it led to none
    announcement TEXT NOT NULL,
    PRIMARY KEY (link, through)
) WITHOUT ROWID;
CREATE INDEX link_copies_through ON link_copies (through);
