-- The ledger's tables, format 1. Times are milliseconds since 1970.

CREATE TABLE idem_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO idem_schema VALUES (1);

-- Not WITHOUT ROWID: comparing keys there would read each large result in full.
CREATE TABLE idem_requests (
    account     TEXT NOT NULL,
    user_id     TEXT NOT NULL, -- empty when the scope is a whole account
    operation   TEXT NOT NULL,
    key         TEXT NOT NULL,
    state       TEXT NOT NULL,
    reference   TEXT,
    created_at  INTEGER NOT NULL,
    expires_at  INTEGER,
    due_at      INTEGER,       -- when a running job may be taken over
    fingerprint BLOB,          -- the scheme number, then the hash
    result      BLOB,
    payload     BLOB,
    journal     BLOB,          -- a job's payload, owner and checkpoints
    PRIMARY KEY (account, user_id, operation, key)
) STRICT;

CREATE INDEX idem_requests_by_deadline ON idem_requests (expires_at)
WHERE expires_at IS NOT NULL AND state <> 'expired';

CREATE INDEX idem_requests_by_reference ON idem_requests (account, reference, user_id, operation, key)
WHERE reference IS NOT NULL;

CREATE INDEX idem_jobs_unfinished ON idem_requests (account, user_id, operation, key)
WHERE state IN ('running', 'held');

CREATE INDEX idem_jobs_due ON idem_requests (operation, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE idem_follow_ups (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL,
    account    TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    operation  TEXT NOT NULL,
    key        TEXT NOT NULL,
    topic      TEXT NOT NULL,
    state      TEXT NOT NULL DEFAULT 'pending',
    attempts   INTEGER NOT NULL DEFAULT 0,
    fence      INTEGER NOT NULL DEFAULT 0,
    created_at INTEGER NOT NULL,
    due_at     INTEGER, -- only on a request's first unsettled row, while that is pending
    settled_at INTEGER,
    error      TEXT,
    body       BLOB
) STRICT;

CREATE INDEX idem_follow_ups_by_request ON idem_follow_ups (account, user_id, operation, key, settled_at);
CREATE UNIQUE INDEX idem_follow_ups_unsettled ON idem_follow_ups (id) WHERE settled_at IS NULL;
CREATE INDEX idem_follow_ups_due ON idem_follow_ups (topic, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX idem_follow_ups_settled ON idem_follow_ups (topic, settled_at) WHERE settled_at IS NOT NULL;

-- A UUIDv7 key from before its operation's horizon may have been forgotten.
CREATE TABLE idem_horizons (operation TEXT PRIMARY KEY, horizon INTEGER NOT NULL) STRICT, WITHOUT ROWID;
