CREATE TABLE activity (
    path       BLOB PRIMARY KEY,
    shown      REAL,
    stirred_at REAL NOT NULL,
    news_at    REAL NOT NULL,
    earlier_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE habits (
    path     BLOB PRIMARY KEY,
    quarters TEXT NOT NULL
) WITHOUT ROWID;
