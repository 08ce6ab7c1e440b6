
-- The name of the ledger's schema. IMMUTABLE, so that a session works it out when it plans.
CREATE OR REPLACE FUNCTION idem_schema() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (pg_identify_object_as_address('pg_class'::regclass, 'idem_requests'::regclass, 0)).object_names[1];
END $$;

-- The advisory lock of a request. The schema keeps ledgers apart.
CREATE OR REPLACE FUNCTION idem_lock_id(p_id text[]) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT hash_array_extended(p_id, hashtextextended(idem_schema(), 0)) $$;

-- Queues behind the other attempts at a request, and says whether its turn came. lock_timeout is
-- per lock, so waiting on the row would start afresh each time a holder rolled back.
CREATE OR REPLACE FUNCTION idem_await_turn(p_lock bigint, p_wait_ms bigint) RETURNS boolean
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

-- The operation's horizon, for a transaction with one snapshot. Every raise writes the row with the
-- empty name, so inserting that row fails with 40001 if there has been a raise since the snapshot.
CREATE OR REPLACE FUNCTION idem_current_horizon(p_operation text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    absent boolean;
BEGIN
    BEGIN
        INSERT INTO idem_horizons (operation, horizon) VALUES ('', 'epoch') ON CONFLICT DO NOTHING;
        IF FOUND THEN
            -- Under SERIALIZABLE, claims that both insert and read here would abort each other.
            INSERT INTO idem_horizons (operation, horizon) VALUES (p_operation, 'epoch') ON CONFLICT DO NOTHING;
            absent := FOUND;
            -- Undoes both, or other claims would wait for this transaction.
            RAISE SQLSTATE 'ID003';
        END IF;
    EXCEPTION WHEN SQLSTATE 'ID003' THEN
        IF absent THEN
            RETURN NULL;
        END IF;
    END;
    RETURN (SELECT horizon FROM idem_horizons WHERE operation = p_operation);
END $$;

-- An insert into a partitioned table cannot return its row's xmin, so there this reads it.
CREATE OR REPLACE FUNCTION idem_returns_xmin() RETURNS boolean LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN RETURN pg_partition_root('idem_requests') IS NULL; END $$;
CREATE OR REPLACE FUNCTION idem_writer(p_account text, p_address tid) RETURNS xid LANGUAGE plpgsql STRICT
AS $$ BEGIN RETURN (SELECT xmin FROM idem_requests WHERE account = p_account AND ctid = p_address); END $$;

-- The next three functions report in one array, since a dozen columns would cost more to parse, plan
-- and describe than the claim takes. If the row is now held, it starts with the row's ctid and xmin,
-- and an unfenced transaction's id. Then come idem_has_standby() if that matters, the time,
-- the horizon, this, and any checkpoints. Its state is null if there is no record.
--
-- With row_security off, they fail where a policy would have hidden a row.
CREATE OR REPLACE FUNCTION idem_record(r idem_requests) RETURNS bytea[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[
        textsend(r.state), textsend(r.reference), int8send(idem_ms(r.created_at)), int8send(idem_ms(r.expires_at)),
        r.fingerprint, r.result, r.payload, r.journal, int8send(idem_ms(r.due_from)), int8send(idem_ms(r.scheduled_at))]
$$;

-- The report of a claim that was not won.
CREATE OR REPLACE FUNCTION idem_not_claimed(r idem_requests, p_standby bigint) RETURNS bytea[] LANGUAGE sql
AS $$ SELECT ARRAY[NULL, NULL, NULL, int8send(p_standby), int8send(idem_ms(idem_now())), NULL] || idem_record(r) $$;

-- What is committed for a request, as of one moment. It holds no row, so it starts instead with the
-- number of follow-ups and the columns of each.
CREATE OR REPLACE FUNCTION idem_read_key(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint)
RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    stored record; -- naming the table's type would lock the table before the timeout is set
    forgotten timestamptz;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction;
    END IF;
    PERFORM set_config('lock_timeout', p_busy_ms::text, true);
    tenant := idem_account(p_account, tenant);
    SELECT r,
        CASE WHEN r.state IN ('running', 'held') AND r.journal IS NOT NULL THEN ARRAY(
            SELECT content FROM idem_checkpoints c
            WHERE (c.account, c.user_id, c.operation, c.key) = (tenant, p_user, p_operation, p_key) ORDER BY c.position)
        END AS checkpoints,
        ARRAY(
            SELECT ARRAY[
                textsend(f.id), textsend(p_account), textsend(f.user_id), textsend(f.operation), textsend(f.key),
                textsend(f.topic), int8send(idem_ms(f.created_at)), textsend(f.state), int8send(f.attempts),
                int8send(idem_ms(f.due_from)), f.error, textsend(f.line), int8send(f.delay_ms)]
            FROM idem_follow_ups f
            WHERE (f.account, f.user_id, f.operation, f.key) = (tenant, p_user, p_operation, p_key)
            ORDER BY f.position) AS follow_ups
    INTO stored FROM idem_requests r
    WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    RETURN ARRAY[int8send(coalesce(array_length(stored.follow_ups, 1), 0))] || ARRAY(SELECT unnest(stored.follow_ups))
        || ARRAY[int8send(idem_standby_of(ARRAY[p_account])), int8send(idem_ms(idem_now())), int8send(idem_ms(forgotten))]
        || idem_record(stored.r) || stored.checkpoints;
END $$;

-- Claims a request. If it is neither won nor has a record, another attempt still holds it.
-- The SET clause keeps lock_timeout from leaking into the handler.
CREATE OR REPLACE FUNCTION idem_claim_key(
    p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint,
    p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    level constant text := current_setting('transaction_isolation');
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    tenant idem_requests.account%TYPE;
    spent_ms bigint;
    stored record;
    claimed_at timestamptz;
    address tid;
    writer xid;
    forgotten timestamptz;
    must_read boolean;
    gave_up boolean;
    worker_timeout text;
    lock_id bigint;
BEGIN
    tenant := idem_account(p_account, tenant);
    LOOP
        IF idem_is_distributed() THEN
            -- One trip to the worker reads, and takes the turn there if it finds nothing.
            lock_id := idem_lock_id(ARRAY[p_account, p_user, p_operation, p_key]);
            spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
            SELECT r, CASE WHEN r.key IS NOT NULL THEN idem_has_standby() END AS standby,
                   CASE WHEN r.key IS NULL AND gave_up IS NOT TRUE
                        THEN idem_take_turn(lock_id, p_wait_ms - spent_ms, p_busy_ms - spent_ms) END AS timeout
            INTO stored FROM (SELECT) w
            LEFT JOIN idem_requests r ON (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
            IF (stored.r).key IS NOT NULL OR gave_up THEN
                RETURN idem_not_claimed(stored.r, stored.standby);
            END IF;
            worker_timeout := coalesce(worker_timeout, stored.timeout);
            gave_up := stored.timeout IS NULL;
            CONTINUE WHEN gave_up;
        ELSE
            -- Reading first keeps a replay from waiting on any lock. Under SERIALIZABLE it would also lock
            -- the index page, and abort other requests whose keys are near.
            IF level <> 'serializable' OR must_read THEN
                SELECT r INTO stored FROM idem_requests r
                WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
                IF FOUND OR gave_up THEN
                    RETURN idem_not_claimed(stored.r, CASE WHEN FOUND THEN idem_has_standby() END);
                END IF;
            END IF;
            lock_id := idem_lock_id(ARRAY[p_account, p_user, p_operation, p_key]);
            IF NOT pg_try_advisory_xact_lock(lock_id) THEN
                -- Under SERIALIZABLE the lock's holder may only be replaying, so look before waiting.
                IF level = 'serializable' AND must_read IS NULL THEN
                    must_read := true;
                    CONTINUE;
                END IF;
                spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
                gave_up := NOT idem_await_turn(lock_id, p_wait_ms - spent_ms);
                spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
                ignored := set_config('lock_timeout', greatest(p_busy_ms - spent_ms, 100)::text, true);
                CONTINUE WHEN gave_up;
            END IF;
        END IF;

        claimed_at := idem_now();
        INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
        VALUES (tenant, p_user, p_operation, p_key, 'completed', claimed_at, claimed_at + idem_span(p_keep_ms))
        ON CONFLICT DO NOTHING
        RETURNING ctid, CASE WHEN idem_returns_xmin() THEN xmin END INTO address, writer;
        -- After a conflict the loop reads the winner, or tries again if that has been deleted.
        EXIT WHEN FOUND;
        must_read := true;
    END LOOP;

    IF writer IS NULL THEN
        writer := idem_writer(p_account, address);
    END IF;
    IF idem_is_distributed() THEN
        forgotten := idem_hold_worker(p_account, p_operation, p_hold_ms, worker_timeout);
    ELSIF level = 'read committed' THEN
        SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    ELSE
        forgotten := idem_current_horizon(p_operation);
    END IF;
    RETURN ARRAY[textsend(address::text), textsend(writer::text), textsend(idem_guard_transaction(p_hold_ms)), NULL,
                 int8send(idem_ms(claimed_at)), int8send(idem_ms(forgotten)), NULL];
END $$;

-- Locks a record. An upsert finds the row without a predicate lock, and gives it this transaction's
-- xmin for the receipt. What it inserts can never commit.
CREATE OR REPLACE FUNCTION idem_lock_key(
    p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint, p_hold_ms bigint, p_checkpoints bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    now constant timestamptz := idem_now();
    worker_timeout text;
    held record;
    checkpoints bytea[];
BEGIN
    PERFORM set_config('lock_timeout', p_busy_ms::text, true);
    tenant := idem_account(p_account, tenant);
    worker_timeout := CASE WHEN idem_is_distributed() THEN idem_swap_lock_timeout(p_account, p_busy_ms::text) END;
    INSERT INTO idem_requests AS r (account, user_id, operation, key, state, created_at)
    VALUES (tenant, p_user, p_operation, p_key, 'not_recorded', now)
    ON CONFLICT (account, user_id, operation, key) DO UPDATE SET state = r.state
    RETURNING ctid AS address, CASE WHEN idem_returns_xmin() THEN xmin END AS writer, ROW(r.*)::idem_requests AS r
    INTO held;
    held.writer := coalesce(held.writer, idem_writer(p_account, held.address));
    IF p_checkpoints = 1 THEN
        checkpoints := ARRAY(
            SELECT content FROM idem_checkpoints
            WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key) ORDER BY position);
    END IF;
    IF idem_is_distributed() THEN
        PERFORM idem_hold_worker(p_account, p_operation, p_hold_ms, worker_timeout);
    END IF;
    RETURN ARRAY[textsend(held.address::text), textsend(held.writer::text), textsend(idem_guard_transaction(p_hold_ms)), NULL,
                 int8send(idem_ms(idem_now())), NULL]
        || CASE WHEN (held.r).state = 'not_recorded' THEN ARRAY[NULL::bytea] ELSE idem_record(held.r) END || checkpoints;
END $$;
