--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: idem_account(text, anyelement); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_account(p_account text, p_like anyelement) RETURNS anyelement
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF pg_typeof(p_like) = 'text'::regtype THEN
        RETURN p_account;
    ELSIF p_account = '' THEN
        RETURN CASE pg_typeof(p_like) WHEN 'uuid'::regtype THEN repeat('0', 32) ELSE '-9223372036854775808' END;
    ELSIF NOT idem_is_canonical(p_account, pg_typeof(p_like)) THEN
        RAISE 'the account is not a canonical %', pg_typeof(p_like) USING ERRCODE = 'ID004';
    END IF;
    RETURN p_account;
END $$;


--
-- Name: idem_advance_line(text, text, bigint, timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_advance_line(p_account text, p_line text, p_place bigint, p_now timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    address tid;
    due timestamptz;
BEGIN
    DELETE FROM idem_lines WHERE account = tenant AND line = (
        SELECT line FROM idem_lines WHERE account = tenant AND line = p_line AND last_place = p_place FOR UPDATE SKIP LOCKED);
    IF FOUND THEN
        RETURN true;
    END IF;
    SELECT ctid, greatest(p_now, least(created_at, p_now) + idem_span(delay_ms)) INTO address, due FROM idem_follow_ups
    WHERE account = tenant AND line = p_line AND place = p_place + 1 AND NOT settled FOR NO KEY UPDATE;
    UPDATE idem_follow_ups SET due_from = due, due_set_at = p_now WHERE account = tenant AND ctid = address;
    RETURN FOUND;
END $$;


--
-- Name: idem_await_turn(bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_await_turn(p_lock bigint, p_wait_ms bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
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


--
-- Name: idem_awaits_standby(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_awaits_standby() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN CASE WHEN current_setting('synchronous_commit') NOT IN ('off', 'local') AND NOT pg_is_in_recovery()
           THEN idem_ms(pg_postmaster_start_time()) END;
END $$;


--
-- Name: idem_barrier(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_barrier(p_server bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: idem_barrier(bigint, text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_barrier(p_server bigint, p_accounts text[]) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    -- After a failover, this server and its standby may both lack what was seen on the last one.
    IF p_server IS DISTINCT FROM (CASE WHEN idem_is_distributed() THEN idem_worker_standbys(p_accounts, true)
                                       ELSE idem_ms(pg_postmaster_start_time()) END) THEN
        RAISE 'the server has restarted or been replaced' USING ERRCODE = 'connection_does_not_exist';
    ELSIF NOT idem_is_distributed() THEN
        PERFORM idem_require_standby();
        -- Only a commit that wrote WAL waits. A row lock writes some, yet leaves no dead row and no change
        -- for logical decoding. A waiting commit outlives its client, so the slots also keep those few.
        INSERT INTO idem_barriers VALUES (floor(random() * 32)) ON CONFLICT (slot) DO UPDATE SET slot = 0 WHERE false;
    END IF;
    RETURN 1;
END $$;


--
-- Name: idem_before_commit(text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_before_commit(p_accounts text[]) RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN idem_is_distributed() THEN coalesce(idem_refuse_plain_writes(), idem_standby_of(p_accounts))
                ELSE idem_has_standby() END
$$;


--
-- Name: idem_begin_batch(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_begin_batch(p_busy_ms bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
BEGIN
    -- Every statement has an index made for it, which stale statistics must not talk the planner out of.
    ignored := set_config('enable_seqscan', 'off', true);
    ignored := set_config('enable_bitmapscan', 'off', true);
    ignored := set_config('enable_sort', 'off', true);
    ignored := set_config('jit', 'off', true);
    -- A statement then fails where a policy would have hidden rows from it.
    ignored := set_config('row_security', 'off', true);
    -- Frees the locks of a client that freezes before its COMMIT.
    ignored := idem_tighten('idle_in_transaction_session_timeout', p_busy_ms + 2000);
    ignored := idem_make_durable();
    PERFORM idem_obey_freeze();
    IF idem_is_distributed() THEN
        PERFORM idem_pass_settings(
            '{lock_timeout, enable_seqscan, enable_bitmapscan, enable_sort, jit, idle_in_transaction_session_timeout}');
    END IF;
    RETURN idem_ms(idem_now());
END $$;


--
-- Name: idem_change(text[], text[], text[], text[], text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_change(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_change text, p_ms bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    now constant timestamptz := idem_now();
    created_by constant timestamptz := CASE p_change WHEN 'delete' THEN idem_time(p_ms) END;
    keep constant interval := CASE p_change WHEN 'stamp' THEN idem_span(p_ms) END;
    req record;
    tenant idem_requests.account%TYPE;
    deleted_reference text;
    changed bigint := 0;
BEGIN
    FOR req IN SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys) AS i (account, user_id, operation, key) LOOP
        tenant := req.account;
        IF p_change = 'stamp' THEN
            -- In a fixed time zone the sum is immutable, as Citus requires.
            UPDATE idem_requests SET expires_at = (created_at AT TIME ZONE 'UTC' + keep) AT TIME ZONE 'UTC'
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key)
              AND state IN ('completed', 'failed') AND expires_at IS NULL;
        ELSIF p_change = 'delete' THEN
            DELETE FROM idem_requests
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key)
              AND (state IN ('expired', 'voided') OR expires_at <= now) AND created_at <= created_by
              AND NOT EXISTS (
                  SELECT FROM idem_follow_ups f WHERE (NOT f.settled OR f.due_set_at IS NOT NULL)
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
        CONTINUE WHEN NOT FOUND;
        changed := changed + 1;
        IF p_change = 'delete' THEN
            DELETE FROM idem_references
            WHERE (account, reference, user_id, operation, key)
                = (tenant, deleted_reference, req.user_id, req.operation, req.key);
            DELETE FROM idem_follow_ups
            WHERE (account, user_id, operation, key) = (tenant, req.user_id, req.operation, req.key);
        END IF;
    END LOOP;
    RETURN changed;
END $$;


--
-- Name: idem_claim_batch(text[], text[], text[], text[], bigint[], bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_claim_batch(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[], p_busy_ms bigint, p_hold_ms bigint) RETURNS SETOF bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
DECLARE
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    now constant timestamptz := idem_now();
    addresses text[];
    writers text[];
    unfenced text;
    horizons jsonb;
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

    RETURN QUERY
    SELECT ARRAY[textsend(a.address), textsend(coalesce(a.writer, idem_writer(a.account, a.address::tid)::text)),
                 textsend(unfenced), NULL, int8send(idem_ms(now)),
                 int8send((horizons ->> a.operation)::bigint)]
        || CASE WHEN coalesce(a.address, a.writer) IS NULL THEN idem_stored(a.account, a.user_id, a.operation, a.key)
                ELSE ARRAY[NULL::bytea] END
    FROM unnest(p_accounts, p_users, p_operations, p_keys, addresses, writers)
        WITH ORDINALITY AS a (account, user_id, operation, key, address, writer, n)
    ORDER BY n;
END $$;


--
-- Name: idem_claim_each(text[], text[], text[], text[], bigint[], bigint, bigint, timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_claim_each(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[], p_busy_ms bigint, p_hold_ms bigint, p_now timestamp with time zone, OUT addresses text[], OUT writers text[]) RETURNS record
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: idem_claim_joined(bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_claim_joined(p bytea[]) RETURNS bytea[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    claimed bytea[];
    context text;
BEGIN
    claimed := idem_claim_request(
        idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]),
        idem_text(p[5])::bigint, idem_text(p[6])::bigint, idem_text(p[7])::bigint, NULL);
    -- A record was found, and there is a standby. The caller's COMMIT waits for that only if the
    -- transaction has written something, even a row that is then undone.
    IF claimed[4] IS NOT NULL AND idem_is_distributed() THEN
        PERFORM idem_worker_standbys(ARRAY[idem_text(p[1])], true);
    ELSIF claimed[4] IS NOT NULL THEN
        INSERT INTO idem_barriers VALUES (-pg_backend_pid()) ON CONFLICT DO NOTHING;
    END IF;
    RETURN claimed;
EXCEPTION WHEN lock_not_available THEN
    -- A batch has the request if the wait was for a row. Not every driver shows an error's context.
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF split_part(context, chr(10), 1) !~ '[(][0-9]+,[0-9]+[)]' THEN
        RAISE;
    END IF;
    RETURN ARRAY[NULL, NULL, NULL, NULL, int8send(idem_ms(idem_now())), NULL, NULL];
END $$;


--
-- Name: idem_claim_request(text, text, text, text, bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_claim_request(p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint, p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    AS $$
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


--
-- Name: idem_clean(text, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_clean(p_topic text, p_limit bigint, p_age_ms bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    cutoff constant timestamptz := idem_now() - idem_span(p_age_ms);
    seen record;
    deleted bigint := 0;
BEGIN
    FOR seen IN
        SELECT account, ctid AS address FROM idem_follow_ups
        WHERE topic = p_topic AND settled_at <= cutoff AND due_set_at IS NULL ORDER BY settled_at LIMIT p_limit
    LOOP
        DELETE FROM idem_follow_ups
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address AND coalesce(topic = p_topic AND settled_at <= cutoff AND due_set_at IS NULL, false)
            FOR UPDATE SKIP LOCKED);
        deleted := deleted + FOUND::integer;
    END LOOP;
    RETURN deleted;
END $$;


--
-- Name: idem_current_horizon(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_current_horizon(p_operation text) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
DECLARE
    absent boolean;
BEGIN
    BEGIN
        INSERT INTO idem_horizons VALUES ('', 'epoch') ON CONFLICT DO NOTHING;
        IF FOUND THEN
            -- Under SERIALIZABLE, claims that both insert and read here would abort each other.
            INSERT INTO idem_horizons VALUES (p_operation, 'epoch') ON CONFLICT DO NOTHING;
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


--
-- Name: idem_distribute(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_distribute(p_table text) RETURNS bigint
    LANGUAGE plpgsql
    AS $_$
DECLARE
    beside constant regclass := to_regclass(p_table);
    by_account constant regclass[] := '{idem_requests, idem_references, idem_checkpoints, idem_follow_ups, idem_lines}';
    tenant pg_attribute;
    obstacle text;
    own regclass;
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RAISE 'this database does not have the extension citus' USING ERRCODE = 'ID005';
    ELSIF beside IS NULL THEN
        RAISE 'there is no table % on the search path', quote_literal(p_table) USING ERRCODE = 'ID005';
    END IF;
    -- The lock of migrations.
    PERFORM pg_advisory_xact_lock(1768187245, 0);
    SELECT a.* INTO tenant FROM pg_dist_partition JOIN pg_attribute a ON attrelid = logicalrelid
    WHERE logicalrelid = beside AND partmethod = 'h' AND attname = column_to_column_name(logicalrelid, partkey);
    IF NOT FOUND THEN
        RAISE '% is not distributed by a tenant column; pass it to create_distributed_table first', beside USING ERRCODE = 'ID005';
    END IF;
    PERFORM FROM pg_dist_partition WHERE logicalrelid = by_account[1] AND partmethod = 'h';
    IF FOUND THEN
        IF (SELECT count(DISTINCT colocationid) FROM pg_dist_partition WHERE logicalrelid IN (beside, by_account[1])) > 1 THEN
            RAISE 'the ledger is already distributed, and not beside %', beside USING ERRCODE = 'ID005';
        END IF;
        RETURN 0;
    END IF;

    -- Waits for the requests under way.
    EXECUTE 'LOCK TABLE ' || array_to_string(by_account, ', ');
    obstacle := idem_obstacle(beside, tenant);
    IF obstacle IS NOT NULL THEN
        RAISE '%', obstacle USING ERRCODE = 'ID005';
    END IF;
    -- Citus can change functions and tables in one transaction only over one connection to each worker.
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true);
    FOREACH own IN ARRAY by_account LOOP
        EXECUTE format('ALTER TABLE %s ALTER account TYPE %s %s USING account::%2$s',
                       own, tenant.atttypid::regtype, 'COLLATE ' || nullif(tenant.attcollation, 0)::regcollation);
        PERFORM create_distributed_table(own, 'account', colocate_with => beside::text);
        -- The copy that Citus leaves here would outlive every erasure.
        PERFORM truncate_local_data_after_distributing_table(own);
    END LOOP;
    PERFORM create_reference_table('idem_horizons');
    PERFORM idem_distribute_functions();
    RETURN 1;
END $_$;


--
-- Name: idem_distribute_functions(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_distribute_functions() RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    ledger constant regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'idem_requests'::regclass);
    path constant text := current_setting('search_path');
    own record;
BEGIN
    -- They arrive in no order.
    PERFORM set_config('check_function_bodies', 'off', true), idem_pass_settings('{check_function_bodies}');
    -- Citus then writes each type's name with its schema.
    PERFORM set_config('search_path', 'pg_catalog', true);
    FOR own IN
        SELECT oid::regprocedure AS name, proname, prosrc FROM pg_proc
        WHERE pronamespace = ledger AND starts_with(proname, 'idem_')
    LOOP
        -- idem_distribute looks for a table on its caller's path.
        IF strpos(own.prosrc, 'idem_') > 0 AND own.proname <> 'idem_distribute' THEN
            EXECUTE format('ALTER FUNCTION %s SET search_path = %s', own.name, ledger);
        END IF;
        IF NOT EXISTS (SELECT FROM pg_dist_object WHERE (classid, objid) = ('pg_proc'::regclass, own.name::oid)) THEN
            PERFORM create_distributed_function(own.name);
        END IF;
    END LOOP;
    PERFORM set_config('search_path', path, true);
END $$;


--
-- Name: idem_first_position(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_first_position() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT (date_part('epoch', clock_timestamp()) * 1e6)::bigint $$;


--
-- Name: idem_guard_transaction(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_guard_transaction(p_hold_ms bigint) RETURNS text
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    ignored integer := idem_limit_transaction(p_hold_ms);
BEGIN
    -- COMMIT runs a held cursor to its end, so it fails until the receipt has closed this one.
    EXECUTE 'DECLARE idem_guard NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit()';
    IF idem_is_fenced() THEN
        RETURN NULL;
    END IF;
    RETURN concat(pg_current_xact_id(), ' ', pg_backend_pid());
END $$;


--
-- Name: idem_has_standby(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_has_standby() RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT CASE WHEN current_setting('synchronous_standby_names') <> '' THEN idem_awaits_standby() END $$;


--
-- Name: idem_has_transaction_timeout(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_has_transaction_timeout() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RETURN current_setting('server_version_num')::int >= 170000; END $$;


--
-- Name: idem_hold_worker(text, text, bigint, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_hold_worker(p_account text, p_operation text, p_hold_ms bigint, p_lock_timeout text) RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    seen record;
BEGIN
    -- Each worker has its own snapshot, and checking a horizon against it would take a two-phase commit.
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE 'a distributed ledger needs READ COMMITTED, and this transaction is %',
            upper(current_setting('transaction_isolation')) USING ERRCODE = 'ID005';
    END IF;
    SELECT (SELECT horizon FROM idem_horizons WHERE operation = p_operation) AS horizon,
           num_nulls(idem_limit_transaction(p_hold_ms), idem_make_durable(), set_config('lock_timeout', p_lock_timeout, true))
    INTO seen FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
    RETURN seen.horizon;
END $$;


--
-- Name: idem_is_canonical(text, regtype); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_is_canonical(p_account text, p_type regtype) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $_$
    SELECT CASE WHEN p_type = 'uuid'::regtype THEN p_account ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
                WHEN p_type <> 'bigint'::regtype THEN true
                WHEN p_account !~ '^(0|-?[1-9][0-9]{0,18})$' THEN false
                ELSE p_account::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 END
$_$;


--
-- Name: idem_is_distributed(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_is_distributed() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'idem_requests'::regclass AND partmethod = 'h');
END $$;


--
-- Name: idem_is_fenced(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_is_fenced() RETURNS boolean
    LANGUAGE sql
    AS $$ SELECT current_setting('default_transaction_read_only') = 'on' $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: idem_follow_ups; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_follow_ups (
    "position" bigint NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_from timestamp with time zone,
    settled_at timestamp with time zone,
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT 'pending'::text NOT NULL,
    body bytea,
    settled boolean DEFAULT false NOT NULL,
    due_set_at timestamp with time zone,
    error bytea,
    line text COLLATE pg_catalog."C",
    place bigint,
    delay_ms bigint
)
WITH (autovacuum_vacuum_scale_factor='0.02');


--
-- Name: idem_lease(text, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_lease(p_topic text, p_limit bigint, p_ms bigint) RETURNS SETOF public.idem_follow_ups
    LANGUAGE plpgsql
    AS $$
DECLARE
    now timestamptz := idem_now();
    due timestamptz;
    seen record;
    leased bigint := 0;
BEGIN
    -- Pauses from before the clock stepped back, and lines that a settlement could not move on.
    -- Of any topic, since a line's next follow-up may have a relay although the last one has none.
    FOR seen IN
        SELECT account, ctid AS address, line, place, settled, due_from, due_set_at
        FROM idem_follow_ups WHERE due_set_at > now ORDER BY due_set_at LIMIT 500
    LOOP
        -- Here and below, a row is judged by a time read after it was. It may have been written since the first.
        now := idem_now();
        CONTINUE WHEN seen.due_set_at <= now;
        PERFORM FROM idem_follow_ups
        WHERE account = seen.account AND ctid = seen.address
          AND coalesce(due_set_at = seen.due_set_at AND (line, place) IS NOT DISTINCT FROM (seen.line, seen.place), false)
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF seen.settled THEN
            CONTINUE WHEN NOT idem_advance_line(seen.account::text, seen.line, seen.place, now);
        END IF;
        due := CASE WHEN NOT seen.settled THEN now + idem_span(idem_ms(seen.due_from) - idem_ms(seen.due_set_at)) END;
        UPDATE idem_follow_ups SET due_from = due, due_set_at = CASE WHEN NOT seen.settled THEN now END
        WHERE account = seen.account AND ctid = seen.address;
    END LOOP;
    -- More than the limit, since other relays may be taking the earliest.
    FOR seen IN
        SELECT account, ctid AS address FROM idem_follow_ups
        WHERE topic = p_topic AND due_from <= now ORDER BY due_from LIMIT 4 * p_limit + 64
    LOOP
        EXIT WHEN leased >= p_limit;
        now := idem_now();
        due := now + idem_span(p_ms);
        RETURN QUERY UPDATE idem_follow_ups
        SET due_from = due, due_set_at = now, attempts = attempts + 1, fence = fence + 1
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address AND coalesce(topic = p_topic AND due_from <= now, false)
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING *;
        leased := leased + FOUND::integer;
    END LOOP;
END $$;


--
-- Name: idem_limit_transaction(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_limit_transaction(p_hold_ms bigint) RETURNS integer
    LANGUAGE plpgsql STRICT
    AS $$
DECLARE
    hold constant text := p_hold_ms::text;
    -- num_nulls is the cheapest way to make several calls.
    ignored integer := num_nulls(
        CASE WHEN idem_has_transaction_timeout() THEN idem_tighten('transaction_timeout', 2 * p_hold_ms) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_keepalives_idle', '10', true) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_keepalives_interval', '10', true) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_user_timeout', hold, true) END);
BEGIN
    IF '0' = ALL (ARRAY[current_setting('idle_in_transaction_session_timeout'), current_setting('statement_timeout'),
                        current_setting('client_connection_check_interval')]) THEN
        ignored := num_nulls(
            set_config('idle_in_transaction_session_timeout', hold, true), set_config('statement_timeout', hold, true),
            CASE WHEN idem_on_linux() THEN set_config('client_connection_check_interval', '1000', true) END);
    ELSE
        ignored := num_nulls(
            idem_tighten('idle_in_transaction_session_timeout', p_hold_ms), idem_tighten('statement_timeout', p_hold_ms),
            CASE WHEN idem_on_linux() THEN idem_tighten('client_connection_check_interval', 1000) END);
    END IF;
    RETURN ignored;
END $$;


--
-- Name: idem_lock_id(text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_lock_id(p_id text[]) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$ SELECT hash_array_extended(p_id, idem_lock_seed()) $$;


--
-- Name: idem_lock_request(text, text, text, text, bigint, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_lock_request(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint, p_hold_ms bigint, p_checkpoints bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    AS $$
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


--
-- Name: idem_lock_seed(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_lock_seed() RETURNS bigint
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    RETURN hashtextextended(
        (pg_identify_object_as_address('pg_class'::regclass, 'idem_requests'::regclass, 0)).object_names[1], 0);
END $$;


--
-- Name: idem_log_for_standby(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_log_for_standby() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    server constant bigint := idem_has_standby();
BEGIN
    IF server IS NOT NULL THEN
        PERFORM idem_require_standby(), pg_logical_emit_message(true, 'idem', '');
    END IF;
    RETURN server;
END $$;


--
-- Name: idem_make_durable(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_make_durable() RETURNS text
    LANGUAGE sql
    AS $$ SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END $$;


--
-- Name: idem_ms(timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_ms(timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    AS $_$ SELECT (date_part('epoch', $1) * 1000)::bigint $_$;


--
-- Name: idem_requests; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_requests (
    account text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    created_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone,
    due_from timestamp with time zone,
    state text NOT NULL,
    reference text COLLATE pg_catalog."C",
    fingerprint bytea,
    result bytea,
    payload bytea,
    journal bytea,
    due_set_at timestamp with time zone
);


--
-- Name: idem_not_claimed(public.idem_requests, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_not_claimed(r public.idem_requests, p_standby bigint) RETURNS bytea[]
    LANGUAGE sql
    AS $$ SELECT ARRAY[NULL, NULL, NULL, int8send(p_standby), int8send(idem_ms(idem_now())), NULL] || idem_record(r) $$;


--
-- Name: idem_now(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_now() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$ SELECT date_trunc('milliseconds', clock_timestamp()) $$;


--
-- Name: idem_obey_freeze(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_obey_freeze() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT idem_is_fenced() THEN
        RETURN;
    END IF;
    -- pg_settings would say this too, but is far slower.
    PERFORM FROM pg_db_role_setting, unnest(setconfig) AS setting
    WHERE setrole = (SELECT oid FROM pg_roles WHERE rolname = session_user)
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND setting LIKE 'default_transaction_read_only=%';
    IF NOT FOUND THEN
        PERFORM set_config('transaction_read_only', 'on', true) FROM pg_settings
        WHERE name = 'default_transaction_read_only' AND source NOT IN ('client', 'session');
    END IF;
END $$;


--
-- Name: idem_obstacle(regclass, pg_attribute); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_obstacle(p_table regclass, p_tenant pg_attribute) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    found text;
BEGIN
    IF p_tenant.atttypid NOT IN ('text'::regtype, 'bigint'::regtype, 'uuid'::regtype) THEN
        RETURN format('%s is distributed by %I, of type %s; it has to be text, bigint or uuid',
                      p_table, p_tenant.attname, p_tenant.atttypid::regtype);
    ELSIF EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = p_table AND repmodel <> 's') THEN
        RETURN format('%s has a shard replication factor above 1; use streaming replication instead', p_table);
    ELSIF current_setting('default_transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RETURN 'a distributed ledger needs READ COMMITTED, and default_transaction_isolation is stricter';
    END IF;
    found := idem_plain_tables(ARRAY(
        SELECT oid FROM pg_class WHERE NOT starts_with(relname, 'idem_')
        AND relnamespace IN (SELECT relnamespace FROM pg_class WHERE oid IN (p_table, 'idem_requests'::regclass))));
    IF found IS NOT NULL THEN
        RETURN format('Citus would not commit a write to %s atomically with its key; distribute each, or pass it to citus_add_local_table_to_metadata', found);
    END IF;
    SELECT account INTO found FROM (SELECT account FROM idem_requests UNION ALL SELECT account FROM idem_follow_ups) a
    WHERE NOT idem_is_canonical(account, p_tenant.atttypid) LIMIT 1;
    RETURN 'the ledger has the account ' || quote_literal(found) || ', which is not a canonical ' || p_tenant.atttypid::regtype;
END $$;


--
-- Name: idem_on_linux(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_on_linux() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RETURN version() LIKE '%linux%'; END $$;


--
-- Name: idem_pass_settings(text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_pass_settings(p_names text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    name text;
BEGIN
    PERFORM set_config('citus.propagate_set_commands', 'local', true);
    FOREACH name IN ARRAY p_names LOOP
        EXECUTE format('SET LOCAL %I = %L', name, current_setting(name));
    END LOOP;
END $$;


--
-- Name: idem_plain_tables(oid[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_plain_tables(p_relations oid[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN (
        SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname) FROM pg_class c
        WHERE oid = ANY (p_relations) AND relkind IN ('r', 'p') AND relpersistence <> 't' AND relname <> 'idem_barriers'
          AND relnamespace <> 'pg_catalog'::regnamespace AND NOT relation_is_a_known_shard(oid)
          AND NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = c.oid)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')));
END $$;


--
-- Name: idem_read_request(text, text, text, text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_read_request(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    AS $$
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


--
-- Name: idem_receipt(text, text, text, text, text, text, text, text, text, bigint, bigint, bytea, bytea, bytea, bytea, text[], text[], bytea[], text[], bigint[], bigint[], bytea[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt(p_guard text, p_account text, p_user text, p_operation text, p_key text, p_row text, p_writer text, p_state text, p_reference text, p_keep_ms bigint, p_due_ms bigint, p_fingerprint bytea, p_result bytea, p_payload bytea, p_journal bytea, p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_positions bigint[], p_checkpoints bytea[], p_places bigint[] DEFAULT NULL::bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    AS $_$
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
    due_set timestamptz;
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
                EXECUTE format('INSERT INTO idem_checkpoints VALUES (%L, $1, $2, $3, $4, $5)
                    ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = $5', tenant)
                USING p_user, p_operation, p_key, p_positions[i], p_checkpoints[i];
            ELSE
                INSERT INTO idem_checkpoints VALUES (tenant, p_user, p_operation, p_key, p_positions[i], p_checkpoints[i])
                ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = excluded.content;
            END IF;
        END LOOP;
    END IF;
    UPDATE idem_requests
    SET state = p_state, reference = p_reference, fingerprint = p_fingerprint, result = p_result,
        payload = p_payload, journal = p_journal, expires_at = coalesce(expires_at, expires),
        due_from = due, due_set_at = CASE WHEN p_due_ms IS NOT NULL THEN now END
    FROM (SELECT) w WHERE account = tenant AND ctid = address AND xmin = writer;
    IF NOT FOUND THEN
        PERFORM idem_refuse_receipt();
    END IF;
    IF p_reference IS NOT NULL THEN
        INSERT INTO idem_references VALUES (tenant, p_reference, p_user, p_operation, p_key)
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
        IF p_lines[i] IS NULL AND p_delays_ms[i] IS NULL THEN
            due_set := CASE WHEN must_wait IS NOT TRUE THEN now END;
            due := due_set;
            must_wait := true;
        ELSE
            due_set := CASE WHEN coalesce(places[i], 1) = 1 THEN now END;
            due := due_set + idem_span(coalesce(p_delays_ms[i], 0));
        END IF;
        IF idem_is_distributed() THEN
            EXECUTE format('INSERT INTO idem_follow_ups (
                account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, due_set_at
            ) VALUES (%L, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)', tenant)
            USING p_user, p_operation, p_key, last_position + i, p_ids[i], p_topics[i], p_bodies[i],
                p_lines[i], places[i], p_delays_ms[i], now, due, due_set;
        ELSE
            INSERT INTO idem_follow_ups (
                account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, due_set_at
            ) VALUES (
                tenant, p_user, p_operation, p_key, last_position + i, p_ids[i], p_topics[i], p_bodies[i],
                p_lines[i], places[i], p_delays_ms[i], now, due, due_set);
        END IF;
    END LOOP;
    RETURN CASE WHEN p_guard IS NOT NULL THEN idem_before_commit(ARRAY[p_account]) END;
END $_$;


--
-- Name: idem_receipt_batch(text[], text[], text[], text[], text[], text[], text[], text[], bytea[], bytea[], bytea[], bigint[], text[], text[], bytea[], text[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt_batch(p_involved text[], p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows text[], p_writers text[], p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[], p_requests bigint[], p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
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
            p_requests, p_ids, p_topics, p_bodies, p_lines, p_delays_ms, places);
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

    INSERT INTO idem_references
    SELECT * FROM unnest(p_accounts, p_references, p_users, p_operations, p_keys) AS g (account, reference)
    WHERE reference IS NOT NULL ON CONFLICT DO NOTHING;
    INSERT INTO idem_follow_ups (
        account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, due_from, due_set_at)
    SELECT account, user_id, operation, key, first_position + n, id, topic, body, line, place, delay_ms,
        now, due_set + idem_span(coalesce(delay_ms, 0)), due_set
    FROM (
        SELECT *, CASE WHEN coalesce(place, CASE WHEN delay_ms IS NOT NULL THEN 1 END, row_number() OVER own_line) = 1
                  THEN now END AS due_set
        FROM unnest(p_requests, p_ids, p_topics, p_bodies, p_lines, places, p_delays_ms)
            WITH ORDINALITY AS f (request, id, topic, body, line, place, delay_ms, n)
        WINDOW own_line AS (PARTITION BY request, line IS NULL AND delay_ms IS NULL ORDER BY n)
    ) f JOIN unnest(p_accounts, p_users, p_operations, p_keys)
        WITH ORDINALITY AS g (account, user_id, operation, key, request) USING (request);
    RETURN idem_has_standby();
END $$;


--
-- Name: idem_receipt_each(text[], text[], text[], text[], text[], text[], text[], bytea[], bytea[], bytea[], bigint[], text[], text[], bytea[], text[], bigint[], bigint[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt_each(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows text[], p_writers text[], p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[], p_requests bigint[], p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_places bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
                   array_agg(delay_ms ORDER BY n) AS delays, array_agg(place ORDER BY n) AS places
            FROM unnest(p_requests, p_ids, p_topics, p_bodies, p_lines, p_delays_ms, p_places)
                WITH ORDINALITY AS f (request, id, topic, body, line, delay_ms, place, n)
            GROUP BY request) f USING (request)
    LOOP
        IF g.result IS NOT NULL THEN
            PERFORM idem_receipt(
                NULL, g.account, g.user_id, g.operation, g.key, g.address::text, g.writer::text, 'completed', g.reference,
                NULL, NULL, g.fingerprint, g.result, g.payload, NULL, coalesce(g.ids, '{}'), g.topics, g.bodies, g.lines, g.delays,
                NULL, NULL, g.places);
            CONTINUE;
        END IF;
        tenant := g.account;
        DELETE FROM idem_requests WHERE account = tenant AND ctid = g.address AND xmin = g.writer AND result IS NULL;
        IF NOT FOUND THEN
            PERFORM idem_refuse_receipt();
        END IF;
    END LOOP;
END $$;


--
-- Name: idem_receipt_joined(bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt_joined(p bytea[]) RETURNS bytea[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    ids text[] := '{}';
    topics text[] := '{}';
    bodies bytea[] := '{}';
    lines text[] := '{}';
    delays bigint[] := '{}';
BEGIN
    IF cardinality(p) > 10 THEN
        SELECT array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 1),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 2),
               array_agg(part ORDER BY n) FILTER (WHERE n % 5 = 3),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 4),
               array_agg(idem_text(part)::bigint ORDER BY n) FILTER (WHERE n % 5 = 0)
        INTO ids, topics, bodies, lines, delays FROM unnest(p[11:]) WITH ORDINALITY AS f (part, n);
    END IF;
    IF idem_is_distributed() THEN
        PERFORM idem_refuse_plain_writes();
    END IF;
    RETURN ARRAY[int8send(idem_receipt(
        NULL, idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]), idem_text(p[5]), idem_text(p[6]),
        'completed', idem_text(p[7]), NULL, NULL, p[8], p[9], nullif(p[10], ''), NULL,
        ids, topics, bodies, lines, delays, '{}', '{}'))];
END $$;


--
-- Name: idem_receipt_plain(text, text, text, bytea, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt_plain(p_account text, p_row text, p_writer text, p_fingerprint bytea, p_result bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_record(public.idem_requests); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_record(r public.idem_requests) RETURNS bytea[]
    LANGUAGE sql STABLE
    AS $$
    SELECT ARRAY[
        textsend(r.state), textsend(r.reference), int8send(idem_ms(r.created_at)), int8send(idem_ms(r.expires_at)),
        r.fingerprint, r.result, r.payload, r.journal, int8send(idem_ms(r.due_from)), int8send(idem_ms(r.due_set_at))]
$$;


--
-- Name: idem_refuse_commit(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM set_config('exit_on_error', (NOT idem_is_fenced())::text, true);
    RAISE 'a request in this transaction belongs to the ledger and has not finished, so it cannot commit' USING ERRCODE = 'ID001';
END $$;


--
-- Name: idem_refuse_plain_writes(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_refuse_plain_writes() RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    written text;
BEGIN
    IF pg_current_xact_id_if_assigned() IS NULL THEN
        RETURN NULL;
    END IF;
    written := idem_plain_tables(ARRAY(
        SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'));
    IF written IS NOT NULL THEN
        RAISE 'the transaction wrote to %, which Citus would not commit atomically with the key; distribute it, or pass it to citus_add_local_table_to_metadata',
            written USING ERRCODE = 'ID005';
    END IF;
    RETURN NULL;
END $$;


--
-- Name: idem_refuse_receipt(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_refuse_receipt() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'the handler changed its own row in idem_requests, or the search path' USING ERRCODE = 'ID002';
END $$;


--
-- Name: idem_require_standby(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_require_standby() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_stat_get_wal_senders()) THEN
        RAISE 'no standby is connected' USING ERRCODE = 'connection_does_not_exist';
    END IF;
END $$;


--
-- Name: idem_returns_xmin(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_returns_xmin() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RETURN pg_partition_root('idem_requests') IS NULL; END $$;


--
-- Name: idem_revision(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_revision() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT 1::bigint$$;


--
-- Name: idem_schema_version(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_schema_version() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT 2::bigint$$;


--
-- Name: idem_settle(text[], text[], text[], text[], text[], bigint[], text[], bigint[], bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_settle(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors bytea[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    now constant timestamptz := idem_now();
    given record;
    tenant idem_requests.account%TYPE;
    due timestamptz;
    stays_open boolean;
    done record;
    line_accounts text[] := '{}';
    lines text[] := '{}';
    places bigint[] := '{}';
    addresses tid[] := '{}';
    changed bigint := 0;
BEGIN
    FOR given IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_ids, p_fences, p_states, p_due_ms, p_errors)
            AS s (account, user_id, operation, key, id, fence, state, due_ms, error)
    LOOP
        IF given.account IS NULL THEN
            SELECT account, user_id, operation, key INTO given.account, given.user_id, given.operation, given.key
            FROM idem_follow_ups WHERE id = given.id AND settled_at IS NULL;
            CONTINUE WHEN NOT FOUND;
        END IF;
        tenant := given.account;
        due := now + idem_span(given.due_ms);
        stays_open := given.state IN ('pending', 'dead');
        UPDATE idem_follow_ups
        SET state = given.state, error = given.error, fence = fence + 1,
            due_from = due, due_set_at = CASE WHEN given.due_ms IS NOT NULL THEN now END,
            attempts = CASE WHEN given.fence IS NULL AND stays_open THEN 0 ELSE attempts END,
            settled = NOT stays_open, settled_at = CASE WHEN NOT stays_open THEN now END,
            body = CASE WHEN stays_open THEN body END
        FROM (SELECT) w -- as in a receipt, so that Citus leaves the error out of the statement's text
        WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
          AND id = given.id AND settled_at IS NULL
          AND coalesce(CASE WHEN given.fence IS NULL THEN state = 'dead' OR due_from IS NOT NULL
                            ELSE fence = given.fence AND due_from > now END, false)
        RETURNING ctid AS address, position, line, place, delay_ms INTO done;
        CONTINUE WHEN NOT FOUND;
        changed := changed + 1;
        CONTINUE WHEN stays_open;
        IF done.line IS NOT NULL THEN
            line_accounts := line_accounts || given.account;
            lines := lines || done.line;
            places := places || done.place;
            addresses := addresses || done.address;
        END IF;
        CONTINUE WHEN done.line IS NOT NULL OR done.delay_ms IS NOT NULL;
        -- A statement of its own, whose snapshot has what a job added while the one above waited.
        UPDATE idem_follow_ups SET due_from = now, due_set_at = now
        WHERE state = 'pending' AND due_from IS NULL
          AND (account, user_id, operation, key, position) = (tenant, given.user_id, given.operation, given.key, (
              SELECT position FROM idem_follow_ups
              WHERE (account, user_id, operation, key) = (tenant, given.user_id, given.operation, given.key)
                AND position > done.position AND line IS NULL AND delay_ms IS NULL
              ORDER BY position LIMIT 1));
    END LOOP;
    -- Lines come after all the follow-ups, as they do in a job's receipt, or the two would deadlock.
    FOR done IN SELECT * FROM unnest(line_accounts, lines, places, addresses) AS l (account, line, place, address) LOOP
        tenant := done.account;
        IF NOT idem_advance_line(done.account, done.line, done.place, now) THEN
            UPDATE idem_follow_ups SET due_set_at = 'infinity' WHERE account = tenant AND ctid = done.address;
        END IF;
    END LOOP;
    RETURN changed;
END $$;


--
-- Name: idem_span(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_span(p_ms bigint) RETURNS interval
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT p_ms * interval '1 ms' $$;


--
-- Name: idem_standby_of(text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_standby_of(p_accounts text[]) RETURNS bigint
    LANGUAGE sql
    AS $$ SELECT CASE WHEN idem_is_distributed() THEN idem_worker_standbys(p_accounts, false) ELSE idem_has_standby() END $$;


--
-- Name: idem_stored(text, text, text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_stored(p_account text, p_user text, p_operation text, p_key text) RETURNS bytea[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'auto'
    AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    stored record;
BEGIN
    SELECT r INTO stored FROM idem_requests r WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    RETURN idem_record(stored.r);
END $$;


--
-- Name: idem_swap_lock_timeout(text, text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_swap_lock_timeout(p_account text, p_timeout text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    before text;
BEGIN
    SELECT current_setting('lock_timeout'), set_config('lock_timeout', p_timeout, true)
    INTO before FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
    RETURN before;
END $$;


--
-- Name: idem_take_places(text[], bigint[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_take_places(p_accounts text[], p_requests bigint[], p_lines text[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET lock_timeout TO '5s'
    AS $$
DECLARE
    places bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(p_lines)]);
    tenant idem_requests.account%TYPE;
    worker_timeout text;
    this_line text;
    members bigint[];
    added bigint;
    taken bigint;
    n bigint;
BEGIN
    FOR tenant, this_line, members, added IN
        SELECT a.account COLLATE "C", f.line COLLATE "C", array_agg(f.member ORDER BY f.member), count(*)
        FROM unnest(p_requests, p_lines) WITH ORDINALITY AS f (request, line, member)
        JOIN unnest(p_accounts) WITH ORDINALITY AS a (account, request) USING (request)
        WHERE f.line IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2
    LOOP
        IF idem_is_distributed() THEN
            worker_timeout := idem_swap_lock_timeout(tenant::text, current_setting('lock_timeout'));
        END IF;
        INSERT INTO idem_lines AS l VALUES (tenant, this_line, added)
        ON CONFLICT (account, line) DO UPDATE SET last_place = l.last_place + excluded.last_place
        RETURNING last_place INTO taken;
        IF idem_is_distributed() THEN
            PERFORM idem_swap_lock_timeout(tenant::text, worker_timeout);
        END IF;
        taken := taken - added;
        FOREACH n IN ARRAY members LOOP
            taken := taken + 1;
            places[n] := taken;
        END LOOP;
    END LOOP;
    RETURN places;
END $$;


--
-- Name: idem_take_turn(bigint, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_take_turn(p_lock bigint, p_wait_ms bigint, p_busy_ms bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    before constant text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', greatest(p_busy_ms, 100)::text, true);
    IF pg_try_advisory_xact_lock(p_lock) OR idem_await_turn(p_lock, p_wait_ms) THEN
        RETURN before;
    END IF;
    RETURN NULL;
END $$;


--
-- Name: idem_text(bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_text(p_bytes bytea) RETURNS text
    LANGUAGE sql STABLE
    AS $$ SELECT convert_from(nullif(p_bytes, ''), 'UTF8') $$;


--
-- Name: idem_tighten(text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_tighten(p_setting text, p_ms bigint) RETURNS text
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN current_setting(p_setting, true) = '0' THEN set_config(p_setting, p_ms::text, true)
                WHEN current_setting(p_setting, true)::interval > idem_span(p_ms)
                THEN set_config(p_setting, '0', true) || set_config(p_setting, p_ms::text, true) END
$$;


--
-- Name: idem_time(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_time(p_ms bigint) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ SELECT timestamptz 'epoch' + idem_span(p_ms) $$;


--
-- Name: idem_worker_standbys(text[], boolean); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_worker_standbys(p_accounts text[], p_log boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    server bigint;
    servers bigint;
BEGIN
    FOR tenant IN SELECT DISTINCT unnest(p_accounts) LOOP
        SELECT CASE WHEN p_log THEN idem_log_for_standby() ELSE idem_has_standby() END
        INTO server FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
        -- Citus only warns if a worker that has just read is lost at COMMIT.
        IF p_log AND server IS NOT NULL THEN
            UPDATE idem_requests SET state = state WHERE account = tenant AND ctid = '(0,0)';
        END IF;
        servers := coalesce(servers + server, servers, server);
    END LOOP;
    RETURN servers;
END $$;


--
-- Name: idem_write_results(xid, text[], tid[], text[], bytea[], bytea[], bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_write_results(p_writer xid, p_accounts text[], p_rows tid[], p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_indexscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$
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


--
-- Name: idem_writer(text, tid); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_writer(p_account text, p_address tid) RETURNS xid
    LANGUAGE plpgsql STRICT
    AS $$ BEGIN RETURN (SELECT xmin FROM idem_requests WHERE account = p_account AND ctid = p_address); END $$;


--
-- Name: idem_barriers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_barriers (
    slot integer NOT NULL
);


--
-- Name: idem_checkpoints; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_checkpoints (
    account text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL,
    content bytea NOT NULL
);


--
-- Name: idem_horizons; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_horizons (
    operation text NOT NULL COLLATE pg_catalog."C",
    horizon timestamp with time zone NOT NULL
);


--
-- Name: idem_lines; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_lines (
    account text NOT NULL COLLATE pg_catalog."C",
    line text NOT NULL COLLATE pg_catalog."C",
    last_place bigint NOT NULL
);


--
-- Name: idem_references; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_references (
    account text NOT NULL COLLATE pg_catalog."C",
    reference text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);


--
-- Data for Name: idem_barriers; Type: TABLE DATA; Schema: public; Owner: -
--



--
-- Data for Name: idem_checkpoints; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('B2', '', 'refund', 'waiting', 0, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('B2', '', 'refund', 'waiting', 1, '\x7b226e616d65223a22626f6f6b222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('B2', '', 'buy', 'same', 0, '\x7b227061796c6f6164223a225c227b5c5c5c22736b755c5c5c223a5c5c5c22c3966c66696c746572205c5c5c5c5c5c5c22355c5c5c5c5c5c5c225c5c5c222c5c5c5c227175616e746974795c5c5c223a357d5c22222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('B2', '', 'buy', 'moved', 0, '\x7b227061796c6f6164223a225c227b5c5c5c22736b755c5c5c223a5c5c5c22c3966c66696c746572205c5c5c5c5c5c5c22355c5c5c5c5c5c5c225c5c5c222c5c5c5c227175616e746974795c5c5c223a357d5c22222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'held', 0, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'held', 1, '\x7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'resolved', 0, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'resolved', 1, '\x7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'accepted', 0, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'crashed', 0, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226b657074223a6e756c6c7d');
INSERT INTO public.idem_checkpoints (account, user_id, operation, key, "position", content) VALUES ('A7', 'u12', 'checkout', 'crashed', 1, '\x7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d');


--
-- Data for Name: idem_follow_ups; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561680829, 0, 0, '2026-01-01 00:00:00+00', NULL, NULL, '01a2d63b-a090-758b-8567-be5593f58f23', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'pending', '\x22626568696e6422', false, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561680826, 0, 1, '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', '01a2d63b-a090-758b-8567-be52d3bc8238', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'skipped', NULL, true, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561680827, 1, 2, '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', '01a2d63b-a090-758b-8567-be533181ba3b', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'delivered', NULL, true, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561680828, 1, 2, '2026-01-01 00:00:00+00', NULL, NULL, '01a2d63b-a090-758b-8567-be5474c2c059', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'dead', '\x226465616422', false, NULL, '\x6e6f2073756368207368656c66', NULL, NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561716002, 0, 0, '2026-01-01 00:00:00+00', '2026-01-01 00:00:00+00', NULL, '01a2d63b-a0b2-77b2-8950-e2b22d1c80b7', 'A7', 'u12', 'ship', 'due', 'warehouse', 'pending', '\x2264756522', false, '2026-01-01 00:00:00+00', NULL, NULL, NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561721295, 0, 0, '2026-01-01 00:00:00+00', '2026-01-01 00:00:00+00', NULL, '01a2d63b-a0b7-7712-bd9f-5515db6a835d', 'B2', '', 'announce', 'K2', 'events', 'pending', '\x22706c6163656422', false, '2026-01-01 00:00:00+00', NULL, 'order/17', 1, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561724121, 0, 0, '2026-01-01 00:00:00+00', NULL, NULL, '01a2d63b-a0ba-750c-8dfc-ccdf91e17e10', 'B2', '', 'announce', 'K1', 'events', 'pending', '\x227061696422', false, NULL, NULL, 'order/17', 2, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561728869, 0, 0, '2026-01-01 00:00:00+00', '2026-01-01 00:30:00+00', NULL, '01a2d63b-a0bf-724a-9209-0b5b585b7be5', 'B2', '', 'announce', 'K3', 'events', 'pending', '\x2272657669657722', false, '2026-01-01 00:00:00+00', NULL, NULL, NULL, 1800000);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_from, settled_at, id, account, user_id, operation, key, topic, state, body, settled, due_set_at, error, line, place, delay_ms) VALUES (1798890561730608, 0, 0, '2026-01-01 00:00:00+00', '2026-01-02 00:00:00+00', NULL, '01a2d63b-a0c2-768a-8218-be5df33a280e', 'B2', '', 'announce', 'K4', 'events', 'pending', '\x2272656d696e64657222', false, '2026-01-01 00:00:00+00', NULL, NULL, NULL, 86400000);


--
-- Data for Name: idem_horizons; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_horizons (operation, horizon) VALUES ('', '1970-01-01 00:00:00+00');
INSERT INTO public.idem_horizons (operation, horizon) VALUES ('create_order', '2020-01-01 00:00:00.001+00');


--
-- Data for Name: idem_lines; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_lines (account, line, last_place) VALUES ('B2', 'order/17', 2);


--
-- Data for Name: idem_references; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_references (account, reference, user_id, operation, key) VALUES ('A7', 'order/completed', 'u12', 'create_order', 'completed');
INSERT INTO public.idem_references (account, reference, user_id, operation, key) VALUES ('A7', 'order/for ever', 'u12', 'create_order', 'for ever');
INSERT INTO public.idem_references (account, reference, user_id, operation, key) VALUES ('A7', 'order/lapsed', 'u12', 'create_order', 'lapsed');
INSERT INTO public.idem_references (account, reference, user_id, operation, key) VALUES ('A7', 'order/erased', 'u12', 'create_order', 'erased');


--
-- Data for Name: idem_requests; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'create_order', 'completed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', 'order/completed', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'create_order', 'for ever', '2026-01-01 00:00:00+00', NULL, NULL, 'completed', 'order/for ever', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'create_order', 'lapsed', '2026-01-01 00:00:00+00', '2026-01-01 00:01:00+00', NULL, 'completed', 'order/lapsed', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'create_order', 'erased', '2026-01-01 00:00:00+00', '2026-01-01 00:00:00+00', NULL, 'expired', 'order/erased', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'create_order', 'voided', '2026-01-01 00:00:00+00', NULL, NULL, 'voided', NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', '', 'post_order', 'http', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x01a16c440d0f71e78b61d412d17128cbd4eb5d356022e6ca9c954b9dc49dc2a11a', '\x7b22737461747573223a3230312c226c6f636174696f6e223a222f6f72646572732f3137222c22626f6479223a225b31375d227d', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'failed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'failed', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a343031343336323037352c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132643633622d613065652d373539302d623233332d383136313263643332376433222c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a226465636c696e6564222c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'ship', 'stuck', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'ship', 'due', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'announce', 'K2', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'announce', 'K1', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'announce', 'K3', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'announce', 'K4', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'buy', 'same', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:01.008+00', 'running', NULL, '\x01ed001964fc55d6a2ae8a246fe1bf40dff4fe9f3034508ad77f988cbf9bf9e0cf', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a313431303130373838352c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b7b226e616d65223a2273656e64222c226b6579223a2230316132643633622d613064642d373464342d396338302d366366626465333765633064222c22706c6163656d656e74223a227468652068656164657220782d726571756573742d6964222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030302c2273746f70706564223a747275652c22776169746564223a307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a2274686520737570706c69657220616e73776572656420353032222c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'held', '2026-01-01 00:00:00+00', NULL, NULL, 'held', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a323037373639383035392c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a312c227374657073223a5b7b226e616d65223a22636861726765222c226b6579223a2230316132643633622d613066342d373036302d383733352d326230336231643538653466222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030302c2273746f70706564223a747275652c22776169746564223a307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a22616e20756e6b6e6f776e20616e73776572222c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'refund', 'waiting', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:30:00+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a323936303634303334342c22617474656d707473223a302c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a312c227374657073223a5b7b226e616d65223a22706f6c6c222c226b6579223a2230316132643633622d613063382d373635372d623539662d383336316561623161383437222c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a227768617420697420776169747320666f72206973206e6f7420726561647920796574222c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'refund', 'cancelled', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'failed', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a332c2272756e223a333737383032373333362c22617474656d707473223a302c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b7b226e616d65223a22626f6f6b222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d5d2c226e6f7465223a2263616e63656c6c6564206279206f6e2063616c6c3a2077726f6e67207061796565222c227265736f6c7574696f6e73223a5b7b22616374696f6e223a2263616e63656c222c2273746570223a22706f6c6c222c226279223a226f6e2063616c6c222c22776879223a2277726f6e67207061796565222c226174223a313736373232353630303030307d5d2c226f757464617465645f73696e6365223a6e756c6c7d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'upload', 'form', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x019a571de285ce6428d5a86808d9d50fc43cea4246530ad423dc13d1b5f2af75b6', '\x7b22737461747573223a3230312c226c6f636174696f6e223a6e756c6c2c22626f6479223a224551442f222c226d656469615f74797065223a22696d6167652f706e67222c22626173653634223a747275652c2268656164657273223a5b5b2265746167222c225c2231375c22225d5d7d', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'upload', 'bytes', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0192b4a35a5d40abf186225999b01f16f70728c1ee651d78db398b52f9eefc1132', '\x7b22737461747573223a3230312c226c6f636174696f6e223a6e756c6c2c22626f6479223a224551442f222c226d656469615f74797065223a22696d6167652f706e67222c22626173653634223a747275652c2268656164657273223a5b5b2265746167222c225c2231375c22225d5d7d', NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('B2', '', 'buy', 'moved', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:01.13+00', 'running', NULL, '\x01ed001964fc55d6a2ae8a246fe1bf40dff4fe9f3034508ad77f988cbf9bf9e0cf', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a323434343739373837322c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b7b226e616d65223a2273656e64222c226b6579223a2230316132643633622d613065322d373665382d393431382d623266316238656364396130222c22706c6163656d656e74223a227468652068656164657220782d726571756573742d6964222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030302c2273746f70706564223a747275652c22776169746564223a307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a2274686520737570706c69657220616e73776572656420353032222c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'completed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x22352061732031372c20706169642062792063685f313722', NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a343238343936363234302c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132643633622d613065382d373662652d393264632d333561396363643332356365222c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'resolved', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a332c2272756e223a323434343835333139392c22617474656d707473223a302c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a312c227374657073223a5b7b226e616d65223a22636861726765222c226b6579223a2230316132643633622d613066382d373166312d396664352d326235623861346430393861222c22646f756274223a6e756c6c2c22726573756c74223a225c2263685f38315c22222c227265736f6c766564223a747275657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b7b22616374696f6e223a2268617070656e6564222c2273746570223a22636861726765222c226279223a226f6e2063616c6c222c22776879223a226974206973206f6e207468652073746174656d656e74222c226174223a313736373232353630303030307d5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'accepted', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a302c2272756e223a302c22617474656d707473223a302c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a302c227374657073223a5b5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_from, state, reference, fingerprint, result, payload, journal, due_set_at) VALUES ('A7', 'u12', 'checkout', 'crashed', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:30+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a2273686f702d31222c2266656e6365223a312c2272756e223a323130363537383731382c22617474656d707473223a312c226f75745f6f665f617474656d707473223a66616c73652c227361766564223a312c227374657073223a5b7b226e616d65223a22636861726765222c226b6579223a2230316132643633622d613130302d373736632d616233352d616630373339333662363532222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030302c2273746f70706564223a66616c73652c22776169746564223a307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d2c226f757464617465645f73696e6365223a6e756c6c7d', '2026-01-01 00:00:00+00');


--
-- Name: idem_barriers idem_barriers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_barriers
    ADD CONSTRAINT idem_barriers_pkey PRIMARY KEY (slot);


--
-- Name: idem_checkpoints idem_checkpoints_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_checkpoints
    ADD CONSTRAINT idem_checkpoints_pkey PRIMARY KEY (account, user_id, operation, key, "position");


--
-- Name: idem_follow_ups idem_follow_ups_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_follow_ups
    ADD CONSTRAINT idem_follow_ups_pkey PRIMARY KEY (account, user_id, operation, key, "position", settled);


--
-- Name: idem_horizons idem_horizons_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_horizons
    ADD CONSTRAINT idem_horizons_pkey PRIMARY KEY (operation);


--
-- Name: idem_lines idem_lines_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_lines
    ADD CONSTRAINT idem_lines_pkey PRIMARY KEY (account, line);


--
-- Name: idem_references idem_references_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_references
    ADD CONSTRAINT idem_references_pkey PRIMARY KEY (account, reference, user_id, operation, key);


--
-- Name: idem_requests idem_requests_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_requests
    ADD CONSTRAINT idem_requests_pkey PRIMARY KEY (account, user_id, operation, key);


--
-- Name: idem_follow_ups_by_line; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_by_line ON public.idem_follow_ups USING btree (account, line, place) WHERE ((place IS NOT NULL) AND (NOT settled));


--
-- Name: idem_follow_ups_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_due ON public.idem_follow_ups USING btree (topic, due_from) WHERE (due_from IS NOT NULL);


--
-- Name: idem_follow_ups_due_set; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_due_set ON public.idem_follow_ups USING btree (due_set_at) WHERE (due_set_at IS NOT NULL);


--
-- Name: idem_follow_ups_settled; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_settled ON public.idem_follow_ups USING btree (topic, settled_at) WHERE (settled_at IS NOT NULL);


--
-- Name: idem_follow_ups_unsettled; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX idem_follow_ups_unsettled ON public.idem_follow_ups USING btree (id, account) WHERE (settled_at IS NULL);


--
-- Name: idem_jobs_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_jobs_due ON public.idem_requests USING btree (operation, due_from) WHERE (due_from IS NOT NULL);


--
-- Name: idem_jobs_due_set; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_jobs_due_set ON public.idem_requests USING btree (operation, due_set_at) WHERE (due_set_at IS NOT NULL);


--
-- Name: idem_requests_by_deadline; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_requests_by_deadline ON public.idem_requests USING btree (expires_at) WHERE ((expires_at IS NOT NULL) AND (state <> 'expired'::text));


--
-- Name: idem_requests_by_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_requests_by_state ON public.idem_requests USING btree (state, account, user_id, operation, key) WHERE (state = ANY (ARRAY['running'::text, 'held'::text, 'failed'::text, 'voided'::text]));


--
-- PostgreSQL database dump complete
--


