-- The card whose landed work this one takes off the base.
ALTER TABLE cards ADD COLUMN undoes TEXT;

CREATE INDEX cards_undoes ON cards (undoes) WHERE undoes IS NOT NULL;
