ALTER TABLE receipts ADD mtime REAL;
ALTER TABLE receipts ADD identity BLOB;
ALTER TABLE receipts ADD displaced BLOB;
ALTER TABLE receipts ADD version TEXT;
