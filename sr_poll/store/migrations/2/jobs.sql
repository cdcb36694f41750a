CREATE INDEX job_ailing ON job (id) WHERE attempts >= 3 AND finished IS NULL;
