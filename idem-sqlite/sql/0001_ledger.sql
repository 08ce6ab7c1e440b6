-- The ledger's tables, format 1. Times are milliseconds since 1970.

CREATE TABLE idem_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO idem_schema VALUES (1);

-- Not WITHOUT ROWID: comparing keys there would read each large result in full.
CREATE TABLE idem_requests (
    account     TEXT NOT NULL,
    user_id     TEXT NOT NULL, -- empty when the scope is a whole account
    operation   TEXT NOT NULL,
    key         TEXT NOT NULL,
    created_at  INTEGER NOT NULL,
    fingerprint BLOB,          -- the scheme number, then the hash
    result      BLOB,
    PRIMARY KEY (account, user_id, operation, key)
) STRICT;
