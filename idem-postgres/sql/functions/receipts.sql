
-- COMMIT is already queued behind a receipt, so every failure has to raise. Closing the guard fails
-- unless this is still the transaction that made the claim. Both kinds return idem_standby_of().
--
-- The row is found by its address, which takes no predicate lock under SERIALIZABLE. Another
-- partition, or another schema's ledger, has a row at the same address, but not with this xmin.

CREATE OR REPLACE FUNCTION idem_refuse_receipt() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the handler changed its own row in idem_requests, or the search path' USING ERRCODE = 'ID002';
END $$;

-- For a request that adds only its result to what the claim wrote, which is cheaper.
CREATE OR REPLACE FUNCTION idem_receipt_plain(p_account text, p_row text, p_writer text, p_fingerprint bytea, p_result bytea)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    guard refcursor := 'idem_guard';
    tenant idem_requests.account%TYPE := p_account;
    address constant tid := p_row;
    writer constant xid := p_writer;
    ignored text := idem_make_durable();
BEGIN
    CLOSE guard;
    UPDATE idem_requests SET fingerprint = p_fingerprint, result = p_result FROM (SELECT) w
    WHERE account = tenant AND ctid = address AND xmin = writer;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt();
    END IF;
    RETURN idem_before_commit(ARRAY[p_account]);
END $$;

-- A hook.
CREATE OR REPLACE FUNCTION idem_put_checkpoint(
    p_account text, p_user text, p_operation text, p_key text, p_position bigint, p_content bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO idem_checkpoints (account, user_id, operation, key, position, content)
    VALUES (p_account, p_user, p_operation, p_key, p_position, p_content)
    ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = excluded.content;
END $$;

-- With no guard named, it is one part of a transaction, and returns the row's new xmin.
CREATE OR REPLACE FUNCTION idem_receipt(
    p_guard text, p_account text, p_user text, p_operation text, p_key text, p_row text, p_writer text,
    p_state text, p_reference text, p_keep_ms bigint, p_due_ms bigint,
    p_fingerprint bytea, p_result bytea, p_payload bytea, p_journal bytea,
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_positions bigint[], p_checkpoints bytea[], p_version bigint, p_jobs bytea[]
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    guard refcursor := p_guard;
    tenant idem_requests.account%TYPE := p_account;
    address constant tid := p_row;
    writer constant xid := p_writer;
    now constant timestamptz := idem_now();
    ignored text := idem_make_durable();
    rewriter xid;
    earlier_reference text;
    last_position bigint;
    expires constant timestamptz := now + idem_span(p_keep_ms);
    due constant timestamptz := now + idem_span(p_due_ms);
BEGIN
    IF p_guard IS NOT NULL THEN
        CLOSE guard;
    END IF;
    IF p_journal IS NOT NULL AND p_reference IS NOT NULL THEN
        SELECT reference INTO earlier_reference FROM idem_requests
        WHERE account = tenant AND ctid = address AND xmin = writer;
        IF earlier_reference <> p_reference THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key) = (tenant, earlier_reference, p_user, p_operation, p_key);
        END IF;
    END IF;
    IF p_journal IS NOT NULL AND p_state IN ('completed', 'failed') THEN
        DELETE FROM idem_checkpoints WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    ELSIF cardinality(p_positions) > 0 THEN
        FOR i IN 1 .. cardinality(p_positions) LOOP
            PERFORM idem_put_checkpoint(p_account, p_user, p_operation, p_key, p_positions[i], p_checkpoints[i]);
        END LOOP;
    END IF;
    UPDATE idem_requests
    SET state = p_state, reference = p_reference, fingerprint = p_fingerprint, result = p_result,
        payload = p_payload, journal = p_journal, version = p_version, expires_at = coalesce(expires_at, expires),
        due_from = due, scheduled_at = CASE WHEN p_due_ms IS NOT NULL THEN now END
    FROM (SELECT) w WHERE account = tenant AND ctid = address AND xmin = writer
    RETURNING xmin INTO rewriter;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt();
    END IF;
    IF p_reference IS NOT NULL AND p_reference IS DISTINCT FROM earlier_reference THEN
        INSERT INTO idem_references (account, reference, user_id, operation, key)
        VALUES (tenant, p_reference, p_user, p_operation, p_key)
        ON CONFLICT DO NOTHING;
    END IF;
    IF cardinality(p_jobs) > 0 THEN
        ignored := idem_start_jobs(p_jobs, now);
    END IF;
    IF cardinality(p_ids) > 0 THEN
        -- Only a job can have follow-ups from an earlier commit.
        IF p_journal IS NOT NULL THEN
            SELECT * INTO last_position, p_waits
            FROM idem_follow_earlier(p_account, p_user, p_operation, p_key, p_lines, p_delays_ms, p_waits);
        END IF;
        ignored := idem_add_follow_ups(
            ARRAY[p_account], ARRAY[p_user], ARRAY[p_operation], ARRAY[p_key], array_fill(1::bigint, ARRAY[cardinality(p_ids)]),
            p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_waits, last_position, now);
    END IF;
    RETURN CASE WHEN p_guard IS NOT NULL THEN idem_before_commit(ARRAY[p_account]) ELSE rewriter::text::bigint END;
END $$;
