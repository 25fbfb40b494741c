-- How many cards stand where, so that counting them costs the same on a board of any size.
CREATE TABLE tallies (
    status   TEXT NOT NULL,
    verified INTEGER NOT NULL,
    cards    INTEGER NOT NULL,
    PRIMARY KEY (status, verified)
) WITHOUT ROWID;
INSERT INTO tallies SELECT status, verified, count(*) FROM cards GROUP BY status, verified;

CREATE TRIGGER a_new_card_is_tallied AFTER INSERT ON cards
BEGIN
    INSERT INTO tallies VALUES (NEW.status, NEW.verified, 1)
        ON CONFLICT DO UPDATE SET cards = cards + 1;
END;
CREATE TRIGGER a_moved_card_is_tallied AFTER UPDATE OF status, verified ON cards
BEGIN
    UPDATE tallies SET cards = cards - 1 WHERE status = OLD.status AND verified = OLD.verified;
    INSERT INTO tallies VALUES (NEW.status, NEW.verified, 1)
        ON CONFLICT DO UPDATE SET cards = cards + 1;
END;
CREATE TRIGGER a_deleted_card_is_tallied AFTER DELETE ON cards
BEGIN
    UPDATE tallies SET cards = cards - 1 WHERE status = OLD.status AND verified = OLD.verified;
END;

-- The top of a column: what runs next, or what finished last.
CREATE INDEX cards_by_rank ON cards (status, priority DESC);
CREATE INDEX cards_by_recency ON cards (status, updated_at)
    WHERE status IN ('done', 'cancelled', 'archived');
