
-- From format 1 to format 2. No table is rewritten.

-- Waits for the requests under way.
LOCK TABLE idem_requests, idem_follow_ups;

-- Each read and lease of format 1 names due_at or calls one of these functions, so a process that
-- still runs it fails from here on.
ALTER TABLE idem_requests RENAME due_at TO due_from;
ALTER TABLE idem_follow_ups RENAME due_at TO due_from;
DROP FUNCTION idem_claim, idem_lock, idem_read, idem_hold, idem_receipt, idem_receipt_plain,
    idem_refuse_receipt, idem_settle;

-- Logical replication cannot have a generated column in a key, and shards share neither a sequence
-- nor an index. A position now orders only the follow-ups of one request.
ALTER TABLE idem_follow_ups
    ALTER settled DROP EXPRESSION, ALTER settled SET DEFAULT false, ALTER position DROP IDENTITY;
DROP INDEX idem_follow_ups_unsettled;
CREATE UNIQUE INDEX idem_follow_ups_unsettled ON idem_follow_ups (id, account) WHERE settled_at IS NULL;

-- When due_from was set. If that is in the future, the clock has stepped back since.
ALTER TABLE idem_requests ADD due_set_at timestamptz;
ALTER TABLE idem_follow_ups ADD due_set_at timestamptz;
UPDATE idem_requests SET due_set_at = least(due_from, greatest(created_at, idem_now())) WHERE due_from IS NOT NULL;
UPDATE idem_follow_ups SET due_set_at = least(due_from, greatest(created_at, idem_now())) WHERE due_from IS NOT NULL;
CREATE INDEX idem_jobs_due_set ON idem_requests (operation, due_set_at) WHERE due_set_at IS NOT NULL;
CREATE INDEX idem_follow_ups_due_set ON idem_follow_ups (due_set_at) WHERE due_set_at IS NOT NULL;

-- For lists of the rare states. A plain request never writes to it, yet pays for each partial
-- index's test, so this one also serves the list of unfinished jobs.
DROP INDEX idem_jobs_unfinished;
CREATE INDEX idem_requests_by_state ON idem_requests (state, account, user_id, operation, key)
WHERE state IN ('running', 'held', 'failed', 'voided');

-- A delivery's error as UTF-8 bytes, since the database's own encoding may lack its characters.
ALTER TABLE idem_follow_ups ADD error_bytes bytea;
UPDATE idem_follow_ups SET error_bytes = convert_to(error, 'UTF8') WHERE error IS NOT NULL AND settled_at IS NULL;
ALTER TABLE idem_follow_ups DROP error;
ALTER TABLE idem_follow_ups RENAME error_bytes TO error;

-- An unfinished job's payload and finished steps, so that a later write need not repeat them.
CREATE TABLE idem_checkpoints (
    account   text COLLATE "C",
    user_id   text COLLATE "C",
    operation text COLLATE "C",
    key       text COLLATE "C",
    position  bigint,
    content   bytea NOT NULL,
    PRIMARY KEY (account, user_id, operation, key, position)
);

-- A follow-up with neither a line nor a delay is in its request's line. A place counts from 1 in a named one.
ALTER TABLE idem_follow_ups ADD line text COLLATE "C", ADD place bigint, ADD delay_ms bigint;
CREATE INDEX idem_follow_ups_by_line ON idem_follow_ups (account, line, place) WHERE place IS NOT NULL AND NOT settled;

-- Each named line that has an unsettled follow-up. Its row is the line's lock.
CREATE TABLE idem_lines (
    account    text COLLATE "C",
    line       text COLLATE "C",
    last_place bigint NOT NULL,
    PRIMARY KEY (account, line)
);

-- The new tables get the owner and the grants of idem_requests.
DO $$
DECLARE
    model constant pg_class := (SELECT c FROM pg_class c WHERE oid = 'idem_requests'::regclass);
    given record;
BEGIN
    EXECUTE format('ALTER TABLE idem_checkpoints OWNER TO %s', model.relowner::regrole);
    EXECUTE format('ALTER TABLE idem_lines OWNER TO %s', model.relowner::regrole);
    FOR given IN SELECT * FROM aclexplode(model.relacl) LOOP
        EXECUTE format('GRANT %s ON idem_checkpoints, idem_lines TO %s', given.privilege_type,
                       CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END);
    END LOOP;
END $$;

-- A new ledger has no rows, which would collide with a subscriber's initial copy. The first raise
-- of a horizon adds this one.
DELETE FROM idem_horizons WHERE NOT EXISTS (SELECT FROM idem_horizons WHERE operation <> '');
