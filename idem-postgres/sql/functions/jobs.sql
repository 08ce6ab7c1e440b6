
-- An element of a bytea[] that has values of several types. Text is UTF-8, a number is its digits,
-- and an empty element is null.
CREATE OR REPLACE FUNCTION idem_text(p_bytes bytea) RETURNS text LANGUAGE sql STABLE
AS $$ SELECT convert_from(nullif(p_bytes, ''), 'UTF8') $$;

-- A hook.
CREATE OR REPLACE FUNCTION idem_insert_job(
    p_account text, p_user text, p_operation text, p_key text, p_reference text, p_version bigint,
    p_fingerprint bytea, p_payload bytea, p_journal bytea, p_now timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO idem_requests (
        account, user_id, operation, key, reference, version, fingerprint, payload, journal,
        state, created_at, due_from, scheduled_at)
    VALUES (p_account, p_user, p_operation, p_key, p_reference, p_version, p_fingerprint, p_payload, p_journal,
            'running', p_now, p_now, p_now);
    RETURN NULL;
END $$;

-- Stores the jobs that handlers have started. Each is nine elements, in the order of the hook's
-- parameters, and written as idem_text reads them.
CREATE OR REPLACE FUNCTION idem_start_jobs(p_jobs bytea[], p_now timestamptz) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    p bytea[] := p_jobs; -- a variable is expanded, so a subscript does not search it
    tenant idem_requests.account%TYPE;
    user_name text;
    operation_name text;
    job_key text;
    job_reference text;
    ignored text;
BEGIN
    FOR n IN 0 .. cardinality(p) - 9 BY 9 LOOP
        tenant := idem_text(p[n + 1]);
        user_name := convert_from(p[n + 2], 'UTF8');
        operation_name := idem_text(p[n + 3]);
        job_key := idem_text(p[n + 4]);
        job_reference := idem_text(p[n + 5]);
        ignored := idem_insert_job(tenant::text, user_name, operation_name, job_key, job_reference,
                                   idem_text(p[n + 6])::bigint, p[n + 7], nullif(p[n + 8], ''), p[n + 9], p_now);
        IF job_reference IS NOT NULL THEN
            INSERT INTO idem_references (account, reference, user_id, operation, key)
            VALUES (tenant, job_reference, user_name, operation_name, job_key);
        END IF;
    END LOOP;
    RETURN NULL;
END $$;
