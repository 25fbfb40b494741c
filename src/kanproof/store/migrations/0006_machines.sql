-- On a board that several machines share, the one that holds a run.
ALTER TABLE runs ADD COLUMN machine TEXT;
