INSERT INTO idem_requests (account, user_id, operation, key, created_at, fingerprint, result)
VALUES (?1, ?2, ?3, ?4, idem_now(), ?5, ?6)
