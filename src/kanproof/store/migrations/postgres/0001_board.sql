-- What SQLite keeps in its file's header.
CREATE TABLE kanproof_format (version BIGINT NOT NULL);
INSERT INTO kanproof_format VALUES (0);

-- Each connection's latest commit, so that it can ask about one whose answer was lost.
CREATE TABLE kanproof_commits (
    writer BIGINT PRIMARY KEY,
    number BIGINT NOT NULL,
    at     TIMESTAMPTZ NOT NULL
) WITH (fillfactor = 50);

-- Two of SQLite's functions. The second takes only a path of one key, and gives text.
CREATE FUNCTION instr(whole TEXT, part TEXT) RETURNS INTEGER
LANGUAGE sql IMMUTABLE AS $$ SELECT strpos(whole, part) $$;
CREATE FUNCTION json_extract(document TEXT, path TEXT) RETURNS TEXT
LANGUAGE sql IMMUTABLE AS $$ SELECT replace(document, '\u0000', '\ufffd')::json ->> substr(path, 3) $$;

CREATE FUNCTION guard_evidence() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'UPDATE' OR EXISTS (SELECT 1 FROM cards WHERE id = OLD.card_id) THEN
        RAISE integrity_constraint_violation USING MESSAGE = 'evidence is append-only';
    END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER evidence_is_never_changed BEFORE UPDATE ON evidence
FOR EACH ROW EXECUTE FUNCTION guard_evidence();
CREATE TRIGGER evidence_goes_only_with_its_card BEFORE DELETE ON evidence
FOR EACH ROW EXECUTE FUNCTION guard_evidence();
