ALTER TABLE receipts ADD mtime REAL;
ALTER TABLE receipts ADD identity BLOB;
ALTER TABLE receipts ADD displaced BLOB;
ALTER TABLE receipts ADD version TEXT;
ALTER TABLE receipts ADD priority INTEGER;
CREATE INDEX receipts_without_history ON receipts (name) WHERE version IS NULL;
