-- Every table now keeps a name's own bytes. A surrogate starts with ED. This must run after secrets.sql.
UPDATE job SET file = real_bytes(file), name = real_bytes(name) WHERE instr(file, x'ED');
UPDATE OR REPLACE item SET path = real_bytes(path), base_name = real_bytes(base_name) WHERE instr(path, x'ED');
