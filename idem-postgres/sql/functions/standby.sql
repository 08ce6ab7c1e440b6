
-- The rest of idem_has_standby, kept from being inlined into every request.
CREATE OR REPLACE FUNCTION idem_awaits_standby() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN CASE WHEN current_setting('synchronous_commit') NOT IN ('off', 'local') AND NOT pg_is_in_recovery()
           THEN idem_ms(pg_postmaster_start_time()) END;
END $$;

-- If this session's commits wait for a synchronous standby, the time at which the server started,
-- by which a barrier can tell that it is still the same one. Otherwise null.
CREATE OR REPLACE FUNCTION idem_has_standby() RETURNS bigint LANGUAGE sql
AS $$ SELECT CASE WHEN current_setting('synchronous_standby_names') <> '' THEN idem_awaits_standby() END $$;

-- Fails at once if no standby is connected. The commit would otherwise wait, and if someone
-- cancelled that wait it would report success.
CREATE OR REPLACE FUNCTION idem_require_standby() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_stat_get_wal_senders()) THEN
        RAISE 'no standby is connected' USING ERRCODE = 'connection_does_not_exist';
    END IF;
END $$;

-- Makes this transaction's commit wait until the standby has everything that was visible before it.
CREATE OR REPLACE FUNCTION idem_barrier(p_server bigint, p_accounts text[]) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    -- After a failover, this server and its standby may both lack what was seen on the last one.
    IF idem_pass_barrier(p_server, p_accounts) IS NOT TRUE THEN
        RAISE 'the server has restarted or been replaced' USING ERRCODE = 'connection_does_not_exist';
    END IF;
    RETURN 1;
END $$;
