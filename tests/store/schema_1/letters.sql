-- Mail that the mail server has not yet taken.
CREATE TABLE letter (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    recipient TEXT NOT NULL,
    subject TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX letter_recipient ON letter (recipient);
