
-- Settling follow-ups, and deleting them later.
--
-- Here and in leases.sql, unsettled rows are locked FOR NO KEY UPDATE. FOR UPDATE would conflict
-- with the lock in idem_follow_earlier, which would take it for a settlement. Conditions are
-- wrapped in coalesce so that the planner cannot use them to search the index of the whole backlog.

-- A hook. It settles together the usual ones, which were delivered without an error and are in no named line, and gives
-- their ids. Whatever it leaves goes a row at a time.
CREATE OR REPLACE FUNCTION idem_settle_delivered(
    p_ids text[], p_fences bigint[], p_states text[], p_now timestamptz, OUT ids text[], OUT released text[]
) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    accounts text[];
    users text[];
    operations text[];
    keys text[];
    positions bigint[];
BEGIN
    WITH done AS (
        UPDATE idem_follow_ups f
        SET state = 'delivered', sent = f.sent + 1 - f.leased, leased = NULL, fence = f.fence + 1, due_from = NULL, scheduled_at = NULL,
            settled = true, settled_since = p_now, body = NULL
        FROM unnest(p_ids, p_fences, p_states) AS given (id, fence, state),
            LATERAL (SELECT ctid FROM idem_follow_ups WHERE id = given.id AND settled_since IS NULL LIMIT 1) AS seen (address)
        WHERE given.state = 'delivered' AND f.ctid = seen.address
          AND coalesce(f.fence = given.fence AND f.due_from > p_now AND f.line IS NULL, false)
          AND num_nonnulls(f.error, f.retried_by) = 0
        RETURNING f.id, f.account, f.user_id, f.operation, f.key, CASE WHEN f.delay_ms IS NULL THEN f.position END AS position)
    SELECT coalesce(array_agg(id), '{}'), array_agg(account), array_agg(user_id), array_agg(operation), array_agg(key), array_agg(position)
    INTO ids, accounts, users, operations, keys, positions FROM done;
    -- A statement of its own, whose snapshot has what a job added while the one above waited.
    WITH promoted AS (
        UPDATE idem_follow_ups f SET due_from = p_now, scheduled_at = p_now
        FROM unnest(accounts, users, operations, keys, positions) AS done (account, user_id, operation, key, position),
            LATERAL (
                SELECT ctid FROM idem_follow_ups
                WHERE (account, user_id, operation, key) = (done.account, done.user_id, done.operation, done.key)
                  AND position > done.position AND line IS NULL AND delay_ms IS NULL
                ORDER BY position LIMIT 1) AS seen (address)
        WHERE f.ctid = seen.address AND coalesce(f.state = 'pending' AND f.due_from IS NULL, false)
        RETURNING f.topic)
    SELECT array_agg(topic) INTO released FROM promoted;
END $$;

