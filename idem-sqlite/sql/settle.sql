-- ?1 is the id, ?2 the fence, ?3 the state, ?4 now, ?5 the pause, ?6 the error, ?7 whether that settles it.
UPDATE idem_follow_ups
SET state = ?3, due_from = ?4 + ?5, scheduled_at = iif(?5 IS NULL, NULL, ?4), error = ?6, fence = fence + 1,
    attempts = iif(?2 IS NULL AND NOT ?7, 0, attempts),
    settled_since = iif(?7, ?4, NULL), body = iif(?7, NULL, body)
WHERE id = +?1 AND settled_since IS NULL
  AND iif(?2 IS NULL, state = 'dead' OR due_from IS NOT NULL, fence = ?2 AND due_from > ?4)
RETURNING account, user_id, operation, key, position, line, delay_ms IS NOT NULL
