-- Where a card's base came from. No earlier card was given a base of its own.
ALTER TABLE cards ADD COLUMN base_source TEXT NOT NULL DEFAULT 'checkout';

CREATE INDEX cards_by_repo ON cards (repo) WHERE repo IS NOT NULL;