-- Applies each settlement whose condition is met, and counts them. An operator's has no request or
-- fence. One that is given back has the state 'unstarted', and a retry that has to find it stuck
-- has 'unstuck'.
CREATE OR REPLACE FUNCTION idem_settle(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[],
    p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors bytea[], p_sent bigint[], p_by bytea[],
    OUT applied bigint, OUT released text[], OUT unfinished boolean
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now constant timestamptz := idem_now();
    given record;
    tenant idem_requests.account%TYPE;
    due timestamptz;
    stays_open boolean;
    unstarted boolean;
    if_stuck boolean;
    done record;
    line_accounts text[] := '{}';
    lines text[] := '{}';
    places bigint[] := '{}';
    addresses tid[] := '{}';
    changed text[] := '{}';
    delivered text[];
    topics text[];
BEGIN
    SELECT * INTO delivered, released FROM idem_settle_delivered(p_ids, p_fences, p_states, now);
    applied := cardinality(delivered);
    unfinished := false;
    IF applied = cardinality(p_ids) THEN
        RETURN;
    END IF;
    FOR given IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_ids, p_fences, p_states, p_due_ms, p_errors, p_sent, p_by)
            AS s (account, user_id, operation, key, id, fence, state, due_ms, error, sent, retried_by)
        WHERE id NOT IN (SELECT unnest(delivered))
    LOOP
        IF given.account IS NULL THEN
            SELECT account, user_id, operation, key INTO given.account, given.user_id, given.operation, given.key
            FROM idem_follow_ups WHERE id = given.id AND settled_since IS NULL;
            CONTINUE WHEN NOT FOUND;
        END IF;
        tenant := given.account;
        due := now + idem_span(given.due_ms);
        unstarted := given.state = 'unstarted';
        if_stuck := given.state = 'unstuck';
        given.state := CASE WHEN unstarted OR if_stuck THEN 'pending' ELSE given.state END;
        stays_open := given.state IN ('pending', 'dead');
        UPDATE idem_follow_ups
        SET state = given.state, error = coalesce(given.error, error), retried_by = coalesce(given.retried_by, retried_by),
            sent = coalesce(sent, attempts) + CASE WHEN given.fence IS NULL THEN 0 ELSE given.sent - coalesce(leased, 1) END, leased = NULL,
            -- The sum is made in UTC so that it is IMMUTABLE, which rule 3 of hooks.sql asks.
            due_from = CASE WHEN unstarted
                THEN least(timezone('UTC', timezone('UTC', created_at) + coalesce(delay_ms, 0) * interval '1 ms'), due) ELSE due END,
            scheduled_at = CASE WHEN given.due_ms IS NOT NULL THEN now END, fence = fence + 1,
            attempts = CASE WHEN given.fence IS NULL AND stays_open THEN 0 ELSE attempts - unstarted::integer END,
            settled = NOT stays_open, settled_since = CASE WHEN NOT stays_open THEN now END,
            body = CASE WHEN stays_open THEN body END
        FROM (SELECT) w
        WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
          AND id = given.id AND settled_since IS NULL
          AND coalesce(CASE WHEN given.fence IS NULL THEN state = 'dead' OR due_from IS NOT NULL
                            ELSE fence = given.fence AND due_from > now END, false)
          AND (NOT if_stuck OR state = 'dead' OR coalesce(attempts > 0 AND error IS NOT NULL AND (leased IS NULL OR due_from <= now), false))
        RETURNING ctid AS address, topic, position, line, place, delay_ms, num_nonnulls(error, retried_by) > 0 AS has_past INTO done;
        CONTINUE WHEN NOT FOUND;
        changed := changed || given.account;
        IF due IS NOT NULL THEN
            released := released || done.topic;
        END IF;
        CONTINUE WHEN stays_open;
        IF done.has_past THEN
            PERFORM idem_forget_errors(given.account, given.user_id, given.operation, given.key);
            -- That may have moved the row.
            SELECT ctid INTO done.address FROM idem_follow_ups
            WHERE (account, user_id, operation, key, position) = (tenant, given.user_id, given.operation, given.key, done.position);
        END IF;
        IF done.line IS NOT NULL THEN
            line_accounts := line_accounts || given.account;
            lines := lines || done.line;
            places := places || done.place;
            addresses := addresses || done.address;
        END IF;
        CONTINUE WHEN done.line IS NOT NULL OR done.delay_ms IS NOT NULL;
        -- A statement of its own, as in idem_settle_delivered.
        UPDATE idem_follow_ups SET due_from = now, scheduled_at = now
        WHERE state = 'pending' AND due_from IS NULL
          AND (account, user_id, operation, key, position) = (tenant, given.user_id, given.operation, given.key, (
              SELECT position FROM idem_follow_ups
              WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
                AND position > done.position AND line IS NULL AND delay_ms IS NULL
              ORDER BY position LIMIT 1))
        RETURNING ARRAY[topic] INTO topics;
        released := released || topics;
    END LOOP;
    -- Lines come after all the follow-ups, as they do in a job's receipt, or the two would deadlock.
    FOR done IN SELECT * FROM unnest(line_accounts, lines, places, addresses) AS l (account, line, place, address) LOOP
        tenant := done.account;
        topics := idem_advance_line(done.account, done.line, done.place, now);
        released := released || topics;
        IF topics IS NULL THEN
            unfinished := true;
            UPDATE idem_follow_ups SET scheduled_at = 'infinity' WHERE account = tenant AND ctid = done.address;
        END IF;
    END LOOP;
    PERFORM idem_before_commit(changed);
    applied := applied + cardinality(changed);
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

-- Takes the body and the error of each that is unsettled, and counts those that a relay has.
CREATE OR REPLACE FUNCTION idem_blank(p_accounts text[], p_ids text[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now constant timestamptz := idem_now();
    tenant idem_requests.account%TYPE;
    given record;
    is_leased boolean;
    counted bigint := 0;
BEGIN
    FOR given IN SELECT * FROM unnest(p_accounts, p_ids) AS b (account, id) LOOP
        tenant := given.account;
        UPDATE idem_follow_ups SET body = '', error = NULL WHERE account = tenant AND id = given.id AND settled_since IS NULL
        RETURNING leased IS NOT NULL AND due_from > now INTO is_leased;
        counted := counted + (is_leased IS TRUE)::integer;
    END LOOP;
    PERFORM idem_before_commit(p_accounts);
    RETURN counted;
END $$;
