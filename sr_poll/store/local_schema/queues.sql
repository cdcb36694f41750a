CREATE TABLE exchange (name TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE queue (
    name TEXT PRIMARY KEY,
    expire REAL,  -- it is deleted after this many seconds with no consumer
    message_ttl REAL,
    last_used REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE binding (
    exchange TEXT NOT NULL REFERENCES exchange ON DELETE CASCADE,
    topic TEXT NOT NULL,
    queue TEXT NOT NULL REFERENCES queue ON DELETE CASCADE,
    PRIMARY KEY (exchange, topic, queue)
) WITHOUT ROWID;

CREATE TABLE consumer (
    name TEXT PRIMARY KEY,
    queue TEXT NOT NULL REFERENCES queue ON DELETE CASCADE
) WITHOUT ROWID;

CREATE TABLE message (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so that a late ack cannot remove another message
    queue TEXT NOT NULL REFERENCES queue ON DELETE CASCADE,
    holder TEXT,  -- the consumer that has it; NULL while it waits
    redelivered INTEGER NOT NULL DEFAULT 0,
    expires REAL,
    fields TEXT NOT NULL  -- JSON
);
CREATE INDEX message_by_queue ON message (queue, holder);
CREATE INDEX message_by_expiry ON message (expires) WHERE expires IS NOT NULL;
