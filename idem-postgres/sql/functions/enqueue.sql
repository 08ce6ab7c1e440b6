
-- Storing new follow-ups. They come as arrays, in which p_requests has the index of each one's request,
-- and p_waits is 1 for one that the ledger has put behind another.

-- Only the first follow-up of a line is scheduled.
CREATE OR REPLACE FUNCTION idem_scheduled_at(p_waits bigint, p_place bigint, p_now timestamptz) RETURNS timestamptz
LANGUAGE sql IMMUTABLE AS $$ SELECT CASE WHEN p_waits = 0 AND coalesce(p_place, 1) = 1 THEN p_now END $$;

-- A hook. It forces a generic plan. A custom one would make the arrays constants, and each
-- subscript would then search its array from the start.
CREATE OR REPLACE FUNCTION idem_insert_follow_ups(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_requests bigint[],
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_places bigint[], p_after bigint, p_now timestamptz
) RETURNS text LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO idem_follow_ups (
        account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, scheduled_at, due_from)
    SELECT p_accounts[request], p_users[request], p_operations[request], p_keys[request], p_after + n,
        p_ids[n], p_topics[n], p_bodies[n], p_lines[n], p_places[n], p_delays_ms[n], p_now,
        scheduled, scheduled + idem_span(coalesce(p_delays_ms[n], 0))
    FROM (SELECT n, p_requests[n]::integer AS request, idem_scheduled_at(p_waits[n], p_places[n], p_now) AS scheduled
          FROM (SELECT generate_series(1, cardinality(p_ids))) AS i (n)) f;
    RETURN NULL;
END $$;

-- Stores the follow-ups at the positions after p_after. If that is null it counts from the time in
-- microseconds, and not from zero, since a request that was deleted by hand may have left
-- follow-ups under this id.
CREATE OR REPLACE FUNCTION idem_add_follow_ups(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_requests bigint[],
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_after bigint, p_now timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    places bigint[];
BEGIN
    IF num_nonnulls(VARIADIC p_lines) > 0 THEN
        places := idem_take_places(p_accounts, p_requests, p_lines);
    END IF;
    RETURN idem_insert_follow_ups(
        p_accounts, p_users, p_operations, p_keys, p_requests, p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_waits,
        places, coalesce(p_after, (date_part('epoch', clock_timestamp()) * 1e6)::bigint), p_now);
END $$;

-- Gives a job's last position, and makes the first new follow-up of its own line wait for an earlier one.
--
-- It locks the last follow-up of that line. Either it then sees that one as settled, or the
-- settlement waits for this commit and sees the new ones. Only a change of the primary key
-- conflicts with the lock, and only settling changes that key. So a serialisation failure here
-- means that the follow-up was settled since the snapshot.
CREATE OR REPLACE FUNCTION idem_follow_earlier(
    p_account text, p_user text, p_operation text, p_key text, p_lines text[], p_delays_ms bigint[],
    OUT last_position bigint, INOUT waits bigint[]
) LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    first_new bigint;
    last_in_line bigint;
    is_open boolean;
BEGIN
    SELECT max(position) INTO last_position FROM idem_follow_ups
    WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    SELECT min(n) INTO first_new FROM unnest(p_lines, p_delays_ms) WITH ORDINALITY AS f (line, delay_ms, n)
    WHERE line IS NULL AND delay_ms IS NULL;
    IF last_position IS NULL OR first_new IS NULL THEN
        RETURN;
    END IF;
    SELECT position INTO last_in_line FROM idem_follow_ups
    WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key) AND line IS NULL AND delay_ms IS NULL
    ORDER BY position DESC LIMIT 1;
    BEGIN
        SELECT NOT settled INTO is_open FROM idem_follow_ups
        WHERE (account, user_id, operation, key, position) = (tenant, p_user, p_operation, p_key, last_in_line)
        FOR KEY SHARE;
    EXCEPTION WHEN serialization_failure THEN
        is_open := false;
    END;
    IF is_open THEN
        waits[first_new] := 1;
    END IF;
END $$;
