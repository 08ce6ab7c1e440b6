
-- The name of the ledger's schema. IMMUTABLE, so that a session works it out when it plans.
CREATE OR REPLACE FUNCTION idem_schema() RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (pg_identify_object_as_address('pg_class'::regclass, 'idem_requests'::regclass, 0)).object_names[1];
END $$;

-- The advisory lock of a request. The schema keeps ledgers apart.
CREATE OR REPLACE FUNCTION idem_lock_id(p_id text[]) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT hash_array_extended(p_id, hashtextextended(idem_schema(), 0)) $$;

-- Queues behind the other attempts at a request, and says whether its turn came. lock_timeout is
-- per lock, so waiting on the row would start afresh each time an earlier attempt rolled back.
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

-- The operation's horizon, above READ COMMITTED, where a plain read could miss a raise made after
-- the snapshot. Every raise writes the row with the empty name, so inserting that row fails with
-- 40001 if there has been one.
CREATE OR REPLACE FUNCTION idem_current_horizon(p_operation text) RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    absent boolean;
BEGIN
    BEGIN
        INSERT INTO idem_horizons (operation, horizon) VALUES ('', 'epoch') ON CONFLICT DO NOTHING;
        IF FOUND THEN
            -- No horizon has ever been raised. Test for the operation's row by an insert too, since
            -- under SERIALIZABLE claims that both insert and read here would abort each other.
            INSERT INTO idem_horizons (operation, horizon) VALUES (p_operation, 'epoch') ON CONFLICT DO NOTHING;
            absent := FOUND;
            -- This undoes both inserts, or other claims would wait for this transaction.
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

-- A hook. Claims a request. If it is neither won nor has a record, another attempt still has it.
-- The SET clause keeps lock_timeout from leaking into the handler.
CREATE OR REPLACE FUNCTION idem_claim_key(
    p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint,
    p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    level constant text := current_setting('transaction_isolation');
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    spent_ms bigint;
    stored record; -- naming the table's type would lock the table before the timeout is set
    claimed_at timestamptz;
    address tid;
    writer xid;
    forgotten timestamptz;
    must_read boolean;
    gave_up boolean;
    lock_id bigint;
BEGIN
    LOOP
        -- Reading first keeps a replay from waiting on any lock. Under SERIALIZABLE it would also lock
        -- the index page, and abort other requests whose keys are near.
        IF level <> 'serializable' OR must_read THEN
            SELECT * INTO stored FROM idem_requests
            WHERE (account, user_id, operation, key) = (p_account, p_user, p_operation, p_key);
            IF FOUND OR gave_up THEN
                RETURN idem_report(idem_now(), p_standby => CASE WHEN FOUND THEN idem_has_standby() END,
                                   p_record => idem_record(stored));
            END IF;
        END IF;
        lock_id := idem_lock_id(ARRAY[p_account, p_user, p_operation, p_key]);
        IF NOT pg_try_advisory_xact_lock(lock_id) THEN
            -- Under SERIALIZABLE the attempt that has the lock may only be replaying, so look
            -- before waiting.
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

        claimed_at := idem_now();
        INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
        VALUES (p_account, p_user, p_operation, p_key, 'completed', claimed_at, claimed_at + idem_span(p_keep_ms))
        ON CONFLICT DO NOTHING
        RETURNING ctid, CASE WHEN idem_returns_xmin() THEN xmin END INTO address, writer;
        -- After a conflict the loop reads the winner, or tries again if that has been deleted.
        EXIT WHEN FOUND;
        must_read := true;
    END LOOP;

    IF writer IS NULL THEN
        writer := idem_writer(p_account, address);
    END IF;
    IF level = 'read committed' THEN
        SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    ELSE
        forgotten := idem_current_horizon(p_operation);
    END IF;
    RETURN idem_report(claimed_at, address::text, writer::text, idem_guard_transaction(p_hold_ms), p_horizon => forgotten);
END $$;

-- Locks a record. An upsert finds the row without a predicate lock, and gives it this transaction's
-- xmin for the receipt. If there is no record it inserts a placeholder, which the guard keeps from
-- committing without a receipt.
CREATE OR REPLACE FUNCTION idem_lock_key(
    p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint, p_hold_ms bigint, p_checkpoints bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    now constant timestamptz := idem_now();
    saved text;
    locked_row record;
    checkpoints bytea[];
BEGIN
    saved := set_config('lock_timeout', p_busy_ms::text, true);
    tenant := idem_account(p_account, tenant);
    saved := idem_before_locking(p_account);
    INSERT INTO idem_requests AS r (account, user_id, operation, key, state, created_at)
    VALUES (tenant, p_user, p_operation, p_key, 'not_recorded', now)
    ON CONFLICT (account, user_id, operation, key) DO UPDATE SET state = r.state
    RETURNING r.*, ctid AS address, CASE WHEN idem_returns_xmin() THEN xmin END AS writer INTO locked_row;
    locked_row.writer := coalesce(locked_row.writer, idem_writer(p_account, locked_row.address));
    IF p_checkpoints = 1 THEN
        checkpoints := ARRAY(
            SELECT content FROM idem_checkpoints
            WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key) ORDER BY position);
    END IF;
    saved := idem_after_locking(p_account, saved, p_hold_ms);
    RETURN idem_report(idem_now(), locked_row.address::text, locked_row.writer::text, idem_guard_transaction(p_hold_ms),
                       p_record => CASE WHEN locked_row.state <> 'not_recorded' THEN idem_record(locked_row) || checkpoints END);
END $$;
