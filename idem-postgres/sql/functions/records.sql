
-- If the request is a tombstone, its settled follow-ups lose their errors and who retried them.
CREATE OR REPLACE FUNCTION idem_forget_errors(p_account text, p_user text, p_operation text, p_key text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
BEGIN
    UPDATE idem_follow_ups SET error = NULL, retried_by = NULL
    WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key) AND settled AND num_nonnulls(error, retried_by) > 0
      AND EXISTS (SELECT FROM idem_requests r
                  WHERE (r.account, r.user_id, r.operation, r.key) = (tenant, p_user, p_operation, p_key) AND r.state = 'expired');
END $$;

-- Changes each of these requests that meets the change's condition, in order, and counts them.
CREATE OR REPLACE FUNCTION idem_change(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_change text, p_ms bigint
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now constant timestamptz := idem_now();
    created_by constant timestamptz := CASE p_change WHEN 'delete' THEN idem_time(p_ms) END;
    keep constant interval := CASE p_change WHEN 'stamp' THEN idem_span(p_ms) END;
    req record;
    tenant idem_requests.account%TYPE;
    deleted_reference text;
    is_changed boolean;
    changed text[] := '{}';
BEGIN
    FOR req IN SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys) AS i (account, user_id, operation, key) LOOP
        tenant := req.account;
        IF p_change = 'stamp' THEN
            -- The sum is made in UTC so that it is IMMUTABLE, as Citus needs of a change.
            UPDATE idem_requests SET expires_at = (created_at AT TIME ZONE 'UTC' + keep) AT TIME ZONE 'UTC'
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key)
              AND state IN ('completed', 'failed') AND expires_at IS NULL;
        ELSIF p_change = 'delete' THEN
            DELETE FROM idem_requests
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key)
              AND (state IN ('expired', 'voided') OR expires_at <= now) AND created_at <= created_by
              AND NOT EXISTS (
                  SELECT FROM idem_follow_ups f WHERE (NOT f.settled OR f.scheduled_at IS NOT NULL)
                  AND left(f.topic, 1) <> chr(1) -- not a wake
                  AND (f.account, f.user_id, f.operation, f.key) = (tenant, req.user_id, req.operation, req.key))
            RETURNING reference INTO deleted_reference;
        ELSE
            UPDATE idem_requests
            SET state = 'expired', expires_at = least(expires_at, now),
                fingerprint = NULL, result = NULL, payload = NULL, journal = NULL
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key)
              -- The coalesce keeps the planner from finding the row through the index of deadlines.
              AND state IN ('completed', 'failed') AND (p_change = 'erase' OR coalesce(expires_at <= now, false));
        END IF;
        is_changed := FOUND;
        IF p_change = 'erase' THEN
            PERFORM idem_forget_errors(req.account, req.user_id, req.operation, req.key);
        END IF;
        CONTINUE WHEN NOT is_changed;
        changed := changed || req.account;
        IF p_change = 'delete' THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key)
                = (tenant, deleted_reference, req.user_id, req.operation, req.key);
            DELETE FROM idem_follow_ups
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key);
        END IF;
    END LOOP;
    PERFORM idem_before_commit(changed);
    RETURN cardinality(changed);
END $$;

-- Deletes a held request that is no job, and counts it.
CREATE OR REPLACE FUNCTION idem_release(p_account text, p_user text, p_operation text, p_key text, p_created_ms bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    created constant timestamptz := idem_time(p_created_ms);
BEGIN
    tenant := idem_account(p_account, tenant);
    PERFORM idem_before_commit(ARRAY[p_account]);
    DELETE FROM idem_requests WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key)
      AND state = 'held' AND journal IS NULL AND created_at = created;
    RETURN FOUND::integer;
END $$;

-- Stores an operator's action, and counts it. One whose id is taken is left as it is.
CREATE OR REPLACE FUNCTION idem_add_action(p_id text, p_account text, p_content bytea, p_count bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now constant timestamptz := idem_now();
BEGIN
    INSERT INTO idem_actions (id, at, target_account, content, count) VALUES (p_id, now, p_account, p_content, p_count)
    ON CONFLICT DO NOTHING;
    RETURN FOUND::integer;
END $$;
