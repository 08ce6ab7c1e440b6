INSERT INTO idem_requests
    (account, user_id, operation, key, state, reference, created_at, expires_at, fingerprint, result, payload)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7 + ?8, ?9, ?10, ?11)
