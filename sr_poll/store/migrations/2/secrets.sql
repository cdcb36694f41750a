-- No password is kept in a job, and no query of a base URL in what is shown.
PRAGMA secure_delete = ON;
UPDATE job SET params = params_without_logins(params) WHERE step = 'download';
UPDATE job SET file = url_in_params(params), headline = CAST(url_in_params(params) AS TEXT)
WHERE step = 'download' AND instr(headline, '?') AND CAST(headline AS BLOB) = file AND url_in_params(params) NOT NULL;
UPDATE receipts SET url = CAST(rtrim(substr(url, 1, instr(url, CAST('?' AS BLOB)) - 1), '/') || path AS BLOB)
WHERE substr(url, 1, 4) = CAST('http' AS BLOB) AND instr(url, CAST('?' AS BLOB)) BETWEEN 1 AND length(url) - length(path);
