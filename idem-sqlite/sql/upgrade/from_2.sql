
-- From format 2 to format 3. No table is rewritten.

-- Each call of an earlier version names one of these columns or this index, so a process that still
-- runs it fails from here on. The pragma keeps a broken view of the application's from failing the renames.
PRAGMA writable_schema = ON;
ALTER TABLE idem_requests RENAME due_set_at TO scheduled_at;
ALTER TABLE idem_follow_ups RENAME due_set_at TO scheduled_at;
ALTER TABLE idem_follow_ups RENAME settled_at TO settled_since;
ALTER TABLE idem_requests ADD version INTEGER;
ALTER TABLE idem_follow_ups ADD sent INTEGER;
ALTER TABLE idem_follow_ups ADD leased INTEGER;
ALTER TABLE idem_follow_ups ADD retried_by TEXT;
PRAGMA writable_schema = OFF;
DROP INDEX idem_jobs_unfinished;

DROP INDEX idem_follow_ups_due;
DROP INDEX idem_follow_ups_due_set;
CREATE INDEX idem_follow_ups_ripe ON idem_follow_ups (topic, min(attempts, 1), account, due_from) WHERE due_from <= scheduled_at;
CREATE INDEX idem_follow_ups_waiting ON idem_follow_ups (topic, due_from) WHERE due_from > scheduled_at;
CREATE INDEX idem_follow_ups_waiting_since ON idem_follow_ups (topic, scheduled_at) WHERE due_from > scheduled_at;

-- The same rows, under a condition that is cheaper to test.
DROP INDEX idem_requests_by_state;
CREATE INDEX idem_requests_by_state ON idem_requests (state, account, user_id, operation, key)
WHERE state NOT IN ('completed', 'expired');

-- Lets the backlog read a delay without reading the body, which comes before it in this table.
CREATE INDEX idem_follow_ups_delays ON idem_follow_ups (id, delay_ms) WHERE delay_ms IS NOT NULL AND settled_since IS NULL;

CREATE INDEX idem_follow_ups_settled_ids ON idem_follow_ups (id) WHERE settled_since IS NOT NULL;

-- An account's requests, newest first.
CREATE INDEX idem_requests_by_time ON idem_requests (account, created_at, user_id, operation, key);

-- What operators have done. It outlives the requests that it names.
CREATE TABLE idem_actions (
    id             TEXT NOT NULL PRIMARY KEY,
    at             INTEGER NOT NULL,
    target_account TEXT,
    count          INTEGER,      -- null until a bulk action has finished
    content        BLOB NOT NULL -- JSON
) STRICT;

CREATE INDEX idem_actions_by_time ON idem_actions (at, id);

UPDATE idem_schema SET version = 3;
