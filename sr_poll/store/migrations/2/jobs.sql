CREATE INDEX job_ailing ON job (id) WHERE attempts >= 3 AND finished IS NULL;
ALTER TABLE job ADD version TEXT;
ALTER TABLE job ADD url BLOB;
CREATE INDEX job_version ON job (version) WHERE finished IS NULL OR status = 'failed';
CREATE INDEX job_without_history ON job (name) WHERE version IS NULL;
