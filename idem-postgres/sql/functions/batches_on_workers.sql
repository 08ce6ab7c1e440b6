
-- A distributed ledger takes a batch a row at a time. Citus would run one insert's rows in no
-- order, which deadlocks, and would commit even one account's in two phases.

CREATE OR REPLACE FUNCTION idem_claim_each(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[],
    p_busy_ms bigint, p_hold_ms bigint, p_now timestamptz, OUT addresses text[], OUT writers text[]
) LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    asked record;
    worker_timeout text;
    address text;
    writer text;
BEGIN
    FOR asked IN
        SELECT *, p_now + idem_span(keep_ms) AS expires FROM unnest(p_accounts, p_users, p_operations, p_keys, p_keep_ms)
        WITH ORDINALITY AS a (account, user_id, operation, key, keep_ms, n)
    LOOP
        address := NULL;
        writer := '';
        IF idem_is_canonical(asked.account, pg_typeof(tenant)) THEN
            tenant := asked.account;
            IF asked.account IS DISTINCT FROM p_accounts[asked.n - 1] THEN
                worker_timeout := idem_swap_lock_timeout(asked.account, p_busy_ms::text);
            END IF;
            INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
            VALUES (tenant, asked.user_id, asked.operation, asked.key, 'completed', p_now, asked.expires)
            ON CONFLICT DO NOTHING RETURNING ctid, xmin INTO address, writer;
            IF asked.account IS DISTINCT FROM p_accounts[asked.n + 1] THEN
                PERFORM idem_hold_worker(asked.account, NULL, p_hold_ms, worker_timeout);
            END IF;
        END IF;
        addresses[asked.n] := address;
        writers[asked.n] := writer;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idem_receipt_each(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows text[], p_writers text[],
    p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[], p_requests bigint[],
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_places bigint[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    g record;
BEGIN
    FOR g IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_rows::tid[], p_writers::xid[],
                             p_references, p_fingerprints, p_results, p_payloads)
            WITH ORDINALITY AS r (account, user_id, operation, key, address, writer, reference, fingerprint, result, payload, request)
        FULL JOIN (
            SELECT request, array_agg(id ORDER BY n) AS ids, array_agg(topic ORDER BY n) AS topics,
                   array_agg(body ORDER BY n) AS bodies, array_agg(line ORDER BY n) AS lines,
                   array_agg(delay_ms ORDER BY n) AS delays, array_agg(waits ORDER BY n) AS waits,
                   array_agg(place ORDER BY n) AS places
            FROM unnest(p_requests, p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_waits, p_places)
                WITH ORDINALITY AS f (request, id, topic, body, line, delay_ms, waits, place, n)
            GROUP BY request) f USING (request)
    LOOP
        IF g.result IS NOT NULL THEN
            PERFORM idem_receipt(
                NULL, g.account, g.user_id, g.operation, g.key, g.address::text, g.writer::text, 'completed', g.reference,
                NULL, NULL, g.fingerprint, g.result, g.payload, NULL, coalesce(g.ids, '{}'), g.topics, g.bodies, g.lines, g.delays,
                g.waits, NULL, NULL, g.places);
            CONTINUE;
        END IF;
        tenant := g.account;
        DELETE FROM idem_requests WHERE account = tenant AND ctid = g.address AND xmin = g.writer AND result IS NULL;
        IF NOT FOUND THEN
            PERFORM idem_refuse_receipt();
        END IF;
    END LOOP;
END $$;
