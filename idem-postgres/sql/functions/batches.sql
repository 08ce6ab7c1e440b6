
-- The record of a request that a batch did not win.
CREATE OR REPLACE FUNCTION idem_stored(p_account text, p_user text, p_operation text, p_key text)
RETURNS bytea[] LANGUAGE plpgsql SET plan_cache_mode = auto AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    stored record;
BEGIN
    SELECT r INTO stored FROM idem_requests r WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    RETURN idem_record(stored.r);
END $$;

-- Claims many requests with one insert, in the order given, and reports on each in that order as
-- idem_claim_key does. The rows are the locks: advisory ones would use up shared memory.
-- An empty xmin means that the account is not canonical. It stops once the results and payloads
-- that it has found pass p_room bytes.
CREATE OR REPLACE FUNCTION idem_claim_keys(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[],
    p_busy_ms bigint, p_hold_ms bigint, p_room bigint
) RETURNS SETOF bytea[] LANGUAGE plpgsql
SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    now constant timestamptz := idem_now();
    addresses text[];
    writers text[];
    unfenced text;
    horizons jsonb;
    report bytea[];
BEGIN
    IF idem_is_distributed() THEN
        SELECT * INTO addresses, writers
        FROM idem_claim_each(p_accounts, p_users, p_operations, p_keys, p_keep_ms, p_busy_ms, p_hold_ms, now);
    ELSE
        WITH asked AS (
            SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_keep_ms)
            WITH ORDINALITY AS a (account, user_id, operation, key, keep_ms, n)
        ), won AS (
            INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
            SELECT account, user_id, operation, key, 'completed', now, now + idem_span(keep_ms) FROM asked ORDER BY n
            ON CONFLICT DO NOTHING
            RETURNING account, user_id, operation, key, ctid::text AS address, CASE WHEN idem_returns_xmin() THEN xmin::text END AS inserter
        )
        -- Only a full join is sure not to be a nested loop.
        SELECT array_agg(address ORDER BY n), array_agg(inserter ORDER BY n) INTO addresses, writers
        FROM asked FULL JOIN won USING (account, user_id, operation, key);
    END IF;

    SELECT jsonb_object_agg(name, idem_ms(CASE current_setting('transaction_isolation')
        WHEN 'read committed' THEN (SELECT horizon FROM idem_horizons WHERE operation = name)
        ELSE idem_current_horizon(name) END))
    INTO horizons FROM (SELECT DISTINCT unnest(p_operations)) AS o (name);
    unfenced := idem_guard_transaction(p_hold_ms);

    FOR report IN
        SELECT ARRAY[textsend(a.address), textsend(coalesce(a.writer, idem_writer(a.account, a.address::tid)::text)),
                     textsend(unfenced), NULL, int8send(idem_ms(now)),
                     int8send((horizons ->> a.operation)::bigint)]
            || CASE WHEN coalesce(a.address, a.writer) IS NULL THEN idem_stored(a.account, a.user_id, a.operation, a.key)
                    ELSE ARRAY[NULL::bytea] END
        FROM unnest(p_accounts, p_users, p_operations, p_keys, addresses, writers)
            WITH ORDINALITY AS a (account, user_id, operation, key, address, writer, n)
        ORDER BY n
    LOOP
        p_room := p_room - coalesce(length(report[12]), 0) - coalesce(length(report[13]), 0);
        IF p_room < 0 THEN
            RAISE 'the results that the batch would replay are too large' USING ERRCODE = 'ID008';
        END IF;
        RETURN NEXT report;
    END LOOP;
END $$;

-- Writes the receipts of a batch's claimed rows, and deletes those that have no result. Each
-- follow-up gives the number of its request, from 1, and they come in order. Returns
-- idem_standby_of(p_involved), which has the accounts of its replays too.
CREATE OR REPLACE FUNCTION idem_receipt_batch(
    p_involved text[], p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows text[], p_writers text[],
    p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[],
    p_requests bigint[], p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[],
    p_waits bigint[]
) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET row_security = off SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    guard refcursor := 'idem_guard';
    writer constant xid := p_writers[1];
    now constant timestamptz := idem_now();
    first_position constant bigint := idem_first_position();
    ignored text := idem_make_durable();
    places bigint[];
    written bigint;
    deleted bigint;
BEGIN
    CLOSE guard;
    IF num_nonnulls(VARIADIC p_lines) > 0 THEN
        places := idem_take_places(p_accounts, p_requests, p_lines);
    END IF;
    IF idem_is_distributed() THEN
        PERFORM idem_receipt_each(
            p_accounts, p_users, p_operations, p_keys, p_rows, p_writers, p_references, p_fingerprints, p_results, p_payloads,
            p_requests, p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_waits, places);
        RETURN idem_before_commit(p_involved);
    END IF;

    written := idem_write_results(writer, p_accounts, p_rows::tid[], p_references, p_fingerprints, p_results, p_payloads);
    DELETE FROM idem_requests WHERE xmin = writer AND ctid = ANY (ARRAY(
        SELECT address::tid FROM unnest(p_rows, p_results) AS g (address, result) WHERE result IS NULL
    )) AND result IS NULL;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    IF written + deleted <> cardinality(p_rows) THEN
        PERFORM idem_refuse_receipt();
    END IF;

    INSERT INTO idem_references (account, reference, user_id, operation, key)
    SELECT * FROM unnest(p_accounts, p_references, p_users, p_operations, p_keys) AS g (account, reference)
    WHERE reference IS NOT NULL ON CONFLICT DO NOTHING;
    INSERT INTO idem_follow_ups (
        account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, scheduled_at)
    SELECT account, user_id, operation, key, first_position + n, id, topic, body, line, place, delay_ms,
        now, scheduled + idem_span(coalesce(delay_ms, 0)), scheduled
    FROM (
        SELECT *, CASE WHEN waits = 0 AND coalesce(place, 1) = 1 THEN now END AS scheduled
        FROM unnest(p_requests, p_ids, p_topics, p_bodies, p_lines, places, p_delays_ms, p_waits)
            WITH ORDINALITY AS f (request, id, topic, body, line, place, delay_ms, waits, n)
    ) f JOIN unnest(p_accounts, p_users, p_operations, p_keys)
        WITH ORDINALITY AS g (account, user_id, operation, key, request) USING (request);
    RETURN idem_has_standby();
END $$;

-- The settings leave one plan, which fetches each row by its address.
CREATE OR REPLACE FUNCTION idem_write_results(
    p_writer xid, p_accounts text[], p_rows tid[], p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[]
) RETURNS bigint LANGUAGE plpgsql
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_indexscan = off SET enable_bitmapscan = off AS $$
DECLARE
    written bigint;
BEGIN
    UPDATE idem_requests r SET reference = g.reference, fingerprint = g.fingerprint, result = g.result, payload = g.payload
    FROM unnest(p_accounts, p_rows, p_references, p_fingerprints, p_results, p_payloads)
        AS g (account, address, reference, fingerprint, result, payload)
    WHERE r.account = g.account AND r.ctid = g.address AND r.xmin = p_writer AND g.result IS NOT NULL;
    GET DIAGNOSTICS written = ROW_COUNT;
    RETURN written;
END $$;
