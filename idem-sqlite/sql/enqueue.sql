INSERT INTO idem_follow_ups (account, user_id, operation, key, id, topic, body, created_at, due_from, due_set_at)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?9)
