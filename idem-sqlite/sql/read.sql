SELECT idem_now(), (SELECT horizon FROM idem_horizons WHERE operation = +?3),
       r.state, r.reference, r.created_at, r.expires_at, r.fingerprint, r.result, r.payload,
       r.journal, r.due_from, r.scheduled_at
FROM (SELECT 1)
LEFT JOIN idem_requests r ON (r.account, r.user_id, r.operation, r.key) = (+?1, +?2, +?3, +?4)
