-- What tells which directories are likely to have news: the fields of `Activity`.
CREATE TABLE activity (
    path       BLOB PRIMARY KEY,
    shown      REAL,
    stirred_at REAL NOT NULL,
    news_at    REAL NOT NULL,
    earlier_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE habits (
    path     BLOB PRIMARY KEY,  -- with each date in it as its distance from the day of the news
    quarters TEXT NOT NULL      -- JSON: quarter hours since the epoch that had news, the latest for each time of day
) WITHOUT ROWID;
