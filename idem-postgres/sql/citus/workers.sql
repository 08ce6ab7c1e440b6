
-- What the overlay does on an account's worker. Citus sends a statement that names one account to
-- that worker whole, with the functions in its select list. No row has the address (0,0), so a
-- statement that asks for it reads nothing, and serves only to run those functions there.

-- Whether the account is written as its type would print it. Otherwise the accounts 7 and 007 would
-- be stored as one, and share their keys.
CREATE OR REPLACE FUNCTION idem_is_canonical(p_account text, p_type regtype) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_type = 'uuid'::regtype THEN p_account ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
                WHEN p_type <> 'bigint'::regtype THEN true
                WHEN p_account !~ '^(0|-?[1-9][0-9]{0,18})$' THEN false
                ELSE p_account::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 END
$$;

-- On the worker: bounds the wait for locks, and queues for the request's. Returns the lock_timeout
-- to put back, or null if the turn did not come.
CREATE OR REPLACE FUNCTION idem_take_turn(p_lock bigint, p_wait_ms bigint, p_busy_ms bigint) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    before constant text := current_setting('lock_timeout');
BEGIN
    PERFORM set_config('lock_timeout', greatest(p_busy_ms, 100)::text, true);
    IF pg_try_advisory_xact_lock(p_lock) OR idem_await_turn(p_lock, p_wait_ms) THEN
        RETURN before;
    END IF;
    RETURN NULL;
END $$;

-- Prepares the account's worker for a handler, and reads the operation's horizon there.
CREATE OR REPLACE FUNCTION idem_prepare_worker(p_account text, p_operation text, p_hold_ms bigint, p_lock_timeout text)
RETURNS timestamptz LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    seen record;
BEGIN
    -- Above READ COMMITTED the horizon would have to be checked against each worker's own snapshot,
    -- and that would take a two-phase commit.
    IF current_setting('transaction_isolation') NOT IN ('read committed', 'read uncommitted') THEN
        RAISE 'a distributed ledger needs READ COMMITTED, and this transaction is %',
            upper(current_setting('transaction_isolation')) USING ERRCODE = 'ID005';
    END IF;
    SELECT (SELECT horizon FROM idem_horizons WHERE operation = p_operation) AS horizon,
           num_nulls(idem_limit_transaction(p_hold_ms), idem_make_durable(), set_config('lock_timeout', p_lock_timeout, true))
    INTO seen FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
    RETURN seen.horizon;
END $$;

-- The sum of idem_has_standby() on each account's worker, where this transaction's commit then waits
-- for the disk. With p_log, it also waits for those standbys.
CREATE OR REPLACE FUNCTION idem_worker_standbys(p_accounts text[], p_log boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    server bigint;
    servers bigint;
    ignored text;
BEGIN
    FOR tenant IN SELECT DISTINCT unnest(p_accounts) LOOP
        SELECT CASE WHEN p_log THEN idem_log_for_standby() ELSE idem_has_standby() END, idem_make_durable()
        INTO server, ignored FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
        -- This UPDATE changes no row, but makes Citus count the worker as written to. If a worker
        -- that has only read is lost at COMMIT, Citus merely warns.
        IF p_log AND server IS NOT NULL THEN
            UPDATE idem_requests SET state = state WHERE account = tenant AND ctid = '(0,0)';
        END IF;
        servers := coalesce(servers + server, servers, server);
    END LOOP;
    RETURN servers;
END $$;

-- On a worker: writes WAL if there is a standby. It logs a message, since a function on a worker
-- cannot reach a row of idem_barriers to lock.
CREATE OR REPLACE FUNCTION idem_log_for_standby() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    server constant bigint := idem_has_standby();
BEGIN
    IF server IS NOT NULL THEN
        PERFORM idem_require_standby(), pg_logical_emit_message(true, 'idem', '');
    END IF;
    RETURN server;
END $$;

-- Citus commits a plain table of this node apart from the workers, so a crash could part it from the key.
CREATE OR REPLACE FUNCTION idem_refuse_plain_writes() RETURNS bigint LANGUAGE plpgsql AS $$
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

-- The names of those of these relations that are lasting tables, and unknown to Citus.
CREATE OR REPLACE FUNCTION idem_plain_tables(p_relations oid[]) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname) FROM pg_class c
        WHERE oid = ANY (p_relations) AND relkind IN ('r', 'p') AND relpersistence <> 't' AND relname <> 'idem_barriers'
          AND relnamespace <> 'pg_catalog'::regnamespace AND NOT relation_is_a_known_shard(oid)
          AND NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = c.oid)
          AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')));
END $$;
