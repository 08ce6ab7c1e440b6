
-- A request in a caller's transaction. Each of these takes and gives one bytea[], so that any
-- driver can call it. Text is UTF-8, a number is its digits, and an empty element is null.
CREATE OR REPLACE FUNCTION idem_text(p_bytes bytea) RETURNS text LANGUAGE sql STABLE
AS $$ SELECT convert_from(nullif(p_bytes, ''), 'UTF8') $$;

-- Takes the id's four parts, and the times that idem_claim_key does. It sets no timeout, which
-- would outlast the request.
CREATE OR REPLACE FUNCTION idem_claim_part(p bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    claimed bytea[];
    context text;
BEGIN
    claimed := idem_claim_key(
        idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]),
        idem_text(p[5])::bigint, idem_text(p[6])::bigint, idem_text(p[7])::bigint, NULL);
    -- A record was found, and there is a standby. The caller's COMMIT waits for that only if the
    -- transaction has written something, even a row that is then undone.
    IF claimed[4] IS NOT NULL AND idem_is_distributed() THEN
        PERFORM idem_worker_standbys(ARRAY[idem_text(p[1])], true);
    ELSIF claimed[4] IS NOT NULL THEN
        INSERT INTO idem_barriers (slot) VALUES (-pg_backend_pid()) ON CONFLICT DO NOTHING;
    END IF;
    RETURN claimed;
EXCEPTION WHEN lock_not_available THEN
    -- A batch has the request if the wait was for a row. Not every driver shows an error's context.
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF split_part(context, chr(10), 1) !~ '[(][0-9]+,[0-9]+[)]' THEN
        RAISE;
    END IF;
    RETURN ARRAY[NULL, NULL, NULL, NULL, int8send(idem_ms(idem_now())), NULL, NULL];
END $$;

-- Takes the id's four parts, the row's ctid and xmin, the reference, fingerprint, result and payload,
-- and then each follow-up's id, topic, body, line and delay.
CREATE OR REPLACE FUNCTION idem_receipt_part(p bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := '{}';
    topics text[] := '{}';
    bodies bytea[] := '{}';
    lines text[] := '{}';
    delays bigint[] := '{}';
BEGIN
    IF cardinality(p) > 10 THEN
        SELECT array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 1),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 2),
               array_agg(part ORDER BY n) FILTER (WHERE n % 5 = 3),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 5 = 4),
               array_agg(idem_text(part)::bigint ORDER BY n) FILTER (WHERE n % 5 = 0)
        INTO ids, topics, bodies, lines, delays FROM unnest(p[11:]) WITH ORDINALITY AS f (part, n);
    END IF;
    IF idem_is_distributed() THEN
        PERFORM idem_refuse_plain_writes();
    END IF;
    RETURN ARRAY[int8send(idem_receipt(
        NULL, idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]), idem_text(p[5]), idem_text(p[6]),
        'completed', idem_text(p[7]), NULL, NULL, p[8], p[9], nullif(p[10], ''), NULL,
        ids, topics, bodies, lines, delays, '{}', '{}'))];
END $$;
