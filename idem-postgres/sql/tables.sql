-- The ledger's tables, format 3, and then its functions. They go into the first schema of the search path.
--
-- An upgraded ledger has its columns in another order, so every statement names them. The tables start
-- with no rows, which would collide with a logical subscriber's initial copy.

-- No index may cover a column that a plain receipt changes, or its update stops being heap-only. So the
-- claim already writes the state and the deadline that a plain receipt will have.
CREATE TABLE idem_requests (
    account      text COLLATE "C" NOT NULL,
    user_id      text COLLATE "C" NOT NULL, -- empty when the scope is a whole account
    operation    text COLLATE "C" NOT NULL,
    key          text COLLATE "C" NOT NULL,
    created_at   timestamptz NOT NULL,
    expires_at   timestamptz,
    due_from     timestamptz,               -- when a running job may be taken over
    scheduled_at timestamptz,               -- when due_from was set; in the future if the clock has stepped back
    version      bigint,                    -- the lowest version of a job's code that may run it
    state        text NOT NULL,
    reference    text COLLATE "C",
    fingerprint  bytea,                     -- the scheme number, then the hash
    result       bytea,
    payload      bytea,
    journal      bytea,                     -- a job's owner and progress
    PRIMARY KEY (account, user_id, operation, key)
);

CREATE INDEX idem_requests_by_deadline ON idem_requests (expires_at)
WHERE expires_at IS NOT NULL AND state <> 'expired';

-- For lists of the rare states. A plain request never writes to it, yet pays for each partial
-- index's test, so this one also serves the list of unfinished jobs.
CREATE INDEX idem_requests_by_state ON idem_requests (state, account, user_id, operation, key)
WHERE state IN ('running', 'held', 'failed', 'voided');

CREATE INDEX idem_jobs_due ON idem_requests (operation, due_from) WHERE due_from IS NOT NULL;
CREATE INDEX idem_jobs_due_set ON idem_requests (operation, scheduled_at) WHERE scheduled_at IS NOT NULL;

-- Stands in for an index on idem_requests.reference.
CREATE TABLE idem_references (
    account   text COLLATE "C",
    reference text COLLATE "C",
    user_id   text COLLATE "C",
    operation text COLLATE "C",
    key       text COLLATE "C",
    PRIMARY KEY (account, reference, user_id, operation, key)
);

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

-- A follow-up with neither a line nor a delay is in its request's line. Every delivery leaves dead
-- entries at the head of the queue's index, so vacuum comes early.
CREATE TABLE idem_follow_ups (
    position      bigint NOT NULL,  -- orders the follow-ups of one request
    attempts      bigint NOT NULL DEFAULT 0,
    fence         bigint NOT NULL DEFAULT 0,
    created_at    timestamptz NOT NULL,
    due_from      timestamptz,      -- only on a line's first unsettled row, while that is pending
    scheduled_at  timestamptz,      -- as in idem_requests
    settled_since timestamptz,
    place         bigint,           -- in a named line, from 1
    delay_ms      bigint,
    sent          bigint,           -- how many deliveries were started; if null, as many as its attempts
    leased        bigint,           -- during a lease, 1 if that is counted in sent, and otherwise 0
    id            text COLLATE "C" NOT NULL,
    account       text COLLATE "C" NOT NULL,
    user_id       text COLLATE "C" NOT NULL,
    operation     text COLLATE "C" NOT NULL,
    key           text COLLATE "C" NOT NULL,
    topic         text COLLATE "C" NOT NULL,
    line          text COLLATE "C",
    state         text NOT NULL DEFAULT 'pending',
    error         bytea,            -- UTF-8, since the database's own encoding may lack its characters
    retried_by    bytea,            -- likewise
    body          bytea,
    -- It is in the primary key so that settling conflicts with the lock in idem_follow_earlier. It
    -- is not generated, since logical replication allows no generated column in a key. Test this
    -- column when reading one request's rows. With stale statistics, settled_since IS NULL would
    -- let the planner read the index of the whole backlog.
    settled       boolean NOT NULL DEFAULT false,
    PRIMARY KEY (account, user_id, operation, key, position, settled)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- It includes the account, since on Citus a unique index has to.
CREATE UNIQUE INDEX idem_follow_ups_unsettled ON idem_follow_ups (id, account) WHERE settled_since IS NULL;
CREATE INDEX idem_follow_ups_settled_ids ON idem_follow_ups (id) WHERE settled_since IS NOT NULL;
CREATE INDEX idem_follow_ups_settled ON idem_follow_ups (topic, settled_since) WHERE settled_since IS NOT NULL;
CREATE INDEX idem_follow_ups_by_line ON idem_follow_ups (account, line, place) WHERE place IS NOT NULL AND NOT settled;

-- A follow-up with a due time is either ripe or waiting. A ripe one was due when that time was set, or
-- when a review last saw it. Only those are listed by account, so turns pass no account with nothing due.
CREATE INDEX idem_follow_ups_ripe ON idem_follow_ups (topic, least(attempts, 1), account, due_from) WHERE due_from <= scheduled_at;
CREATE INDEX idem_follow_ups_waiting ON idem_follow_ups (topic, due_from) WHERE due_from > scheduled_at;
CREATE INDEX idem_follow_ups_waiting_since ON idem_follow_ups (scheduled_at) WHERE due_from > scheduled_at OR scheduled_at = 'infinity';

-- Each named line that has an unsettled follow-up. Its row is the line's lock.
CREATE TABLE idem_lines (
    account    text COLLATE "C",
    line       text COLLATE "C",
    last_place bigint NOT NULL,
    PRIMARY KEY (account, line)
);

-- A UUIDv7 key from before its operation's horizon may have been forgotten. Every raise also
-- writes the row with the empty name, by which a claim knows that its snapshot is too old.
CREATE TABLE idem_horizons (operation text COLLATE "C" PRIMARY KEY, horizon timestamptz NOT NULL);

-- Rows for idem_barrier to lock. They mean nothing, and never change.
CREATE TABLE idem_barriers (slot integer PRIMARY KEY);

-- An account's requests, newest first.
CREATE INDEX idem_requests_by_time ON idem_requests (account, created_at, user_id, operation, key);

-- What operators have done. It outlives the requests that it names.
CREATE TABLE idem_actions (
    at             timestamptz NOT NULL,
    count          bigint,         -- null until a bulk action has finished
    id             text COLLATE "C" PRIMARY KEY,
    target_account text COLLATE "C",
    content        bytea NOT NULL  -- JSON, in UTF-8
);

CREATE INDEX idem_actions_by_time ON idem_actions (at, id);
