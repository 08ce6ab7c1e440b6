
-- Once a handler has sent its own ROLLBACK, each of its statements would commit by itself, and behind
-- a pooler on any connection. So the session has to end first.
--
-- The server reports changed settings just before it says that it is idle. idem_arm commits
-- settings whose report fails, which exit_on_error makes fatal: a time zone named with a character
-- that the client's encoding lacks. idem_mask hides them for the handler's transaction, and any
-- ending of that but the ledger's own uncovers them. The statements that follow the ROLLBACK in the
-- same message still run, so the session is also made read-only by default.

-- Keeps what to restore in idem.tripwire. A null there is a setting's default, which has to go on
-- following the server's configuration.
CREATE OR REPLACE FUNCTION idem_arm() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ignored integer;
BEGIN
    IF idem_defaults_to_read_only() THEN
        PERFORM idem_obey_freeze();
    ELSIF getdatabaseencoding() = 'UTF8' THEN
        ignored := num_nulls(
            set_config('idem.tripwire', ARRAY[
                nullif(current_setting('TimeZone'), set_config('TimeZone', NULL, false)),
                nullif(current_setting('client_encoding'), set_config('client_encoding', NULL, false)),
                nullif(current_setting('exit_on_error'), set_config('exit_on_error', NULL, false)),
                nullif('off', set_config('default_transaction_read_only', NULL, false))]::text, false),
            set_config('TimeZone', '<' || chr(8364) || '>0', false), set_config('client_encoding', 'LATIN1', false),
            set_config('exit_on_error', 'on', false), set_config('default_transaction_read_only', 'on', false));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION idem_is_armed() RETURNS boolean LANGUAGE sql
AS $$ SELECT current_setting('idem.tripwire', true) <> '' $$;

-- Restores the settings, until the transaction ends or else for good.
CREATE OR REPLACE FUNCTION idem_mask(p_local boolean DEFAULT true) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    saved constant text[] := nullif(current_setting('idem.tripwire', true), '');
BEGIN
    RETURN CASE WHEN saved IS NOT NULL THEN num_nulls(
        set_config('TimeZone', saved[1], p_local), set_config('client_encoding', saved[2], p_local),
        set_config('exit_on_error', saved[3], p_local), set_config('default_transaction_read_only', saved[4], p_local),
        CASE WHEN NOT p_local THEN set_config('idem.tripwire', '', false) END) END;
END $$;

CREATE OR REPLACE FUNCTION idem_disarm() RETURNS integer LANGUAGE sql AS $$ SELECT idem_mask(false) $$;
