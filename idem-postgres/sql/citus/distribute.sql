
CREATE OR REPLACE FUNCTION idem_is_distributed() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'idem_requests'::regclass AND partmethod = 'h');
END $$;

-- Puts the overlay in place, and the ledger's functions on every node. Citus does not pass the
-- search path to workers, so each function is given its own. Changing each function also makes
-- every session compile it again, for the account's new type.
CREATE OR REPLACE FUNCTION idem_distribute_functions() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ledger constant regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'idem_requests'::regclass);
    path constant text := current_setting('search_path');
    own record;
BEGIN
    -- The functions reach a worker in no order, so it must not check that what each one calls
    -- exists.
    SET LOCAL citus.propagate_set_commands = 'local';
    SET LOCAL check_function_bodies = off;
    PERFORM set_config('search_path', ledger::text, true), idem_overlay();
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

-- Why the ledger cannot keep its promises beside this table, or null.
CREATE OR REPLACE FUNCTION idem_obstacle(p_table regclass, p_tenant pg_attribute) RETURNS text LANGUAGE plpgsql AS $$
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

-- Puts the ledger, with its rows, beside a table that Citus distributes by tenant. Returns 0 if it
-- was there already, and otherwise 1.
CREATE OR REPLACE FUNCTION idem_distribute(p_table text) RETURNS bigint LANGUAGE plpgsql AS $$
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
    IF idem_is_distributed() THEN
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
    PERFORM create_reference_table('idem_horizons'), create_reference_table('idem_actions');
    PERFORM idem_distribute_functions();
    RETURN 1;
END $$;
