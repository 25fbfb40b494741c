-- A signature on what decides how a card is judged. `schema` then seals the cards that exist.
ALTER TABLE cards ADD COLUMN rules_seal TEXT;

-- Questions that are already waiting are now for a person alone.
UPDATE cards SET needs_person = 1
WHERE hand_in_id IS NULL AND current_run_id IS NULL AND (
    (status = 'blocked' AND block_kind IN ('needs_input', 'capability'))
    OR (status IN ('blocked', 'triage') AND block_kind IS NULL AND reason IS NOT NULL AND EXISTS (
        SELECT 1 FROM runs WHERE outcome = 'blocked' AND supervised = 1
        AND id = (SELECT max(id) FROM runs WHERE card_id = cards.id))));
