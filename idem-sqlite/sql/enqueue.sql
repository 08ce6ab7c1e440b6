-- ?8 is now, ?9 the line, ?10 the delay, and ?11 whether it waits in its request's line.
INSERT INTO idem_follow_ups (account, user_id, operation, key, id, topic, body, created_at, line, delay_ms, due_from, scheduled_at)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10,
    iif(?11 OR ?9 IS NOT NULL AND EXISTS (
        SELECT 1 FROM idem_follow_ups INDEXED BY idem_follow_ups_by_line
        WHERE account = +?1 AND line = +?9 AND settled_since IS NULL
    ), NULL, ?8 + coalesce(?10, 0)),
    iif(?11 OR ?9 IS NOT NULL AND EXISTS (
        SELECT 1 FROM idem_follow_ups INDEXED BY idem_follow_ups_by_line
        WHERE account = +?1 AND line = +?9 AND settled_since IS NULL
    ), NULL, ?8))
