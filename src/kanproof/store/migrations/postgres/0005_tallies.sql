CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        UPDATE tallies SET cards = cards - 1 WHERE status = OLD.status AND verified = OLD.verified;
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO tallies VALUES (NEW.status, NEW.verified, 1)
            ON CONFLICT (status, verified) DO UPDATE SET cards = tallies.cards + 1;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER a_new_card_is_tallied AFTER INSERT ON cards
FOR EACH ROW EXECUTE FUNCTION tally();
CREATE TRIGGER a_moved_card_is_tallied AFTER UPDATE OF status, verified ON cards
FOR EACH ROW EXECUTE FUNCTION tally();
CREATE TRIGGER a_deleted_card_is_tallied AFTER DELETE ON cards
FOR EACH ROW EXECUTE FUNCTION tally();

-- SQLite ends every index with `seq` by itself.
DROP INDEX cards_by_rank, cards_by_recency;
CREATE INDEX cards_by_rank ON cards (status, priority DESC, seq);
CREATE INDEX cards_by_recency ON cards (status, updated_at, seq)
    WHERE status IN ('done', 'cancelled', 'archived');
