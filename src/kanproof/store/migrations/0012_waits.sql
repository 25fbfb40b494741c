-- What a card that is landing, scheduled or not yet deployed waits for. See `model.cards.WaitReason`.
ALTER TABLE cards ADD COLUMN waits_for TEXT;

UPDATE cards SET waits_for = 'repair' WHERE status = 'landing' AND reason IS NOT NULL;

UPDATE cards SET waits_for = 'forge', block_kind = NULL
WHERE status IN ('landing', 'done') AND block_kind = 'transient';
