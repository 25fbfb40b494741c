-- The lane that writes a card's acceptance tests, and the card for which one writes them.
ALTER TABLE cards ADD COLUMN examiner TEXT;
ALTER TABLE cards ADD COLUMN examines TEXT;

CREATE INDEX cards_examines ON cards (examines) WHERE examines IS NOT NULL;
