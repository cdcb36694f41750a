-- Alerts wait beside the mail.
ALTER TABLE letter ADD COLUMN channel TEXT NOT NULL DEFAULT 'email';
ALTER TABLE letter ADD COLUMN added REAL NOT NULL DEFAULT 0;
