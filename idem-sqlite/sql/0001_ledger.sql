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
    fingerprint BLOB,          -- the scheme number, then the hash
    result      BLOB,
    payload     BLOB,
    PRIMARY KEY (account, user_id, operation, key)
) STRICT;

CREATE INDEX idem_requests_by_deadline ON idem_requests (expires_at)
WHERE expires_at IS NOT NULL AND state <> 'expired';

CREATE INDEX idem_requests_by_reference ON idem_requests (account, reference, user_id, operation, key)
WHERE reference IS NOT NULL;

-- A UUIDv7 key from before its operation's horizon may have been forgotten.
CREATE TABLE idem_horizons (operation TEXT PRIMARY KEY, horizon INTEGER NOT NULL) STRICT, WITHOUT ROWID;
