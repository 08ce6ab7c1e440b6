
-- The record of a request that a batch did not win.
CREATE OR REPLACE FUNCTION idem_stored(p_account text, p_user text, p_operation text, p_key text)
RETURNS bytea[] LANGUAGE plpgsql SET plan_cache_mode = auto AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    stored record;
BEGIN
    SELECT * INTO stored FROM idem_requests WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    RETURN idem_record(stored);
END $$;

-- A hook. Inserts the claims in the order given, and gives the ctid of each that it won, with its xmin
-- if that comes cheaply. An empty xmin means that no row can have that account.
CREATE OR REPLACE FUNCTION idem_insert_claims(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[],
    p_hold_ms bigint, p_now timestamptz, OUT addresses text[], OUT writers text[]
) LANGUAGE plpgsql AS $$
BEGIN
    WITH asked AS (
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_keep_ms)
        WITH ORDINALITY AS a (account, user_id, operation, key, keep_ms, n)
    ), won AS (
        INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
        SELECT account, user_id, operation, key, 'completed', p_now, p_now + idem_span(keep_ms) FROM asked ORDER BY n
        ON CONFLICT DO NOTHING
        RETURNING account, user_id, operation, key, ctid::text AS address, CASE WHEN idem_returns_xmin() THEN xmin::text END AS inserter
    )
    -- A full join, since the planner cannot run that as a nested loop, which would take quadratic
    -- time.
    SELECT array_agg(address ORDER BY n), array_agg(inserter ORDER BY n) INTO addresses, writers
    FROM asked FULL JOIN won USING (account, user_id, operation, key);
END $$;

-- Claims many requests, and reports on each in the order given. The rows are the locks: advisory ones
-- would use up shared memory. It stops once the records that it has found pass p_room bytes.
CREATE OR REPLACE FUNCTION idem_claim_keys(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[],
    p_busy_ms bigint, p_hold_ms bigint, p_room bigint
) RETURNS SETOF bytea[] LANGUAGE plpgsql
SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    now constant timestamptz := idem_now();
    claims constant record := idem_insert_claims(p_accounts, p_users, p_operations, p_keys, p_keep_ms, p_hold_ms, now);
    exposed text;
    horizons jsonb;
    asked record;
    stored bytea[];
BEGIN
    SELECT jsonb_object_agg(name, idem_ms(CASE current_setting('transaction_isolation')
        WHEN 'read committed' THEN (SELECT horizon FROM idem_horizons WHERE operation = name)
        ELSE idem_current_horizon(name) END))
    INTO horizons FROM (SELECT DISTINCT unnest(p_operations)) AS o (name);
    exposed := idem_guard_transaction(p_hold_ms);

    FOR asked IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, claims.addresses, claims.writers)
            AS a (account, user_id, operation, key, address, writer)
    LOOP
        stored := NULL;
        IF asked.address IS NULL AND asked.writer IS NULL THEN
            stored := idem_stored(asked.account, asked.user_id, asked.operation, asked.key);
            -- Its result and its payload.
            p_room := p_room - coalesce(length(stored[6]), 0) - coalesce(length(stored[7]), 0);
            IF p_room < 0 THEN
                RAISE 'the results that the batch would replay are too large' USING ERRCODE = 'ID008';
            END IF;
        END IF;
        RETURN NEXT idem_report(
            now, asked.address, coalesce(asked.writer, idem_writer(asked.account, asked.address::tid)::text), exposed,
            p_horizon => idem_time((horizons ->> asked.operation)::bigint), p_record => stored);
    END LOOP;
END $$;

-- A hook. Writes the receipts of a batch's claimed rows, and deletes those that have no result. The
-- settings leave one plan, which fetches each row by its address.
CREATE OR REPLACE FUNCTION idem_write_results(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows tid[], p_writers xid[],
    p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[]
) RETURNS void LANGUAGE plpgsql
SET enable_hashjoin = off SET enable_mergejoin = off SET enable_indexscan = off SET enable_bitmapscan = off AS $$
DECLARE
    writer constant xid := p_writers[1];
    written bigint;
    deleted bigint;
BEGIN
    UPDATE idem_requests r SET reference = g.reference, fingerprint = g.fingerprint, result = g.result, payload = g.payload
    FROM unnest(p_accounts, p_rows, p_references, p_fingerprints, p_results, p_payloads)
        AS g (account, address, reference, fingerprint, result, payload)
    WHERE r.account = g.account AND r.ctid = g.address AND r.xmin = writer AND g.result IS NOT NULL;
    GET DIAGNOSTICS written = ROW_COUNT;
    DELETE FROM idem_requests WHERE xmin = writer AND ctid = ANY (ARRAY(
        SELECT address FROM unnest(p_rows, p_results) AS g (address, result) WHERE result IS NULL
    )) AND result IS NULL;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    IF written + deleted <> cardinality(p_rows) THEN
        PERFORM idem_refuse_receipt();
    END IF;
    INSERT INTO idem_references (account, reference, user_id, operation, key)
    SELECT * FROM unnest(p_accounts, p_references, p_users, p_operations, p_keys) AS g (account, reference)
    WHERE reference IS NOT NULL ON CONFLICT DO NOTHING;
END $$;

-- Ends a batch. p_involved has the accounts of its claims and of its replays, whose standbys the
-- commit has to wait for.
CREATE OR REPLACE FUNCTION idem_receipt_batch(
    p_involved text[], p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows text[], p_writers text[],
    p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[],
    p_requests bigint[], p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[],
    p_waits bigint[], p_jobs bytea[]
) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET row_security = off SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    guard refcursor := 'idem_guard';
    ignored text := idem_make_durable();
BEGIN
    CLOSE guard;
    PERFORM idem_write_results(p_accounts, p_users, p_operations, p_keys, p_rows::tid[], p_writers::xid[],
                               p_references, p_fingerprints, p_results, p_payloads);
    ignored := idem_start_jobs(p_jobs, idem_now());
    ignored := idem_add_follow_ups(p_accounts, p_users, p_operations, p_keys, p_requests,
                                   p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_waits, NULL, idem_now());
    RETURN idem_before_commit(p_involved);
END $$;
