
-- These find their rows without locks, and then lock each one within its account. FOR UPDATE would look
-- like a settling to the lock in idem_follow_earlier. A coalesce keeps the planner from finding the row
-- again through the index of the whole backlog.

-- By the due time, not by a cursor over positions, which would pass a transaction that commits late.
CREATE OR REPLACE FUNCTION idem_lease(p_topic text, p_limit bigint, p_ms bigint)
RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := idem_now();
    due timestamptz;
    seen record;
    leased bigint := 0;
BEGIN
    -- Pauses from before the clock stepped back, and lines that a settlement could not move on.
    -- Of any topic, since a line's next follow-up may have a relay although the last one has none.
    FOR seen IN
        SELECT account, ctid AS address, line, place, settled, due_from, scheduled_at
        FROM idem_follow_ups WHERE scheduled_at > now ORDER BY scheduled_at LIMIT 500
    LOOP
        -- Here and below, a row is judged by a time read after it was. It may have been written since the first.
        now := idem_now();
        CONTINUE WHEN seen.scheduled_at <= now;
        PERFORM FROM idem_follow_ups
        WHERE account = seen.account AND ctid = seen.address
          AND coalesce(scheduled_at = seen.scheduled_at AND (line, place) IS NOT DISTINCT FROM (seen.line, seen.place), false)
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF seen.settled THEN
            CONTINUE WHEN NOT idem_advance_line(seen.account::text, seen.line, seen.place, now);
        END IF;
        due := CASE WHEN NOT seen.settled THEN now + idem_span(idem_ms(seen.due_from) - idem_ms(seen.scheduled_at)) END;
        UPDATE idem_follow_ups SET due_from = due, scheduled_at = CASE WHEN NOT seen.settled THEN now END
        WHERE account = seen.account AND ctid = seen.address;
    END LOOP;
    -- More than the limit, since other relays may be taking the earliest.
    FOR seen IN
        SELECT account, ctid AS address FROM idem_follow_ups
        WHERE topic = p_topic AND due_from <= now ORDER BY due_from LIMIT 4 * p_limit + 64
    LOOP
        EXIT WHEN leased >= p_limit;
        now := idem_now();
        due := now + idem_span(p_ms);
        RETURN QUERY UPDATE idem_follow_ups
        SET due_from = due, scheduled_at = now, attempts = attempts + 1, fence = fence + 1
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address AND coalesce(topic = p_topic AND due_from <= now, false)
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING id, account::text, user_id, operation, key, topic, created_at, state, attempts, due_from, error,
            line, delay_ms, fence, body;
        leased := leased + FOUND::integer;
    END LOOP;
END $$;

-- Applies each settlement whose condition holds, and counts them. An operator's has no request or fence.
CREATE OR REPLACE FUNCTION idem_settle(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[],
    p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors bytea[]
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now constant timestamptz := idem_now();
    given record;
    tenant idem_requests.account%TYPE;
    due timestamptz;
    stays_open boolean;
    done record;
    line_accounts text[] := '{}';
    lines text[] := '{}';
    places bigint[] := '{}';
    addresses tid[] := '{}';
    changed text[] := '{}';
BEGIN
    FOR given IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_ids, p_fences, p_states, p_due_ms, p_errors)
            AS s (account, user_id, operation, key, id, fence, state, due_ms, error)
    LOOP
        IF given.account IS NULL THEN
            SELECT account, user_id, operation, key INTO given.account, given.user_id, given.operation, given.key
            FROM idem_follow_ups WHERE id = given.id AND settled_since IS NULL;
            CONTINUE WHEN NOT FOUND;
        END IF;
        tenant := given.account;
        due := now + idem_span(given.due_ms);
        stays_open := given.state IN ('pending', 'dead');
        UPDATE idem_follow_ups
        SET state = given.state, error = given.error, fence = fence + 1,
            due_from = due, scheduled_at = CASE WHEN given.due_ms IS NOT NULL THEN now END,
            attempts = CASE WHEN given.fence IS NULL AND stays_open THEN 0 ELSE attempts END,
            settled = NOT stays_open, settled_since = CASE WHEN NOT stays_open THEN now END,
            body = CASE WHEN stays_open THEN body END
        FROM (SELECT) w
        WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
          AND id = given.id AND settled_since IS NULL
          AND coalesce(CASE WHEN given.fence IS NULL THEN state = 'dead' OR due_from IS NOT NULL
                            ELSE fence = given.fence AND due_from > now END, false)
        RETURNING ctid AS address, position, line, place, delay_ms INTO done;
        CONTINUE WHEN NOT FOUND;
        changed := changed || given.account;
        CONTINUE WHEN stays_open;
        IF done.line IS NOT NULL THEN
            line_accounts := line_accounts || given.account;
            lines := lines || done.line;
            places := places || done.place;
            addresses := addresses || done.address;
        END IF;
        CONTINUE WHEN done.line IS NOT NULL OR done.delay_ms IS NOT NULL;
        -- A statement of its own, whose snapshot has what a job added while the one above waited.
        UPDATE idem_follow_ups SET due_from = now, scheduled_at = now
        WHERE state = 'pending' AND due_from IS NULL
          AND (account, user_id, operation, key, position) = (tenant, given.user_id, given.operation, given.key, (
              SELECT position FROM idem_follow_ups
              WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
                AND position > done.position AND line IS NULL AND delay_ms IS NULL
              ORDER BY position LIMIT 1));
    END LOOP;
    -- Lines come after all the follow-ups, as they do in a job's receipt, or the two would deadlock.
    FOR done IN SELECT * FROM unnest(line_accounts, lines, places, addresses) AS l (account, line, place, address) LOOP
        tenant := done.account;
        IF NOT idem_advance_line(done.account, done.line, done.place, now) THEN
            UPDATE idem_follow_ups SET scheduled_at = 'infinity' WHERE account = tenant AND ctid = done.address;
        END IF;
    END LOOP;
    PERFORM idem_before_commit(changed);
    RETURN cardinality(changed);
END $$;

-- Deletes the topic's follow-ups that were settled long enough ago, and counts them.
CREATE OR REPLACE FUNCTION idem_clean(p_topic text, p_limit bigint, p_age_ms bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cutoff constant timestamptz := idem_now() - idem_span(p_age_ms);
    seen record;
    deleted bigint := 0;
BEGIN
    FOR seen IN
        SELECT account, ctid AS address FROM idem_follow_ups
        WHERE topic = p_topic AND settled_since <= cutoff AND scheduled_at IS NULL ORDER BY settled_since LIMIT p_limit
    LOOP
        DELETE FROM idem_follow_ups
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address AND coalesce(topic = p_topic AND settled_since <= cutoff AND scheduled_at IS NULL, false)
            FOR UPDATE SKIP LOCKED);
        deleted := deleted + FOUND::integer;
    END LOOP;
    RETURN deleted;
END $$;
