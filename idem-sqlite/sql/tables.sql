-- The ledger's tables, format 3. Times are milliseconds since 1970.
--
-- An upgraded ledger has its columns in another order, so every statement names them.

CREATE TABLE idem_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO idem_schema (version) VALUES (3);

-- Not WITHOUT ROWID: comparing keys there would read each large result in full.
CREATE TABLE idem_requests (
    account      TEXT NOT NULL,
    user_id      TEXT NOT NULL, -- empty when the scope is a whole account
    operation    TEXT NOT NULL,
    key          TEXT NOT NULL,
    state        TEXT NOT NULL,
    reference    TEXT,
    created_at   INTEGER NOT NULL,
    expires_at   INTEGER,
    due_from     INTEGER,       -- when a running job may be taken over
    scheduled_at INTEGER,       -- when due_from was set; in the future if the clock has stepped back
    version      INTEGER,       -- the lowest version of a job's code that may run it
    fingerprint  BLOB,          -- the scheme number, then the hash
    result       BLOB,
    payload      BLOB,
    journal      BLOB,          -- a job's owner and progress
    PRIMARY KEY (account, user_id, operation, key)
) STRICT;

CREATE INDEX idem_requests_by_deadline ON idem_requests (expires_at)
WHERE expires_at IS NOT NULL AND state <> 'expired';

CREATE INDEX idem_requests_by_reference ON idem_requests (account, reference, user_id, operation, key)
WHERE reference IS NOT NULL;

-- For lists of the rare states, and of unfinished jobs. A plain request never writes to it. The
-- condition names the two common states, since for an IN of three or more SQLite would build a
-- temporary table at each write of a row.
CREATE INDEX idem_requests_by_state ON idem_requests (state, account, user_id, operation, key)
WHERE state NOT IN ('completed', 'expired');

CREATE INDEX idem_jobs_due ON idem_requests (operation, due_from) WHERE due_from IS NOT NULL;
CREATE INDEX idem_jobs_due_set ON idem_requests (operation, scheduled_at) WHERE scheduled_at IS NOT NULL;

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

-- A follow-up with neither a line nor a delay is in its request's line.
CREATE TABLE idem_follow_ups (
    position      INTEGER PRIMARY KEY,
    id            TEXT NOT NULL,
    account       TEXT NOT NULL,
    user_id       TEXT NOT NULL,
    operation     TEXT NOT NULL,
    key           TEXT NOT NULL,
    topic         TEXT NOT NULL,
    line          TEXT,
    delay_ms      INTEGER,
    state         TEXT NOT NULL DEFAULT 'pending',
    attempts      INTEGER NOT NULL DEFAULT 0,
    fence         INTEGER NOT NULL DEFAULT 0,
    created_at    INTEGER NOT NULL,
    due_from      INTEGER, -- only on a line's first unsettled row, while that is pending
    scheduled_at  INTEGER, -- as in idem_requests
    settled_since INTEGER,
    sent          INTEGER, -- how many deliveries were started; if null, as many as its attempts
    leased        INTEGER, -- during a lease, 1 if that is counted in sent, and otherwise 0
    retried_by    TEXT,
    error         TEXT,
    body          BLOB
) STRICT;

CREATE INDEX idem_follow_ups_by_request ON idem_follow_ups (account, user_id, operation, key, settled_since);
CREATE INDEX idem_follow_ups_by_line ON idem_follow_ups (account, line) WHERE line IS NOT NULL AND settled_since IS NULL;
CREATE UNIQUE INDEX idem_follow_ups_unsettled ON idem_follow_ups (id) WHERE settled_since IS NULL;
CREATE INDEX idem_follow_ups_settled_ids ON idem_follow_ups (id) WHERE settled_since IS NOT NULL;
CREATE INDEX idem_follow_ups_settled ON idem_follow_ups (topic, settled_since) WHERE settled_since IS NOT NULL;

-- A follow-up with a due time is either ripe or waiting. A ripe one was due when that time was set,
-- or when a review last saw it. Only the ripe ones are indexed by account, so a relay that gives
-- accounts their turns never visits one with nothing due.
CREATE INDEX idem_follow_ups_ripe ON idem_follow_ups (topic, min(attempts, 1), account, due_from) WHERE due_from <= scheduled_at;
CREATE INDEX idem_follow_ups_waiting ON idem_follow_ups (topic, due_from) WHERE due_from > scheduled_at;
CREATE INDEX idem_follow_ups_waiting_since ON idem_follow_ups (topic, scheduled_at) WHERE due_from > scheduled_at;

-- Lets the backlog read a delay without reading the body, which comes before it in an upgraded
-- table.
CREATE INDEX idem_follow_ups_delays ON idem_follow_ups (id, delay_ms) WHERE delay_ms IS NOT NULL AND settled_since IS NULL;

-- A UUIDv7 key from before its operation's horizon may have been forgotten.
CREATE TABLE idem_horizons (operation TEXT PRIMARY KEY, horizon INTEGER NOT NULL) STRICT, WITHOUT ROWID;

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
