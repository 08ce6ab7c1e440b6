SELECT idem_now(), r.created_at, r.fingerprint, r.result
FROM (SELECT 1)
LEFT JOIN idem_requests r ON (r.account, r.user_id, r.operation, r.key) = (?1, ?2, ?3, ?4)
