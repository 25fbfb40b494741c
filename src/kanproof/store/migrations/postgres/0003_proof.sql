CREATE FUNCTION break_the_done_seal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.done_seal := NULL;
    RETURN NEW;
END $$;
CREATE TRIGGER an_edit_breaks_the_done_seal
BEFORE UPDATE OF completed_at, hand_in_id, landed_commit ON cards
FOR EACH ROW WHEN (OLD.done_seal IS NOT NULL) EXECUTE FUNCTION break_the_done_seal();
