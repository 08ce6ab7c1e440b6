
-- A request in a caller's transaction. Each of these takes and gives one bytea[], so that any
-- driver can call it. idem_text says how its elements are written.

-- Claims the request. It takes the id's four parts, the first three times that idem_claim_key
-- takes, whether it is inside a handler, and its guard's name. It gives the ledger's schema and the
-- role, which holding the key will need, and then the report. It sets no timeout, which would
-- outlast the request.
CREATE OR REPLACE FUNCTION idem_claim_part(p bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    session constant bytea[] := ARRAY[convert_to(idem_schema(), 'UTF8'), convert_to(current_setting('role'), 'UTF8')];
    guard refcursor := idem_text(p[9]);
    claimed bytea[];
    context text;
BEGIN
    -- This fails unless the guard is open. A driver may send the claim before it knows that, and
    -- outside a transaction the claim would commit by itself.
    MOVE FORWARD 0 FROM guard;
    claimed := idem_claim_key(
        idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]),
        idem_text(p[5])::bigint, idem_text(p[6])::bigint, idem_text(p[7])::bigint, NULL);
    -- A claim that is won inside a handler must be in that handler's transaction. If it is, that
    -- handler's guard is open beside this request's.
    IF p[8] = '1' AND claimed[1] IS NOT NULL THEN
        IF (SELECT count(*) FROM pg_cursors WHERE name = 'idem_guard' OR starts_with(name, 'idem_part_')) < 2 THEN
            RAISE 'this is not the transaction of the handler that made the call' USING ERRCODE = 'ID007';
        END IF;
    END IF;
    -- A record was found, and there is a standby.
    IF claimed[4] IS NOT NULL THEN
        PERFORM idem_join_barrier(idem_text(p[1]));
    END IF;
    RETURN session || claimed;
EXCEPTION WHEN lock_not_available THEN
    -- A batch has the request if the wait was for a row. Not every driver shows an error's context.
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    IF split_part(context, chr(10), 1) !~ '[(][0-9]+,[0-9]+[)]' THEN
        RAISE;
    END IF;
    RETURN session || idem_report(idem_now());
END $$;

-- idem_claim_part for a driver that learns only a number. It gives 0 unless the claim is won, and then keeps
-- the report in a setting. It gives 1 if the caller has guessed the schema, the role and the horizon, and otherwise 2.
CREATE OR REPLACE FUNCTION idem_claim_unseen(p bytea[], p_guess bytea[]) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    claimed constant bytea[] := idem_claim_part(p);
    ignored text;
BEGIN
    IF claimed[3] IS NULL THEN
        RETURN 0;
    END IF;
    ignored := set_config('idem.' || idem_text(p[9]), claimed::text, true);
    RETURN CASE WHEN ARRAY[claimed[1], claimed[2], coalesce(claimed[8], '')] = p_guess THEN 1 ELSE 2 END;
END $$;

-- The report that was kept. Takes the guard's name.
CREATE OR REPLACE FUNCTION idem_unseen_report(p bytea[]) RETURNS bytea[] LANGUAGE sql STABLE
AS $$ SELECT current_setting('idem.' || idem_text(p[1]))::bytea[] $$;

-- Takes the id's four parts, the row's ctid and xmin if the claim was seen, the reference, fingerprint, result
-- and payload, the guard's name, and the position of the last follow-up's last element. Then come each
-- follow-up's id, topic, body, line, delay and whether it waits, and then what idem_start_jobs takes.
--
-- It closes the guard. No function can release a savepoint, so the request's is left for the commit,
-- unless the answer is 1. That asks the caller to release it now.
CREATE OR REPLACE FUNCTION idem_receipt_part(p bytea[]) RETURNS bytea[] LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := '{}';
    topics text[] := '{}';
    bodies bytea[] := '{}';
    lines text[] := '{}';
    delays bigint[] := '{}';
    waits bigint[] := '{}';
    guard refcursor := idem_text(p[11]);
    last constant integer := idem_text(p[12]);
    address constant bytea[] := CASE WHEN p[5] = '' THEN (idem_unseen_report(p[11:11]))[3:4] ELSE p[5:6] END;
    left_open constant integer := coalesce(nullif(current_setting('idem.savepoints', true), ''), '0');
    writer bigint;
    must_release boolean;
    ignored text;
BEGIN
    IF last > 12 THEN
        SELECT array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 6 = 1),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 6 = 2),
               array_agg(part ORDER BY n) FILTER (WHERE n % 6 = 3),
               array_agg(idem_text(part) ORDER BY n) FILTER (WHERE n % 6 = 4),
               array_agg(idem_text(part)::bigint ORDER BY n) FILTER (WHERE n % 6 = 5),
               array_agg(idem_text(part)::bigint ORDER BY n) FILTER (WHERE n % 6 = 0)
        INTO ids, topics, bodies, lines, delays, waits FROM unnest(p[13:last]) WITH ORDINALITY AS f (part, n);
    END IF;
    -- The claim has prepared its account's server.
    PERFORM idem_before_commit('{}');
    writer := idem_receipt(
        NULL, idem_text(p[1]), convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]), idem_text(address[1]), idem_text(address[2]),
        'completed', idem_text(p[7]), NULL, NULL, p[8], p[9], nullif(p[10], ''), NULL,
        ids, topics, bodies, lines, delays, waits, '{}', '{}', NULL, p[last + 1:]);
    -- The savepoint has to be released in two cases. One is when many are open, since each keeps a
    -- lock and slows later statements a little. The other is when the handler left a savepoint of
    -- its own open, since a rollback to that would undo the receipt but not the claim. Only then is
    -- the receipt's transaction id later than the claim's, in their circular order.
    must_release := left_open >= 16 OR (writer - idem_text(address[2])::bigint) & 2147483648 = 0;
    IF NOT must_release THEN
        ignored := set_config('idem.savepoints', (left_open + 1)::text, true);
    END IF;
    -- The guard is closed last, since a rollback after a failure would not open it again.
    CLOSE guard;
    RETURN ARRAY[int8send(must_release::integer)];
END $$;

-- Holds a request whose transaction ended under its handler. Takes the id's four parts and the fingerprint.
CREATE OR REPLACE FUNCTION idem_hold_part(p bytea[]) RETURNS void LANGUAGE plpgsql
SET lock_timeout = '5s' SET row_security = off AS $$
DECLARE
    tenant idem_requests.account%TYPE := idem_text(p[1]);
    now constant timestamptz := idem_now();
BEGIN
    PERFORM idem_make_durable();
    INSERT INTO idem_requests AS r (account, user_id, operation, key, state, created_at, fingerprint)
    VALUES (tenant, convert_from(p[2], 'UTF8'), idem_text(p[3]), idem_text(p[4]), 'held', now, p[5])
    ON CONFLICT (account, user_id, operation, key) DO UPDATE SET state = r.state WHERE r.state = 'held';
    IF NOT FOUND THEN
        RAISE 'another attempt has recorded the request' USING ERRCODE = 'ID006';
    END IF;
    PERFORM idem_before_commit(ARRAY[idem_text(p[1])]);
END $$;
