
-- From format 1 to format 2. No table is rewritten.

-- Each read and lease of format 1 names due_at, so a process that still runs it fails from here on.
-- The pragma keeps a broken view of the application's from failing the renames.
PRAGMA writable_schema = ON;
ALTER TABLE idem_requests RENAME due_at TO due_from;
ALTER TABLE idem_follow_ups RENAME due_at TO due_from;
PRAGMA writable_schema = OFF;

-- When due_from was set. If that is in the future, the clock has stepped back since.
ALTER TABLE idem_requests ADD due_set_at INTEGER;
ALTER TABLE idem_follow_ups ADD due_set_at INTEGER;
UPDATE idem_requests SET due_set_at = min(due_from, max(created_at, strftime('%s') * 1000)) WHERE due_from IS NOT NULL;
UPDATE idem_follow_ups SET due_set_at = min(due_from, max(created_at, strftime('%s') * 1000)) WHERE due_from IS NOT NULL;
CREATE INDEX idem_jobs_due_set ON idem_requests (operation, due_set_at) WHERE due_set_at IS NOT NULL;
CREATE INDEX idem_follow_ups_due_set ON idem_follow_ups (topic, due_set_at) WHERE due_set_at IS NOT NULL;

-- For lists of the rare states. A plain request never writes to it.
CREATE INDEX idem_requests_by_state ON idem_requests (state, account, user_id, operation, key)
WHERE state IN ('running', 'held', 'failed', 'voided');

-- A follow-up with neither a line nor a delay is in its request's line.
ALTER TABLE idem_follow_ups ADD line TEXT;
ALTER TABLE idem_follow_ups ADD delay_ms INTEGER;
CREATE INDEX idem_follow_ups_by_line ON idem_follow_ups (account, line) WHERE line IS NOT NULL AND settled_at IS NULL;

-- An unfinished job's payload and finished steps, so that a later write need not repeat them.
CREATE TABLE idem_checkpoints (
    account   TEXT NOT NULL,
    user_id   TEXT NOT NULL,
    operation TEXT NOT NULL,
    key       TEXT NOT NULL,
    position  INTEGER NOT NULL,
    content   BLOB NOT NULL,
    PRIMARY KEY (account, user_id, operation, key, position)
) STRICT;

UPDATE idem_schema SET version = 2;
