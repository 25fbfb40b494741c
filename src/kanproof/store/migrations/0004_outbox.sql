-- Past `created_at`. A span needs more than whole seconds.
ALTER TABLE events ADD COLUMN microseconds INTEGER NOT NULL DEFAULT 0;

-- Whatever is sent the event log, and how far it has got.
CREATE TABLE sinks (
    id            TEXT PRIMARY KEY,
    origin        TEXT NOT NULL CHECK (origin IN ('subscription', 'config', 'telemetry')),
    created_at    INTEGER NOT NULL,
    last_event_id INTEGER NOT NULL,
    card_id       TEXT REFERENCES cards (id) ON DELETE CASCADE,
    config_path   TEXT,
    url           TEXT,
    topics        TEXT NOT NULL,
    labels        TEXT NOT NULL,
    failures      INTEGER NOT NULL,
    failed_at     REAL,
    error         TEXT,
    CHECK ((origin = 'subscription') = (url IS NOT NULL))
);
CREATE INDEX sinks_by_card ON sinks (card_id);

-- Beside the event that ended their turn and not in it, since agents are shown events.
CREATE TABLE tool_calls (
    event_id INTEGER PRIMARY KEY REFERENCES events (id) ON DELETE CASCADE,
    calls    TEXT NOT NULL
);
