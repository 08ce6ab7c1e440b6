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
-- Name: idem_change(text[], text[], text[], text[], text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_change(p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_change text, p_ms bigint) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_claim(text, text, text, text, bigint, bigint, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_claim(p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint, p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_has_standby(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_has_standby() RETURNS bigint
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN current_setting('synchronous_standby_names') <> ''
        AND current_setting('synchronous_commit') NOT IN ('off', 'local') AND NOT pg_is_in_recovery()
    THEN idem_ms(pg_postmaster_start_time()) END
$$;


--
-- Name: idem_hold(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_hold(p_hold_ms bigint) RETURNS text
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: idem_lock(text, text, text, text, bigint, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_lock(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint, p_hold_ms bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    AS $$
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


--
-- Name: idem_ms(timestamp with time zone); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_ms(timestamp with time zone) RETURNS bigint
    LANGUAGE sql STABLE
    AS $_$ SELECT (date_part('epoch', $1) * 1000)::bigint $_$;


--
-- Name: idem_now(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_now() RETURNS timestamp with time zone
    LANGUAGE sql
    AS $$ SELECT date_trunc('milliseconds', clock_timestamp()) $$;


--
-- Name: idem_read(text, text, text, text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_read(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint) RETURNS bytea[]
    LANGUAGE plpgsql
    SET lock_timeout TO '0'
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_receipt(text, text, text, text, text, text, text, text, bigint, bigint, bytea, bytea, bytea, bytea, text[], text[], bytea[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt(p_account text, p_user text, p_operation text, p_key text, p_xid text, p_row text, p_state text, p_reference text, p_keep_ms bigint, p_due_ms bigint, p_fingerprint bytea, p_result bytea, p_payload bytea, p_journal bytea, p_ids text[], p_topics text[], p_bodies bytea[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_receipt_plain(text, text, bytea, bytea); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_receipt_plain(p_xid text, p_row text, p_fingerprint bytea, p_result bytea) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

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
    due_at timestamp with time zone,
    state text NOT NULL,
    reference text COLLATE pg_catalog."C",
    fingerprint bytea,
    result bytea,
    payload bytea,
    journal bytea
);


--
-- Name: idem_record(public.idem_requests); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_record(r public.idem_requests) RETURNS bytea[]
    LANGUAGE sql STABLE
    AS $$
    SELECT ARRAY[
        textsend(r.state), textsend(r.reference),
        int8send(idem_ms(r.created_at)), int8send(idem_ms(r.expires_at)), int8send(idem_ms(r.due_at)),
        r.fingerprint, r.result, r.payload, r.journal]
$$;


--
-- Name: idem_refuse_commit(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE 'this transaction belongs to the ledger, and cannot commit without its receipt'
        USING ERRCODE = 'ID001';
END $$;


--
-- Name: idem_refuse_receipt(text); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_refuse_receipt(p_xid text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF pg_current_xact_id_if_assigned()::text IS DISTINCT FROM p_xid THEN
        RAISE 'the transaction that made the claim has ended' USING ERRCODE = 'ID001';
    END IF;
    RAISE 'the handler changed its own row in idem_requests, or the search path' USING ERRCODE = 'ID002';
END $$;


--
-- Name: idem_schema_version(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_schema_version() RETURNS bigint
    LANGUAGE sql
    AS $$SELECT 1::bigint$$;


--
-- Name: idem_settle(text[], bigint[], text[], bigint[], text[]); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_settle(p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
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


--
-- Name: idem_span(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_span(p_ms bigint) RETURNS interval
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT p_ms * interval '1 ms' $$;


--
-- Name: idem_tighten(text, bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_tighten(p_setting text, p_ms bigint) RETURNS text
    LANGUAGE sql
    AS $$
    SELECT CASE WHEN current_setting(p_setting, true) = '0'
                  OR current_setting(p_setting, true)::interval > idem_span(p_ms)
           THEN set_config(p_setting, p_ms::text, true) END
$$;


--
-- Name: idem_time(bigint); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.idem_time(p_ms bigint) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ SELECT timestamptz 'epoch' + idem_span(p_ms) $$;


--
-- Name: idem_barriers; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_barriers (
    slot integer NOT NULL
);


--
-- Name: idem_follow_ups; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_follow_ups (
    "position" bigint NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    fence bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone,
    settled_at timestamp with time zone,
    id text NOT NULL COLLATE pg_catalog."C",
    account text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    operation text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    state text DEFAULT 'pending'::text NOT NULL,
    error text,
    body bytea,
    settled boolean GENERATED ALWAYS AS ((settled_at IS NOT NULL)) STORED NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02');


--
-- Name: idem_follow_ups_position_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.idem_follow_ups ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.idem_follow_ups_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: idem_horizons; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.idem_horizons (
    operation text NOT NULL COLLATE pg_catalog."C",
    horizon timestamp with time zone NOT NULL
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
-- Data for Name: idem_follow_ups; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_at, settled_at, id, account, user_id, operation, key, topic, state, error, body) OVERRIDING SYSTEM VALUE VALUES (4, 0, 0, '2026-01-01 00:00:00+00', NULL, NULL, '01a2cf2d-1989-756e-86e3-08da1793a55f', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'pending', NULL, '\x22626568696e6422');
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_at, settled_at, id, account, user_id, operation, key, topic, state, error, body) OVERRIDING SYSTEM VALUE VALUES (1, 0, 1, '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', '01a2cf2d-1989-756e-86e3-08d717b83bd1', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'skipped', NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_at, settled_at, id, account, user_id, operation, key, topic, state, error, body) OVERRIDING SYSTEM VALUE VALUES (2, 1, 2, '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', '01a2cf2d-1989-756e-86e3-08d8a5e6ca7a', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'delivered', NULL, NULL);
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_at, settled_at, id, account, user_id, operation, key, topic, state, error, body) OVERRIDING SYSTEM VALUE VALUES (3, 1, 2, '2026-01-01 00:00:00+00', NULL, NULL, '01a2cf2d-1989-756e-86e3-08d9d1dca706', 'A7', 'u12', 'ship', 'stuck', 'warehouse', 'dead', 'no such shelf', '\x226465616422');
INSERT INTO public.idem_follow_ups ("position", attempts, fence, created_at, due_at, settled_at, id, account, user_id, operation, key, topic, state, error, body) OVERRIDING SYSTEM VALUE VALUES (5, 0, 0, '2026-01-01 00:00:00+00', '2026-01-01 00:00:00+00', NULL, '01a2cf2d-19ad-72fd-9767-6102c64410b9', 'A7', 'u12', 'ship', 'due', 'warehouse', 'pending', NULL, '\x2264756522');


--
-- Data for Name: idem_horizons; Type: TABLE DATA; Schema: public; Owner: -
--

INSERT INTO public.idem_horizons (operation, horizon) VALUES ('', '1970-01-01 00:00:00+00');
INSERT INTO public.idem_horizons (operation, horizon) VALUES ('create_order', '2025-12-31 00:00:00+00');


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

INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'create_order', 'completed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', 'order/completed', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'create_order', 'for ever', '2026-01-01 00:00:00+00', NULL, NULL, 'completed', 'order/for ever', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'create_order', 'lapsed', '2026-01-01 00:00:00+00', '2026-01-01 00:01:00+00', NULL, 'completed', 'order/lapsed', '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x5b31383434363734343037333730393535313631352c302e315d', '\x7b227175616e74697479223a352c22736b75223a22c3966c66696c746572205c22355c22227d', NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'create_order', 'erased', '2026-01-01 00:00:00+00', '2026-01-01 00:00:00+00', NULL, 'expired', 'order/erased', NULL, NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'create_order', 'voided', '2026-01-01 00:00:00+00', NULL, NULL, 'voided', NULL, NULL, NULL, NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', '', 'post_order', 'http', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x01a16c440d0f71e78b61d412d17128cbd4eb5d356022e6ca9c954b9dc49dc2a11a', '\x7b22737461747573223a3230312c226c6f636174696f6e223a222f6f72646572732f3137222c22626f6479223a225b31375d227d', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'ship', 'stuck', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'ship', 'due', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x0174234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b', '\x6e756c6c', NULL, NULL);
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'failed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'failed', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a333235323737303935322c22617474656d707473223a312c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132636632642d313962632d373630612d383466652d356562643265336533363461222c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a226465636c696e6564222c227265736f6c7574696f6e73223a5b5d7d');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'crashed', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:30+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226f776e6572223a2273686f702d31222c2266656e6365223a312c2272756e223a333833383236383536342c22617474656d707473223a312c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132636632642d313963662d373362352d623730372d653338393136383637363638222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d7d');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'completed', '2026-01-01 00:00:00+00', '2026-01-31 00:00:00+00', NULL, 'completed', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', '\x22352061732031372c20706169642062792063685f313722', NULL, '\x7b227061796c6f6164223a22222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a323436373437393534372c22617474656d707473223a312c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132636632642d313962352d373331352d386436332d366237313531373763333433222c22646f756274223a6e756c6c2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d7d');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'held', '2026-01-01 00:00:00+00', NULL, NULL, 'held', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226f776e6572223a6e756c6c2c2266656e6365223a322c2272756e223a323536353433393536332c22617474656d707473223a312c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132636632642d313963322d373032342d623339352d643261393265386436373231222c22646f756274223a7b226669727374223a313736373232353630303030302c226c617374223a313736373232353630303030307d2c22726573756c74223a6e756c6c2c227265736f6c766564223a66616c73657d5d2c226e6f7465223a22616e20756e6b6e6f776e20616e73776572222c227265736f6c7574696f6e73223a5b5d7d');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'resolved', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226f776e6572223a6e756c6c2c2266656e6365223a332c2272756e223a333730323132343731392c22617474656d707473223a302c227374657073223a5b7b226e616d65223a2272657365727665222c226b6579223a6e756c6c2c22646f756274223a6e756c6c2c22726573756c74223a223137222c227265736f6c766564223a66616c73657d2c7b226e616d65223a22636861726765222c226b6579223a2230316132636632642d313963372d373732382d623335322d643563623531363565626239222c22646f756274223a6e756c6c2c22726573756c74223a225c2263685f38315c22222c227265736f6c766564223a747275657d5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b7b22616374696f6e223a2268617070656e6564222c2273746570223a22636861726765222c226279223a226f6e2063616c6c222c22776879223a226974206973206f6e207468652073746174656d656e74222c226174223a313736373232353630303030307d5d7d');
INSERT INTO public.idem_requests (account, user_id, operation, key, created_at, expires_at, due_at, state, reference, fingerprint, result, payload, journal) VALUES ('A7', 'u12', 'checkout', 'accepted', '2026-01-01 00:00:00+00', NULL, '2026-01-01 00:00:00+00', 'running', NULL, '\x01cdc912c1a1a0b99cd24cb2dc3129a9610f128bc14e9ff61827bd54e3d0f397ee', NULL, NULL, '\x7b227061796c6f6164223a227b5c22736b755c223a5c22c3966c66696c746572205c5c5c22355c5c5c225c222c5c227175616e746974795c223a357d222c226f776e6572223a6e756c6c2c2266656e6365223a302c2272756e223a302c22617474656d707473223a302c227374657073223a5b5d2c226e6f7465223a6e756c6c2c227265736f6c7574696f6e73223a5b5d7d');


--
-- Name: idem_follow_ups_position_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.idem_follow_ups_position_seq', 5, true);


--
-- Name: idem_barriers idem_barriers_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.idem_barriers
    ADD CONSTRAINT idem_barriers_pkey PRIMARY KEY (slot);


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
-- Name: idem_follow_ups_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_due ON public.idem_follow_ups USING btree (topic, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: idem_follow_ups_settled; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_follow_ups_settled ON public.idem_follow_ups USING btree (topic, settled_at) WHERE (settled_at IS NOT NULL);


--
-- Name: idem_follow_ups_unsettled; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX idem_follow_ups_unsettled ON public.idem_follow_ups USING btree (id) WHERE (settled_at IS NULL);


--
-- Name: idem_jobs_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_jobs_due ON public.idem_requests USING btree (operation, due_at) WHERE (due_at IS NOT NULL);


--
-- Name: idem_jobs_unfinished; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_jobs_unfinished ON public.idem_requests USING btree (account, user_id, operation, key) WHERE (state = ANY (ARRAY['running'::text, 'held'::text]));


--
-- Name: idem_requests_by_deadline; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX idem_requests_by_deadline ON public.idem_requests USING btree (expires_at) WHERE ((expires_at IS NOT NULL) AND (state <> 'expired'::text));


--
-- PostgreSQL database dump complete
--


