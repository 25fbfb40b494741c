CREATE TABLE jobs (
    seq             INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    name            TEXT NOT NULL,
    state           TEXT NOT NULL CHECK (state IN ('scheduled', 'paused', 'completed', 'removed')),
    idempotency_key TEXT,
    created_at      INTEGER NOT NULL,
    created_by_run  INTEGER REFERENCES runs (id) ON DELETE SET NULL,
    created_by_card TEXT,
    next_run_at     INTEGER,
    last_run_at     INTEGER,
    last_card_id    TEXT,
    repeat          INTEGER,
    fired           INTEGER NOT NULL,
    skipped         INTEGER NOT NULL,
    paused_at       INTEGER,
    paused_reason   TEXT,
    schedule        TEXT NOT NULL,
    template        TEXT NOT NULL,
    CHECK ((state = 'scheduled') = (next_run_at IS NOT NULL))
);
CREATE UNIQUE INDEX jobs_by_idempotency_key ON jobs (idempotency_key)
    WHERE idempotency_key IS NOT NULL AND state <> 'removed';
CREATE INDEX jobs_to_fire ON jobs (next_run_at) WHERE next_run_at IS NOT NULL;
CREATE INDEX jobs_by_maker ON jobs (created_by_run) WHERE created_by_run IS NOT NULL;

-- A row for each due time that made a card. It outlives the card, so the time stays used.
CREATE TABLE firings (
    job_id  TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
    due_at  INTEGER NOT NULL,
    card_id TEXT NOT NULL,
    PRIMARY KEY (job_id, due_at)
) WITHOUT ROWID;
