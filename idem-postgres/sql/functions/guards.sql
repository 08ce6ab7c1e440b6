
-- The stricter of a timeout's value and a limit. No function takes a setting's name, since its errors
-- could show that setting to whoever may call it.
CREATE OR REPLACE FUNCTION idem_stricter(p_timeout text, p_ms bigint) RETURNS text LANGUAGE sql STABLE
AS $$ SELECT CASE WHEN p_timeout = '0' OR p_timeout::interval > idem_span(p_ms) THEN p_ms::text ELSE p_timeout END $$;

-- Lowers transaction_timeout to p_ms. A timer that is already running takes a new value only if it
-- is set to zero first.
CREATE OR REPLACE FUNCTION idem_limit_whole_transaction(p_ms bigint) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('transaction_timeout') = '0' THEN set_config('transaction_timeout', p_ms::text, true)
                WHEN current_setting('transaction_timeout')::interval > idem_span(p_ms)
                THEN set_config('transaction_timeout', '0', true) || set_config('transaction_timeout', p_ms::text, true) END
$$;

-- Makes this transaction's commit wait for the disk, if it would not.
CREATE OR REPLACE FUNCTION idem_make_durable() RETURNS text LANGUAGE sql
AS $$ SELECT CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END $$;

-- Whether the statements that follow this transaction can write only by asking to.
CREATE OR REPLACE FUNCTION idem_defaults_to_read_only() RETURNS boolean LANGUAGE sql
AS $$ SELECT current_setting('default_transaction_read_only') = 'on' $$;

-- Makes this transaction read-only if the whole database or server is, since that is an order to
-- stop every write, as before a move. A role or a connection is made read-only by default only to
-- stop a handler's stray writes, and the ledger's BEGIN READ WRITE rightly overrules that.
CREATE OR REPLACE FUNCTION idem_obey_freeze() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    by_role boolean;
    by_database boolean;
BEGIN
    IF NOT idem_defaults_to_read_only() THEN
        RETURN;
    END IF;
    -- The role's setting hides the database's from pg_settings, which is also far slower.
    SELECT bool_or(setrole <> 0), bool_or(setrole = 0 AND split_part(setting, '=', 2)::boolean) INTO by_role, by_database
    FROM pg_db_role_setting, unnest(setconfig) AS setting
    WHERE setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
      AND setting LIKE 'default_transaction_read_only=%';
    IF by_database THEN
        PERFORM set_config('transaction_read_only', 'on', true);
    ELSIF by_role IS NOT TRUE THEN
        PERFORM set_config('transaction_read_only', 'on', true) FROM pg_settings
        WHERE name = 'default_transaction_read_only' AND source NOT IN ('client', 'session');
    END IF;
END $$;

-- Raises the guard's error. Unless the session is read-only by default, that ends it too, or the
-- handler's next statement would commit by itself.
CREATE OR REPLACE FUNCTION idem_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('exit_on_error', (NOT idem_defaults_to_read_only())::text, true);
    RAISE 'a request in this transaction belongs to the ledger and has not finished, so it cannot commit' USING ERRCODE = 'ID001';
END $$;

-- IMMUTABLE, so that a session works these out once, when it plans.
CREATE OR REPLACE FUNCTION idem_on_linux() RETURNS boolean LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN RETURN version() LIKE '%linux%'; END $$;
CREATE OR REPLACE FUNCTION idem_has_transaction_timeout() RETURNS boolean LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN RETURN current_setting('server_version_num')::int >= 170000; END $$;

-- Sets the timeouts that free a key whose client is frozen or gone.
--
-- PL/pgSQL sets up each expression that it reaches afresh in every transaction. That costs time for
-- each call in the expression, even in a branch that is not taken. So here, in the claim and in the
-- plain receipt, what is rare has a statement of its own.
CREATE OR REPLACE FUNCTION idem_limit_transaction(p_hold_ms bigint) RETURNS integer LANGUAGE plpgsql STRICT AS $$
DECLARE
    hold_limit constant text := p_hold_ms::text;
    -- num_nulls is the cheapest way to make several calls.
    ignored integer := num_nulls(
        CASE WHEN idem_has_transaction_timeout() THEN idem_limit_whole_transaction(2 * p_hold_ms) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_keepalives_idle', '10', true) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_keepalives_interval', '10', true) END,
        CASE WHEN idem_on_linux() THEN set_config('tcp_user_timeout', hold_limit, true) END);
BEGIN
    IF '0' = ALL (ARRAY[current_setting('idle_in_transaction_session_timeout'), current_setting('statement_timeout'),
                        current_setting('client_connection_check_interval')]) THEN
        ignored := num_nulls(
            set_config('idle_in_transaction_session_timeout', hold_limit, true), set_config('statement_timeout', hold_limit, true),
            CASE WHEN idem_on_linux() THEN set_config('client_connection_check_interval', '1000', true) END);
    ELSE
        ignored := num_nulls(
            set_config('idle_in_transaction_session_timeout',
                       idem_stricter(current_setting('idle_in_transaction_session_timeout'), p_hold_ms), true),
            set_config('statement_timeout', idem_stricter(current_setting('statement_timeout'), p_hold_ms), true),
            CASE WHEN idem_on_linux() THEN set_config('client_connection_check_interval',
                       idem_stricter(current_setting('client_connection_check_interval'), 1000), true) END);
    END IF;
    RETURN ignored;
END $$;

-- Prepares the transaction to be handed to a handler, and gives its id and its session's if a write
-- could escape from it. For a caller's transaction p_hold_ms is null, and this does nothing. That
-- transaction has a guard of its own, and keeps its own timeouts.
CREATE OR REPLACE FUNCTION idem_guard_transaction(p_hold_ms bigint) RETURNS text LANGUAGE plpgsql STRICT AS $$
DECLARE
    ignored integer := idem_limit_transaction(p_hold_ms);
BEGIN
    -- COMMIT runs a cursor declared WITH HOLD to its end, so it fails until the receipt has closed
    -- this one.
    EXECUTE 'DECLARE idem_guard NO SCROLL CURSOR WITH HOLD FOR SELECT idem_refuse_commit()';
    IF idem_defaults_to_read_only() THEN
        RETURN NULL;
    ELSIF idem_is_armed() THEN
        RETURN NULL;
    END IF;
    RETURN concat(pg_current_xact_id(), ' ', pg_backend_pid());
END $$;

-- Prepares a transaction that runs one statement of the ledger's own, and gives the time. Some
-- poolers pin a session that calls set_config outside a function.
CREATE OR REPLACE FUNCTION idem_begin_upkeep(p_busy_ms bigint) RETURNS bigint LANGUAGE plpgsql AS $$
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
    ignored := set_config('idle_in_transaction_session_timeout',
                          idem_stricter(current_setting('idle_in_transaction_session_timeout'), p_busy_ms + 2000), true);
    ignored := idem_make_durable();
    PERFORM idem_obey_freeze();
    ignored := idem_after_settings();
    RETURN idem_ms(idem_now());
END $$;
