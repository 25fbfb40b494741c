-- The report looks for tests that are still red, however long ago they were written.
CREATE INDEX evidence_carried ON evidence (card_id) WHERE kind = 'carried';
