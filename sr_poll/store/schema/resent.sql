-- Jobs that were set aside and then sent round again. They are a trouble until they succeed or are dropped.
CREATE TABLE job_resent (job INTEGER PRIMARY KEY);
CREATE TRIGGER job_sent_again AFTER UPDATE OF status ON job WHEN old.status = 'failed' AND new.status = 'pending' BEGIN
    INSERT OR IGNORE INTO job_resent VALUES (new.id);
END;
