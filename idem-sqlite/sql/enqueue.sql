INSERT INTO idem_follow_ups (account, user_id, operation, key, id, topic, body, created_at, due_at)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, iif(EXISTS (
    SELECT 1 FROM idem_follow_ups
    WHERE (account, user_id, operation, key) = (+?1, +?2, +?3, +?4) AND settled_at IS NULL
), NULL, ?8))
