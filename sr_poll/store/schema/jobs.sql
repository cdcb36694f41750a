CREATE TABLE job (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- gives the order, and is never used twice
    step TEXT NOT NULL,
    file BLOB,
    name BLOB,  -- the last part of `file`
    params TEXT NOT NULL,  -- JSON
    headline TEXT NOT NULL,
    resource TEXT,
    ordered INTEGER NOT NULL,  -- whether it waits for earlier jobs on its file
    label TEXT,  -- its group
    status TEXT NOT NULL CHECK (status IN ('pending', 'running', 'done', 'failed')),
    added REAL NOT NULL,
    finished REAL,
    attempts INTEGER NOT NULL,  -- that failed
    not_before REAL NOT NULL,  -- 0 once it is due, and so in job_due
    blocked INTEGER NOT NULL,  -- seen to wait for another job; cleared when that one ends
    owner TEXT,
    error TEXT,
    version TEXT,  -- of its file, in whose history it is told
    url BLOB,  -- by which that history knows the file
    line TEXT NOT NULL DEFAULT '',  -- the server that it is for. Each line's jobs are taken apart from the others'
    rank INTEGER NOT NULL DEFAULT 10,  -- the lowest goes first. No earlier job on its file has a higher one
    passable INTEGER NOT NULL DEFAULT 0  -- it waits for a retry, so later jobs on its file may go first
);
CREATE INDEX job_status ON job (status);
CREATE INDEX job_name ON job (name) WHERE name IS NOT NULL;
CREATE INDEX job_version ON job (version) WHERE finished IS NULL OR status = 'failed';
CREATE INDEX job_without_history ON job (name) WHERE version IS NULL;
CREATE INDEX job_ready ON job (not_before) WHERE status = 'pending' AND NOT blocked;
CREATE INDEX job_holding ON job (resource) WHERE resource IS NOT NULL AND finished IS NULL AND NOT passable;
CREATE INDEX job_due ON job (line, rank) WHERE status = 'pending' AND NOT blocked AND not_before = 0;
CREATE INDEX job_label ON job (label) WHERE label IS NOT NULL AND status = 'pending';
CREATE INDEX job_open_file ON job (file) WHERE ordered AND finished IS NULL;
CREATE INDEX job_open_resource ON job (resource, rank) WHERE resource IS NOT NULL AND finished IS NULL;
CREATE INDEX job_ailing ON job (id) WHERE attempts >= 3 AND finished IS NULL;
CREATE INDEX job_finished ON job (finished) WHERE status = 'done';

CREATE TABLE job_log (
    job INTEGER NOT NULL,
    line INTEGER NOT NULL,
    at REAL NOT NULL,
    event TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (job, line)
) WITHOUT ROWID;
CREATE TRIGGER job_log_bound AFTER INSERT ON job_log WHEN new.line > 40 BEGIN
    DELETE FROM job_log WHERE job = new.job AND line = new.line - 40;
END;

CREATE TABLE job_count (status TEXT PRIMARY KEY, jobs INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO job_count VALUES ('pending', 0), ('running', 0), ('done', 0), ('failed', 0);
CREATE TRIGGER job_added AFTER INSERT ON job BEGIN
    UPDATE job_count SET jobs = jobs + 1 WHERE status = new.status;
END;
CREATE TRIGGER job_changed AFTER UPDATE OF status ON job BEGIN
    UPDATE job_count SET jobs = jobs - 1 WHERE status = old.status;
    UPDATE job_count SET jobs = jobs + 1 WHERE status = new.status;
END;
CREATE TRIGGER job_deleted AFTER DELETE ON job BEGIN
    UPDATE job_count SET jobs = jobs - 1 WHERE status = old.status;
    DELETE FROM job_log WHERE job = old.id;
END;
