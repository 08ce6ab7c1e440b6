-- The ledger's tables and functions, format 1. They go into the first schema of the search path.

CREATE FUNCTION idem_schema_version() RETURNS bigint LANGUAGE sql AS 'SELECT 1::bigint';

CREATE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
AS $$ SELECT date_trunc('milliseconds', clock_timestamp()) $$;

CREATE FUNCTION idem_ms(timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', $1) * 1000)::bigint $$;

CREATE FUNCTION idem_span(p_ms bigint) RETURNS interval LANGUAGE sql IMMUTABLE
AS $$ SELECT p_ms * interval '1 ms' $$;

CREATE FUNCTION idem_time(p_ms bigint) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT timestamptz 'epoch' + idem_span(p_ms) $$;

-- No index may cover a column that a receipt changes, or its update stops being heap-only. So the
-- claim already writes the state and the deadline that a plain receipt will have.
CREATE TABLE idem_requests (
    account     text COLLATE "C" NOT NULL,
    user_id     text COLLATE "C" NOT NULL, -- empty when the scope is a whole account
    operation   text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    created_at  timestamptz NOT NULL,
    expires_at  timestamptz,
    due_at      timestamptz,               -- when a running job may be taken over
    state       text NOT NULL,
    reference   text COLLATE "C",
    fingerprint bytea,                     -- the scheme number, then the hash
    result      bytea,
    payload     bytea,
    journal     bytea,                     -- a job's payload, owner and checkpoints
    PRIMARY KEY (account, user_id, operation, key)
);

CREATE INDEX idem_requests_by_deadline ON idem_requests (expires_at)
WHERE expires_at IS NOT NULL AND state <> 'expired';

CREATE INDEX idem_jobs_unfinished ON idem_requests (account, user_id, operation, key)
WHERE state IN ('running', 'held');

CREATE INDEX idem_jobs_due ON idem_requests (operation, due_at) WHERE due_at IS NOT NULL;

-- Every delivery leaves dead entries at the head of the queue's index, so vacuum comes early.
CREATE TABLE idem_follow_ups (
    position   bigint GENERATED ALWAYS AS IDENTITY,
    attempts   bigint NOT NULL DEFAULT 0,
    fence      bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL,
    due_at     timestamptz, -- only on a request's first unsettled row, while that is pending
    settled_at timestamptz,
    id         text COLLATE "C" NOT NULL,
    account    text COLLATE "C" NOT NULL,
    user_id    text COLLATE "C" NOT NULL,
    operation  text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    topic      text COLLATE "C" NOT NULL,
    state      text NOT NULL DEFAULT 'pending',
    error      text,
    body       bytea,
    -- In the key for the lock in idem_receipt. Ask this of one request's rows: with stale statistics,
    -- settled_at IS NULL would let the planner read the index of the whole backlog.
    settled    boolean GENERATED ALWAYS AS (settled_at IS NOT NULL) STORED,
    PRIMARY KEY (account, user_id, operation, key, position, settled)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

CREATE UNIQUE INDEX idem_follow_ups_unsettled ON idem_follow_ups (id) WHERE settled_at IS NULL;
CREATE INDEX idem_follow_ups_due ON idem_follow_ups (topic, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX idem_follow_ups_settled ON idem_follow_ups (topic, settled_at) WHERE settled_at IS NOT NULL;

-- Stands in for an index on idem_requests.reference.
CREATE TABLE idem_references (
    account   text COLLATE "C",
    reference text COLLATE "C",
    user_id   text COLLATE "C",
    operation text COLLATE "C",
    key       text COLLATE "C",
    PRIMARY KEY (account, reference, user_id, operation, key)
);

-- A UUIDv7 key from before its operation's horizon may have been forgotten. Every raise also
-- updates the row with the empty name, by which a claim knows that its snapshot is too old.
CREATE TABLE idem_horizons (operation text COLLATE "C" PRIMARY KEY, horizon timestamptz NOT NULL);
INSERT INTO idem_horizons VALUES ('', 'epoch');

-- Rows for idem_barrier to lock. They mean nothing, and never change.
CREATE TABLE idem_barriers (slot integer PRIMARY KEY);

-- If this session's commits wait for a synchronous standby, a number for this run of the server.
CREATE FUNCTION idem_has_standby() RETURNS bigint LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_standby_names') <> ''
        AND current_setting('synchronous_commit') NOT IN ('off', 'local') AND NOT pg_is_in_recovery()
    THEN idem_ms(pg_postmaster_start_time()) END
$$;

-- Makes this transaction's commit wait until the standby has everything that was visible before it.
CREATE FUNCTION idem_barrier(p_server bigint) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- After a failover, this server and its standby may both lack what was seen on the last one.
    IF p_server <> idem_ms(pg_postmaster_start_time()) THEN
        RAISE 'the server has restarted or been replaced' USING ERRCODE = 'connection_does_not_exist';
    END IF;
    -- A wait that is never begun cannot be cancelled.
    IF NOT EXISTS (SELECT FROM pg_stat_get_wal_senders()) THEN
        RAISE 'no standby is connected' USING ERRCODE = 'connection_does_not_exist';
    END IF;
    -- Only a commit that wrote WAL waits. A row lock writes some, yet leaves no dead row and no change
    -- for logical decoding. A waiting commit outlives its client, so the slots also keep those few.
    INSERT INTO idem_barriers VALUES (floor(random() * 32)) ON CONFLICT (slot) DO UPDATE SET slot = 0 WHERE false;
    RETURN 1;
END $$;

-- Sets a timeout until the transaction ends, unless a stricter one is in force or the server lacks it.
CREATE FUNCTION idem_tighten(p_setting text, p_ms bigint) RETURNS text LANGUAGE sql
AS $$
    SELECT CASE WHEN current_setting(p_setting, true) = '0'
                  OR current_setting(p_setting, true)::interval > idem_span(p_ms)
           THEN set_config(p_setting, p_ms::text, true) END
$$;

CREATE FUNCTION idem_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'this transaction belongs to the ledger, and cannot commit without its receipt'
        USING ERRCODE = 'ID001';
END $$;

-- Prepares the transaction to be handed to a handler, and returns its id.
CREATE FUNCTION idem_hold(p_hold_ms bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    -- A frozen or vanished client must not keep its key.
    ignored := idem_tighten('idle_in_transaction_session_timeout', p_hold_ms);
    ignored := idem_tighten('statement_timeout', p_hold_ms);
    ignored := idem_tighten('transaction_timeout', 2 * p_hold_ms);
    IF version() LIKE '%linux%' THEN
        ignored := set_config('tcp_keepalives_idle', '10', true);
        ignored := set_config('tcp_keepalives_interval', '10', true);
        ignored := set_config('tcp_user_timeout', p_hold_ms::text, true);
        ignored := idem_tighten('client_connection_check_interval', 1000);
    END IF;
    -- COMMIT runs a held cursor to its end, so it fails until the receipt has closed this one.
    EXECUTE 'DECLARE idem_guard NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit()';
    RETURN pg_current_xact_id()::text;
END $$;

-- Queues behind the other attempts at a request, and says whether its turn came. lock_timeout is
-- per lock, so waiting on the row would start afresh each time a holder rolled back.
CREATE FUNCTION idem_await_turn(p_lock bigint, p_wait_ms bigint) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    -- A lock_timeout of zero is for ever.
    IF p_wait_ms <= 0 THEN
        RETURN false;
    END IF;
    PERFORM set_config('lock_timeout', p_wait_ms::text, true);
    PERFORM pg_advisory_xact_lock(p_lock);
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- The next three functions report in one array, since a dozen columns would cost more to parse, plan
-- and describe than the claim takes: the transaction's id and the row's address if it is now held,
-- idem_has_standby() if that matters, the time, the horizon, and this. Its state is null if there
-- is no record.
CREATE FUNCTION idem_record(r idem_requests) RETURNS bytea[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[
        textsend(r.state), textsend(r.reference),
        int8send(idem_ms(r.created_at)), int8send(idem_ms(r.expires_at)), int8send(idem_ms(r.due_at)),
        r.fingerprint, r.result, r.payload, r.journal]
$$;

-- What is committed for a request.
CREATE FUNCTION idem_read(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint)
RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off AS $$
DECLARE
    stored record; -- naming the table's type would lock the table before the timeout is set
    forgotten timestamptz;
BEGIN
    PERFORM set_config('lock_timeout', p_busy_ms::text, true);
    SELECT r INTO stored FROM idem_requests r
    WHERE (account, user_id, operation, key) = (p_account, p_user, p_operation, p_key);
    SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    RETURN ARRAY[NULL, NULL, int8send(idem_has_standby()), int8send(idem_ms(idem_now())), int8send(idem_ms(forgotten))]
        || idem_record(stored.r);
END $$;

-- Claims a request. If it is neither won nor has a record, another attempt still holds it.
-- The SET clause keeps lock_timeout from leaking into the handler.
CREATE FUNCTION idem_claim(
    p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint,
    p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off AS $$
DECLARE
    level constant text := current_setting('transaction_isolation');
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    lock_id bigint;
    spent_ms bigint;
    stored record;
    claimed_at timestamptz;
    address tid;
    forgotten timestamptz;
    -- Reading first keeps a replay from waiting on any lock. Under SERIALIZABLE it would also lock
    -- the index page, and abort other requests whose keys are near.
    must_read boolean := level <> 'serializable';
    gave_up boolean;
BEGIN
    LOOP
        IF must_read THEN
            SELECT r INTO stored FROM idem_requests r
            WHERE (account, user_id, operation, key) = (p_account, p_user, p_operation, p_key);
            IF FOUND OR gave_up THEN
                RETURN ARRAY[NULL, NULL, CASE WHEN FOUND THEN int8send(idem_has_standby()) END,
                             int8send(idem_ms(idem_now())), NULL] || idem_record(stored.r);
            END IF;
        END IF;

        lock_id := hashtextextended(
            concat_ws(chr(31), p_account, p_user, p_operation, p_key), 'idem_requests'::regclass::oid::bigint);
        IF NOT pg_try_advisory_xact_lock(lock_id) THEN
            -- Under SERIALIZABLE the lock's holder may only be replaying, so look before waiting.
            IF NOT must_read THEN
                must_read := true;
                CONTINUE;
            END IF;
            spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
            gave_up := NOT idem_await_turn(lock_id, p_wait_ms - spent_ms);
            spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
            ignored := set_config('lock_timeout', greatest(p_busy_ms - spent_ms, 100)::text, true);
            CONTINUE WHEN gave_up;
        END IF;

        claimed_at := idem_now();
        INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
        VALUES (p_account, p_user, p_operation, p_key, 'completed', claimed_at, claimed_at + idem_span(p_keep_ms))
        ON CONFLICT DO NOTHING
        RETURNING ctid INTO address;
        -- After a conflict the loop reads the winner, or tries again if that has been deleted.
        EXIT WHEN FOUND;
        must_read := true;
    END LOOP;

    -- This inserts nothing and locks nothing, but fails with 40001 if a horizon has been raised
    -- since the snapshot. READ COMMITTED takes a new snapshot for the SELECT.
    IF level <> 'read committed' THEN
        INSERT INTO idem_horizons VALUES ('', 'epoch') ON CONFLICT DO NOTHING;
    END IF;
    SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    RETURN ARRAY[textsend(idem_hold(p_hold_ms)), textsend(address::text), NULL,
                 int8send(idem_ms(claimed_at)), int8send(idem_ms(forgotten)), NULL];
END $$;

-- Locks a record. An upsert finds the row without a predicate lock, and gives it this transaction's
-- xmin for the receipt. What it inserts can never commit.
CREATE FUNCTION idem_lock(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint, p_hold_ms bigint)
RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 AS $$
DECLARE
    address tid;
    stored bytea[];
BEGIN
    PERFORM set_config('lock_timeout', p_busy_ms::text, true);
    INSERT INTO idem_requests AS r (account, user_id, operation, key, state, created_at)
    VALUES (p_account, p_user, p_operation, p_key, 'not_recorded', idem_now())
    ON CONFLICT (account, user_id, operation, key) DO UPDATE SET state = r.state
    RETURNING ctid, CASE WHEN r.state = 'not_recorded' THEN ARRAY[NULL::bytea] ELSE idem_record(r) END
    INTO address, stored;
    RETURN ARRAY[textsend(idem_hold(p_hold_ms)), textsend(address::text), NULL, int8send(idem_ms(idem_now())), NULL]
        || stored;
END $$;

-- Says why a receipt did not find its row.
CREATE FUNCTION idem_refuse_receipt(p_xid text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_current_xact_id_if_assigned()::text IS DISTINCT FROM p_xid THEN
        RAISE 'the transaction that made the claim has ended' USING ERRCODE = 'ID001';
    END IF;
    RAISE 'the handler changed its own row in idem_requests, or the search path' USING ERRCODE = 'ID002';
END $$;

-- idem_receipt for a request that adds only its result to what the claim wrote, which is cheaper.
CREATE FUNCTION idem_receipt_plain(p_xid text, p_row text, p_fingerprint bytea, p_result bytea)
RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    guard refcursor := 'idem_guard';
    address constant tid := p_row;
    ours constant xid := CASE WHEN pg_current_xact_id_if_assigned()::text = p_xid THEN p_xid::xid8::xid END;
BEGIN
    UPDATE idem_requests SET fingerprint = p_fingerprint, result = p_result WHERE ctid = address AND xmin = ours;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt(p_xid);
    END IF;
    CLOSE guard;
    RETURN idem_has_standby();
END $$;

-- COMMIT is already queued behind this call, so every failure has to raise. Returns idem_has_standby().
CREATE FUNCTION idem_receipt(
    p_account text, p_user text, p_operation text, p_key text, p_xid text, p_row text,
    p_state text, p_reference text, p_keep_ms bigint, p_due_ms bigint,
    p_fingerprint bytea, p_result bytea, p_payload bytea, p_journal bytea,
    p_ids text[], p_topics text[], p_bodies bytea[]
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    guard refcursor := 'idem_guard';
    address constant tid := p_row;
    ours constant xid := CASE WHEN pg_current_xact_id_if_assigned()::text = p_xid THEN p_xid::xid8::xid END;
    now constant timestamptz := idem_now();
    must_wait boolean;
    earlier_reference text;
BEGIN
    IF p_journal IS NOT NULL THEN
        SELECT reference INTO earlier_reference FROM idem_requests WHERE ctid = address AND xmin = ours;
        IF earlier_reference <> p_reference THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key) = (p_account, earlier_reference, p_user, p_operation, p_key);
        END IF;
    END IF;
    -- By its address, which takes no predicate lock under SERIALIZABLE. Another partition, or
    -- another schema's ledger, has a row at the same address.
    UPDATE idem_requests
    SET state = p_state, reference = p_reference, fingerprint = p_fingerprint, result = p_result,
        payload = p_payload, journal = p_journal, due_at = now + idem_span(p_due_ms),
        expires_at = coalesce(expires_at, now + idem_span(p_keep_ms))
    WHERE ctid = address AND xmin = ours;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt(p_xid);
    END IF;
    IF p_reference IS NOT NULL THEN
        INSERT INTO idem_references VALUES (p_account, p_reference, p_user, p_operation, p_key)
        ON CONFLICT DO NOTHING;
    END IF;
    -- Only a job has earlier follow-ups. With the last one locked, either its settling is seen here,
    -- or that settling waits and then sees the new ones. Only a change of the primary key conflicts
    -- with this lock, so a failure above READ COMMITTED means that it was settled since the snapshot.
    IF p_journal IS NOT NULL AND cardinality(p_ids) > 0 THEN
        BEGIN
            SELECT NOT settled INTO must_wait FROM idem_follow_ups
            WHERE (account, user_id, operation, key) = (p_account, p_user, p_operation, p_key)
            ORDER BY position DESC LIMIT 1 FOR KEY SHARE;
        EXCEPTION WHEN serialization_failure THEN
            must_wait := false;
        END;
    END IF;
    FOR i IN 1 .. cardinality(p_ids) LOOP
        INSERT INTO idem_follow_ups (account, user_id, operation, key, id, topic, body, created_at, due_at)
        VALUES (p_account, p_user, p_operation, p_key, p_ids[i], p_topics[i], p_bodies[i], now,
                CASE WHEN i = 1 AND must_wait IS NOT TRUE THEN now END);
    END LOOP;
    CLOSE guard;
    RETURN idem_has_standby();
END $$;

-- Changes each of these requests that meets the change's condition, in order, and counts them.
CREATE FUNCTION idem_change(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_change text, p_ms bigint
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now constant timestamptz := idem_now();
    req record;
    deleted_reference text;
    changed bigint := 0;
BEGIN
    FOR req IN SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys) AS i (account, user_id, operation, key) LOOP
        IF p_change = 'stamp' THEN
            UPDATE idem_requests SET expires_at = created_at + idem_span(p_ms)
            WHERE (account, user_id, operation, key) = (req.account, req.user_id, req.operation, req.key)
              AND state IN ('completed', 'failed') AND expires_at IS NULL;
        ELSIF p_change = 'delete' THEN
            DELETE FROM idem_requests
            WHERE (account, user_id, operation, key) = (req.account, req.user_id, req.operation, req.key)
              AND (state IN ('expired', 'voided') OR expires_at <= now) AND created_at <= idem_time(p_ms)
              AND NOT EXISTS (
                  SELECT FROM idem_follow_ups f WHERE NOT f.settled
                  AND (f.account, f.user_id, f.operation, f.key) = (req.account, req.user_id, req.operation, req.key))
            RETURNING reference INTO deleted_reference;
        ELSE
            UPDATE idem_requests
            SET state = 'expired', expires_at = least(expires_at, now),
                fingerprint = NULL, result = NULL, payload = NULL, journal = NULL
            WHERE (account, user_id, operation, key) = (req.account, req.user_id, req.operation, req.key)
              -- The coalesce keeps the planner from finding the row through the index of deadlines.
              AND state IN ('completed', 'failed') AND (p_change = 'erase' OR coalesce(expires_at <= now, false));
        END IF;
        CONTINUE WHEN NOT FOUND;
        changed := changed + 1;
        IF p_change = 'delete' THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key)
                = (req.account, deleted_reference, req.user_id, req.operation, req.key);
            DELETE FROM idem_follow_ups
            WHERE (account, user_id, operation, key) = (req.account, req.user_id, req.operation, req.key);
        END IF;
    END LOOP;
    RETURN changed;
END $$;

-- Applies each settlement whose condition holds, and counts them. A null fence is an operator's.
CREATE FUNCTION idem_settle(
    p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors text[]
) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now constant timestamptz := idem_now();
    stays_open boolean;
    done record;
    changed bigint := 0;
BEGIN
    FOR i IN 1 .. cardinality(p_ids) LOOP
        stays_open := p_states[i] IN ('pending', 'dead');
        UPDATE idem_follow_ups
        SET state = p_states[i], due_at = now + idem_span(p_due_ms[i]), error = p_errors[i], fence = fence + 1,
            attempts = CASE WHEN p_fences[i] IS NULL AND stays_open THEN 0 ELSE attempts END,
            settled_at = CASE WHEN NOT stays_open THEN now END, body = CASE WHEN stays_open THEN body END
        WHERE id = p_ids[i] AND settled_at IS NULL
          AND coalesce(CASE WHEN p_fences[i] IS NULL THEN state = 'dead' OR due_at IS NOT NULL
                            ELSE fence = p_fences[i] AND due_at > now END, false)
        RETURNING account, user_id, operation, key, position INTO done;
        CONTINUE WHEN NOT FOUND;
        changed := changed + 1;
        CONTINUE WHEN stays_open;
        -- A statement of its own, whose snapshot has what a job added while the one above waited.
        UPDATE idem_follow_ups SET due_at = now
        WHERE state = 'pending' AND due_at IS NULL
          AND (account, user_id, operation, key, position) = (done.account, done.user_id, done.operation, done.key, (
              SELECT position FROM idem_follow_ups
              WHERE (account, user_id, operation, key) = (done.account, done.user_id, done.operation, done.key)
                AND position > done.position
              ORDER BY position LIMIT 1));
    END LOOP;
    RETURN changed;
END $$;
