-- Files on their way between machines. No key ties one to a card: unlanded work outlives it.
CREATE TABLE parcels (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    kind       TEXT NOT NULL,
    owner      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    chunks     INTEGER,
    label      TEXT NOT NULL
);
CREATE INDEX parcels_by_owner ON parcels (kind, owner, id);

CREATE TABLE parcel_chunks (
    parcel_id INTEGER NOT NULL REFERENCES parcels (id) ON DELETE CASCADE,
    position  INTEGER NOT NULL,
    content   BLOB NOT NULL,
    PRIMARY KEY (parcel_id, position)
);

CREATE TABLE log_pieces (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id    TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    name       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    content    BLOB NOT NULL
);
CREATE INDEX log_pieces_by_log ON log_pieces (card_id, name, id);
