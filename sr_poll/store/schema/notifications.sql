-- Alerts and mail that have yet to be delivered.
CREATE TABLE letter (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    recipient TEXT NOT NULL,  -- empty for an alert, which goes where the config says by then
    subject TEXT NOT NULL,
    body TEXT NOT NULL,  -- an alert is JSON
    channel TEXT NOT NULL DEFAULT 'email',  -- the setting that asked for it: also alert_email, alert_url or on_alert
    added REAL NOT NULL DEFAULT 0
);
CREATE INDEX letter_recipient ON letter (recipient);
