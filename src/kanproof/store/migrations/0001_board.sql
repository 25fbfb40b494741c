CREATE TABLE cards (
    seq                  INTEGER PRIMARY KEY AUTOINCREMENT,
    id                   TEXT NOT NULL UNIQUE,
    title                TEXT NOT NULL,
    status               TEXT NOT NULL CHECK (status IN (
                             'triage', 'todo', 'scheduled', 'ready', 'running', 'blocked',
                             'qc_review', 'landing', 'done', 'cancelled', 'archived')),
    created_at           INTEGER NOT NULL,
    updated_at           INTEGER NOT NULL,
    key                  TEXT,
    assignee             TEXT,
    priority             INTEGER NOT NULL,
    tenant               TEXT,
    project_id           TEXT,
    idempotency_key      TEXT,
    created_by           TEXT,
    created_by_run       INTEGER REFERENCES runs (id) ON DELETE SET NULL,
    started_at           INTEGER,
    completed_at         INTEGER,
    scheduled_at         INTEGER,

    workspace_kind       TEXT NOT NULL CHECK (workspace_kind IN ('scratch', 'dir', 'worktree')),
    workspace_path       TEXT,
    repo                 TEXT,
    base                 TEXT,
    branch_name          TEXT,
    config_path          TEXT,

    model_override       TEXT,
    skills               TEXT NOT NULL,
    goal_mode            INTEGER NOT NULL,
    goal_max_turns       INTEGER,
    max_runtime_seconds  INTEGER,
    max_retries          INTEGER,
    budget_usd           REAL,

    check_command        TEXT,
    hidden_check         TEXT,
    may_edit             TEXT NOT NULL,
    require_approval     INTEGER NOT NULL,
    require_qc           INTEGER NOT NULL,
    qc_threshold         REAL NOT NULL CHECK (qc_threshold BETWEEN 0 AND 1),
    reviewer             TEXT,

    reason               TEXT,
    block_kind           TEXT,
    needs_person         INTEGER NOT NULL,
    current_run_id       INTEGER,
    runs_spent           INTEGER NOT NULL,
    consecutive_failures INTEGER NOT NULL,
    send_backs           INTEGER NOT NULL,
    rework_count         INTEGER NOT NULL,
    qc_score             REAL,
    cost_usd             REAL,

    hand_in_id           INTEGER,
    moving_base_to       TEXT,
    landed_commit        TEXT,
    verified             INTEGER NOT NULL,

    -- Long text goes last, so that a query need not read past it to reach the rest.
    last_qc_feedback     TEXT,
    result               TEXT,
    body                 TEXT,

    CHECK (status <> 'running' OR current_run_id IS NOT NULL),
    CHECK (verified = 0 OR landed_commit IS NOT NULL)
);
CREATE UNIQUE INDEX cards_by_key ON cards (key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX cards_by_idempotency_key ON cards (idempotency_key)
    WHERE idempotency_key IS NOT NULL AND status <> 'archived';
CREATE INDEX cards_in_line ON cards (status, assignee, workspace_kind, priority DESC, seq);
CREATE INDEX cards_to_wake ON cards (scheduled_at) WHERE scheduled_at IS NOT NULL;
CREATE INDEX cards_by_maker ON cards (created_by_run) WHERE created_by_run IS NOT NULL;

CREATE TABLE links (
    parent_id TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    child_id  TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    PRIMARY KEY (parent_id, child_id),
    CHECK (parent_id <> child_id)
) WITHOUT ROWID;
CREATE INDEX links_by_child ON links (child_id, parent_id);

CREATE TABLE runs (
    id                  INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id             TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    lane                TEXT,
    purpose             TEXT NOT NULL,
    supervised          INTEGER NOT NULL,
    host                TEXT NOT NULL,
    directory           TEXT,
    trace_parent        TEXT NOT NULL,
    failure_limit       INTEGER NOT NULL,
    max_runtime_seconds INTEGER,
    lease_seconds       INTEGER NOT NULL,
    lease_expires_at    INTEGER NOT NULL,
    started_at          INTEGER NOT NULL,
    began_at            INTEGER,
    last_heartbeat_at   INTEGER,
    worker_pid          INTEGER,
    ended_at            INTEGER,
    live                INTEGER NOT NULL,
    reported            INTEGER NOT NULL,
    outcome             TEXT,
    exit_kind           TEXT,
    exit_code           INTEGER,
    usage               TEXT,
    cost_usd            REAL,
    conversation_id     TEXT,
    error               TEXT,
    summary             TEXT,
    metadata            TEXT,
    CHECK ((ended_at IS NULL) = (outcome IS NULL))
);
CREATE INDEX runs_by_card ON runs (card_id, id);
CREATE UNIQUE INDEX one_open_run_per_card ON runs (card_id) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX one_live_run_per_card ON runs (card_id) WHERE live = 1;
CREATE INDEX runs_to_report ON runs (id) WHERE reported = 0;
CREATE INDEX runs_by_end ON runs (ended_at) WHERE usage IS NOT NULL;

CREATE TABLE events (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id    TEXT REFERENCES cards (id) ON DELETE CASCADE,
    run_id     INTEGER,
    lane       TEXT,
    kind       TEXT NOT NULL,
    actor      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    payload    TEXT
);
CREATE INDEX events_by_card ON events (card_id, id);

CREATE TABLE comments (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id    TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    author     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX comments_by_card ON comments (card_id, id);

-- The content lives here so that a backup is whole; files on disk are copies.
CREATE TABLE attachments (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id      TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    filename     TEXT NOT NULL,
    content_type TEXT,
    size         INTEGER NOT NULL,
    uploaded_by  TEXT NOT NULL,
    created_at   INTEGER NOT NULL,
    content      BLOB NOT NULL
);
CREATE INDEX attachments_by_card ON attachments (card_id, id);

CREATE TABLE evidence (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    card_id    TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    kind       TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    fact       TEXT NOT NULL
);
CREATE INDEX evidence_by_card ON evidence (card_id, id);
CREATE TRIGGER evidence_is_never_changed BEFORE UPDATE ON evidence
BEGIN SELECT RAISE(ABORT, 'evidence is append-only'); END;
CREATE TRIGGER evidence_goes_only_with_its_card BEFORE DELETE ON evidence
WHEN EXISTS (SELECT 1 FROM cards WHERE id = OLD.card_id)
BEGIN SELECT RAISE(ABORT, 'evidence is append-only'); END;

CREATE TABLE lane_pauses (
    lane      TEXT PRIMARY KEY,
    kind      TEXT NOT NULL,
    reason    TEXT NOT NULL,
    paused_at INTEGER NOT NULL,
    until     INTEGER,
    strikes   INTEGER NOT NULL
);

-- What the board remembers that belongs to no card, as JSON by name.
CREATE TABLE memos (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
