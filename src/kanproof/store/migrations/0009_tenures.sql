-- Duties that one machine does at a time, such as landing on a base. Rows, and not a session's
-- locks, because a restart of the server ends those while their holder works on.
CREATE TABLE tenures (
    duty       TEXT PRIMARY KEY,
    machine    TEXT NOT NULL,
    expires_at REAL NOT NULL
) WITHOUT ROWID;
