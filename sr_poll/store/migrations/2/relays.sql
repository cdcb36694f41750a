-- What a plugin posted, or a relay passed on, is now known by its query too.
CREATE TEMP TABLE rekeyed AS
SELECT directory, name, CAST(path || mark_of_query(details) AS BLOB) AS new_path
FROM files JOIN directories ON directory = id
WHERE instr(details, '"fetch_query"') AND instr(path, CAST(':' AS BLOB)) AND substr(path, 1, 1) != CAST('/' AS BLOB);
INSERT OR IGNORE INTO directories (path) SELECT new_path FROM rekeyed;
UPDATE files SET directory = id FROM rekeyed JOIN directories ON path = new_path
WHERE files.directory = rekeyed.directory AND files.name = rekeyed.name;
DROP TABLE rekeyed;
