
-- COMMIT is already queued behind a receipt, so every failure has to raise. Closing the guard fails
-- unless this is still the transaction that made the claim. Both kinds return idem_standby_of().
--
-- The row is found by its address, which takes no predicate lock under SERIALIZABLE. Another
-- partition, or another schema's ledger, has a row at the same address, but not with this xmin.
--
-- A worker logs the text of a statement that fails. Citus writes the parameters into that text if it
-- takes its fast path and the account is one of them. So here an UPDATE has a FROM, which keeps it off
-- that path, and an INSERT names its account by a literal.

CREATE OR REPLACE FUNCTION idem_refuse_receipt() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the handler changed its own row in idem_requests, or the search path' USING ERRCODE = 'ID002';
END $$;

CREATE OR REPLACE FUNCTION idem_before_commit(p_accounts text[]) RETURNS bigint LANGUAGE sql AS $$
    SELECT CASE WHEN idem_is_distributed() THEN coalesce(idem_refuse_plain_writes(), idem_standby_of(p_accounts))
                ELSE idem_has_standby() END
$$;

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

-- Where a request's follow-ups start. It is the time, since a request that was deleted by hand may
-- have left some.
CREATE OR REPLACE FUNCTION idem_first_position() RETURNS bigint LANGUAGE sql
AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1e6)::bigint $$;

-- With no guard named, it is one part of a transaction, and returns null. A batch takes the places
-- in its lines beforehand.
CREATE OR REPLACE FUNCTION idem_receipt(
    p_guard text, p_account text, p_user text, p_operation text, p_key text, p_row text, p_writer text,
    p_state text, p_reference text, p_keep_ms bigint, p_due_ms bigint,
    p_fingerprint bytea, p_result bytea, p_payload bytea, p_journal bytea,
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_positions bigint[], p_checkpoints bytea[], p_places bigint[] DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    guard refcursor := p_guard;
    tenant idem_requests.account%TYPE := p_account;
    address constant tid := p_row;
    writer constant xid := p_writer;
    now constant timestamptz := idem_now();
    ignored text := idem_make_durable();
    earlier_reference text;
    last_position bigint;
    last_in_line bigint;
    must_wait boolean;
    places bigint[] := p_places;
    expires constant timestamptz := now + idem_span(p_keep_ms);
    due timestamptz := now + idem_span(p_due_ms);
    scheduled timestamptz;
BEGIN
    IF p_guard IS NOT NULL THEN
        CLOSE guard;
    END IF;
    IF p_journal IS NOT NULL THEN
        SELECT reference INTO earlier_reference FROM idem_requests
        WHERE account = tenant AND ctid = address AND xmin = writer;
        IF earlier_reference <> p_reference THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key) = (tenant, earlier_reference, p_user, p_operation, p_key);
        END IF;
        IF p_state IN ('completed', 'failed') THEN
            DELETE FROM idem_checkpoints WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
        END IF;
        FOR i IN 1 .. cardinality(p_positions) LOOP
            IF idem_is_distributed() THEN
                EXECUTE format('INSERT INTO idem_checkpoints (account, user_id, operation, key, position, content)
                    VALUES (%L, $1, $2, $3, $4, $5)
                    ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = $5', tenant)
                USING p_user, p_operation, p_key, p_positions[i], p_checkpoints[i];
            ELSE
                INSERT INTO idem_checkpoints (account, user_id, operation, key, position, content)
                VALUES (tenant, p_user, p_operation, p_key, p_positions[i], p_checkpoints[i])
                ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = excluded.content;
            END IF;
        END LOOP;
    END IF;
    UPDATE idem_requests
    SET state = p_state, reference = p_reference, fingerprint = p_fingerprint, result = p_result,
        payload = p_payload, journal = p_journal, expires_at = coalesce(expires_at, expires),
        due_from = due, scheduled_at = CASE WHEN p_due_ms IS NOT NULL THEN now END
    FROM (SELECT) w WHERE account = tenant AND ctid = address AND xmin = writer;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt();
    END IF;
    IF p_reference IS NOT NULL THEN
        INSERT INTO idem_references (account, reference, user_id, operation, key)
        VALUES (tenant, p_reference, p_user, p_operation, p_key)
        ON CONFLICT DO NOTHING;
    END IF;
    IF p_journal IS NOT NULL AND cardinality(p_ids) > 0 THEN
        SELECT max(position) INTO last_position FROM idem_follow_ups
        WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    END IF;
    -- Only a job has earlier follow-ups in its own line. With the last one locked, either its settling
    -- is seen here, or that settling waits and then sees the new ones. Only a change of the primary key
    -- conflicts with this lock, so a failure above READ COMMITTED means that it was settled since the snapshot.
    IF last_position IS NOT NULL THEN
        SELECT position INTO last_in_line FROM idem_follow_ups
        WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key)
          AND line IS NULL AND delay_ms IS NULL
          AND EXISTS (SELECT FROM unnest(p_lines, p_delays_ms) AS a (name, ms) WHERE name IS NULL AND ms IS NULL)
        ORDER BY position DESC LIMIT 1;
        BEGIN
            SELECT NOT settled INTO must_wait FROM idem_follow_ups
            WHERE (account, user_id, operation, key, position) = (tenant, p_user, p_operation, p_key, last_in_line)
            FOR KEY SHARE;
        EXCEPTION WHEN serialization_failure THEN
            must_wait := false;
        END;
    END IF;
    IF places IS NULL AND num_nonnulls(VARIADIC p_lines) > 0 THEN
        places := idem_take_places(ARRAY[p_account], array_fill(1::bigint, ARRAY[cardinality(p_lines)]), p_lines);
    END IF;
    last_position := coalesce(last_position, idem_first_position());
    FOR i IN 1 .. cardinality(p_ids) LOOP
        scheduled := CASE WHEN p_waits[i] = 1 OR places[i] > 1 THEN NULL
                          WHEN must_wait AND p_lines[i] IS NULL AND p_delays_ms[i] IS NULL THEN NULL ELSE now END;
        due := scheduled + idem_span(coalesce(p_delays_ms[i], 0));
        IF idem_is_distributed() THEN
            EXECUTE format('INSERT INTO idem_follow_ups (
                account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, scheduled_at
            ) VALUES (%L, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)', tenant)
            USING p_user, p_operation, p_key, last_position + i, p_ids[i], p_topics[i], p_bodies[i],
                p_lines[i], places[i], p_delays_ms[i], now, due, scheduled;
        ELSE
            INSERT INTO idem_follow_ups (
                account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, scheduled_at
            ) VALUES (
                tenant, p_user, p_operation, p_key, last_position + i, p_ids[i], p_topics[i], p_bodies[i],
                p_lines[i], places[i], p_delays_ms[i], now, due, scheduled);
        END IF;
    END LOOP;
    RETURN CASE WHEN p_guard IS NOT NULL THEN idem_before_commit(ARRAY[p_account]) END;
END $$;
