-- A seal is a signature by Kanproof's key. It shows that a row was not written by hand.
ALTER TABLE evidence ADD COLUMN seal TEXT;
ALTER TABLE cards ADD COLUMN done_seal TEXT;

CREATE TRIGGER an_edit_breaks_the_done_seal
AFTER UPDATE OF completed_at, hand_in_id, landed_commit ON cards WHEN OLD.done_seal IS NOT NULL
BEGIN UPDATE cards SET done_seal = NULL WHERE seq = NEW.seq; END;

CREATE INDEX cards_done_unsealed ON cards (id)
    WHERE done_seal IS NULL AND (status = 'done' OR completed_at IS NOT NULL OR verified = 1);
CREATE INDEX cards_landed ON cards (verified, hand_in_id, id) WHERE landed_commit IS NOT NULL;
CREATE INDEX cards_landed_lately ON cards (completed_at) WHERE landed_commit IS NOT NULL;

-- A card that is reopened and lands again gets another.
CREATE TABLE receipts (
    id        INTEGER PRIMARY KEY,  -- that of the hand-in's evidence
    card_id   TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    repo      TEXT NOT NULL,
    landed    TEXT NOT NULL,
    noted     INTEGER NOT NULL,
    envelope  TEXT NOT NULL
);
CREATE INDEX receipts_by_card ON receipts (card_id);
CREATE INDEX receipts_to_note ON receipts (id) WHERE noted = 0;

-- Advice on landed work. It is kept out of the evidence, so the checker never reads it.
CREATE TABLE ratings (
    id         INTEGER PRIMARY KEY,  -- that of the hand-in's evidence
    card_id    TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    lane       TEXT NOT NULL,
    rating     TEXT NOT NULL CHECK (rating IN ('met', 'partial', 'unmet')),
    created_at INTEGER NOT NULL,
    reasons    TEXT NOT NULL
);
CREATE INDEX ratings_by_card ON ratings (card_id);
