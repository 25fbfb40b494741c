-- Labels that Hermes's commands set and filter by.
ALTER TABLE cards ADD COLUMN session_id TEXT;
ALTER TABLE cards ADD COLUMN workflow_template_id TEXT;
ALTER TABLE cards ADD COLUMN current_step_key TEXT;
