-- A row keeps every version until its transaction ends, and a search by key reads them all. So the
-- transaction remembers where the latest is, or loading a plan would take the square of its size.
CREATE FUNCTION add_to_tally(of_status TEXT, of_verified BIGINT, change BIGINT) RETURNS TEXT
LANGUAGE plpgsql AS $$
DECLARE
    memo TEXT := 'kanproof.tally_' || of_status || of_verified;
    place TID := nullif(current_setting(memo, true), '');
BEGIN
    IF place IS NOT NULL THEN
        UPDATE tallies SET cards = cards + change WHERE ctid = place RETURNING ctid INTO place;
    END IF;
    IF place IS NULL THEN
        INSERT INTO tallies VALUES (of_status, of_verified, change)
            ON CONFLICT (status, verified) DO UPDATE SET cards = tallies.cards + change
            RETURNING ctid INTO place;
    END IF;
    RETURN set_config(memo, CAST(place AS TEXT), true);
END $$;

CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    unused TEXT;  -- an assignment costs less than a PERFORM
BEGIN
    IF TG_OP <> 'INSERT' THEN
        unused := add_to_tally(OLD.status, OLD.verified, -1);
    END IF;
    IF TG_OP <> 'DELETE' THEN
        unused := add_to_tally(NEW.status, NEW.verified, 1);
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
