-- A gate on a card's proof, and the one run that may be asked for to add tests.
ALTER TABLE cards ADD COLUMN require_proof INTEGER NOT NULL DEFAULT 0;
ALTER TABLE cards ADD COLUMN first_hand_in_id INTEGER;
ALTER TABLE runs ADD COLUMN for_tests INTEGER NOT NULL DEFAULT 0;

CREATE INDEX cards_asked ON cards (first_hand_in_id) WHERE first_hand_in_id IS NOT NULL;
