
-- What follows runs in one transaction, in the schema of the first ledger on the search path.
DO $$
DECLARE
    ledger constant regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = 'idem_requests'::regclass);
BEGIN
    PERFORM set_config('idem.search_path', current_setting('search_path'), true);
    PERFORM set_config('idem.functions', ARRAY(SELECT oid FROM pg_proc WHERE pronamespace = ledger)::text, true);
    PERFORM set_config('search_path', ledger::text, true);
    -- Citus can change functions and tables in one transaction only over one connection to each worker.
    PERFORM set_config('citus.multi_shard_modify_mode', 'sequential', true);
END $$;
