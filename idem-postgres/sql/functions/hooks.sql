
-- Hooks: the functions that citus/overlay.sql replaces. Those in this file have little or nothing
-- to do without Citus, and others elsewhere are marked "A hook". The rest of the functions have to
-- work on Citus unchanged, so they all keep three rules:
--
-- 1. An account is compared as a value of its column's type, which is not always text.
-- 2. A statement that locks or changes a row names its account.
-- 3. An UPDATE that is given a request's contents has a FROM, and calls only what is IMMUTABLE. The overlay says why.

-- An account in the type of p_like. The empty account is where a scan starts.
CREATE OR REPLACE FUNCTION idem_account(p_account text, p_like anyelement) RETURNS anyelement LANGUAGE plpgsql IMMUTABLE
AS $$ BEGIN RETURN p_account; END $$;

-- These two go around a statement that may wait for a lock on the account's rows. The second gets
-- what the first gave, and the hold limit if a handler comes next.
CREATE OR REPLACE FUNCTION idem_before_locking(p_account text) RETURNS text LANGUAGE sql AS 'SELECT NULL';
CREATE OR REPLACE FUNCTION idem_after_locking(p_account text, p_saved text, p_hold_ms bigint) RETURNS text LANGUAGE sql
AS 'SELECT NULL';

-- Runs after idem_begin_upkeep has made its settings.
CREATE OR REPLACE FUNCTION idem_after_settings() RETURNS text LANGUAGE sql AS 'SELECT NULL';

-- idem_has_standby() for the servers that keep these accounts.
CREATE OR REPLACE FUNCTION idem_standby_of(p_accounts text[]) RETURNS bigint LANGUAGE sql AS 'SELECT idem_has_standby()';

-- Called before the commit of a transaction that changes these accounts' rows. It gives
-- idem_standby_of().
CREATE OR REPLACE FUNCTION idem_before_commit(p_accounts text[]) RETURNS bigint LANGUAGE sql AS 'SELECT idem_has_standby()';

-- Makes the ledger's own commit wait for these accounts' standby, and says whether their server is
-- still the one that started at p_server.
CREATE OR REPLACE FUNCTION idem_pass_barrier(p_server bigint, p_accounts text[]) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF p_server <> idem_ms(pg_postmaster_start_time()) THEN
        RETURN false;
    END IF;
    PERFORM idem_require_standby();
    -- Only a commit that wrote WAL waits. A row lock writes some, yet leaves no dead row and no
    -- change for logical decoding. A waiting commit outlives its client, so having only 32 slots
    -- also bounds how many can pile up.
    INSERT INTO idem_barriers (slot) VALUES (floor(random() * 32))
    ON CONFLICT (slot) DO UPDATE SET slot = 0 WHERE false;
    RETURN true;
END $$;

-- Makes a caller's commit wait for the account's standby, even if this call is then undone.
CREATE OR REPLACE FUNCTION idem_join_barrier(p_account text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN INSERT INTO idem_barriers (slot) VALUES (-pg_backend_pid()) ON CONFLICT DO NOTHING; END $$;
