
-- Whatever claims, locks or reads a request reports in one array, since a dozen columns would cost
-- more to parse, plan and describe than the claim takes.
--
-- The address and the writer are the row's ctid and xmin, if this transaction has now locked it.
-- Then come idem_guard_transaction(), and idem_has_standby() if that matters. The record is null if
-- there is none, and may have a job's checkpoints after it.
CREATE OR REPLACE FUNCTION idem_report(
    p_now timestamptz, p_address text DEFAULT NULL, p_writer text DEFAULT NULL, p_exposed text DEFAULT NULL,
    p_standby bigint DEFAULT NULL, p_horizon timestamptz DEFAULT NULL, p_record bytea[] DEFAULT NULL
) RETURNS bytea[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY[textsend(p_address), textsend(p_writer), textsend(p_exposed), int8send(p_standby),
                 int8send(idem_ms(p_now)), int8send(idem_ms(p_horizon))] || p_record
$$;

-- Takes a row of idem_requests, or its nulls. No signature names a table's type, since a tool that
-- rebuilds the table would drop the function with it.
CREATE OR REPLACE FUNCTION idem_record(r record) RETURNS bytea[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF r.state IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN ARRAY[
        textsend(r.state), textsend(r.reference), int8send(idem_ms(r.created_at)), int8send(idem_ms(r.expires_at)),
        r.fingerprint, r.result, r.payload, r.journal, int8send(idem_ms(r.due_from)), int8send(idem_ms(r.scheduled_at))];
END $$;

-- What is committed for a request, as of one moment: the number of its follow-ups, the columns of
-- each, and its report. With row_security off, it fails where a policy would have hidden a row.
CREATE OR REPLACE FUNCTION idem_read_key(p_account text, p_user text, p_operation text, p_key text, p_busy_ms bigint)
RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    stored record;
    forgotten timestamptz;
BEGIN
    IF pg_is_in_recovery() THEN
        RAISE read_only_sql_transaction;
    END IF;
    PERFORM set_config('lock_timeout', p_busy_ms::text, true);
    tenant := idem_account(p_account, tenant);
    SELECT r.*,
        CASE WHEN r.state IN ('running', 'held') AND r.journal IS NOT NULL THEN ARRAY(
            SELECT content FROM idem_checkpoints c
            WHERE (c.account, c.user_id, c.operation, c.key) = (tenant, p_user, p_operation, p_key) ORDER BY c.position)
        END AS checkpoints,
        ARRAY(
            SELECT ARRAY[
                textsend(f.id), textsend(p_account), textsend(f.user_id), textsend(f.operation), textsend(f.key),
                textsend(f.topic), int8send(idem_ms(f.created_at)), textsend(f.state), int8send(f.attempts),
                int8send(idem_ms(f.due_from)), f.error, textsend(f.line), int8send(f.delay_ms),
                int8send(coalesce(f.sent, f.attempts)), int8send(f.leased), int8send(idem_ms(f.settled_since)), f.retried_by]
            FROM idem_follow_ups f
            WHERE (f.account, f.user_id, f.operation, f.key) = (tenant, p_user, p_operation, p_key)
            ORDER BY f.position) AS follow_ups
    INTO stored FROM idem_requests r
    WHERE (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
    SELECT horizon INTO forgotten FROM idem_horizons WHERE operation = p_operation;
    RETURN ARRAY[int8send(coalesce(array_length(stored.follow_ups, 1), 0))] || ARRAY(SELECT unnest(stored.follow_ups))
        || idem_report(idem_now(), p_standby => idem_standby_of(ARRAY[tenant::text]), p_horizon => forgotten,
                       p_record => idem_record(stored) || stored.checkpoints);
END $$;
