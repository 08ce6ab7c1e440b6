
-- Replaces the hooks, once the ledger is distributed. Each keeps its signature, and so its grants.
--
-- A worker logs the text of a statement that fails. So no payload or result may end up in that
-- text. Citus writes a statement's parameters into it if the statement takes Citus's fast path and
-- the account is a parameter. A FROM keeps an UPDATE off that path, and here an INSERT of contents
-- names its account by a literal. Citus also writes them in if a change calls a function or an
-- operator that is not IMMUTABLE.
--
-- The claim is not delegated to the worker, although that would save two trips. The coordinator
-- would have no lock on the shard, so a claim could deadlock with a move or arrive after it. And a
-- change of the number of shards leaves the workers with the function's old colocation, after which
-- they refuse every call.
--
-- A batch goes a row at a time. Citus would run one insert's rows in no order, which deadlocks, and
-- would commit even one account's in two phases.
CREATE OR REPLACE FUNCTION idem_overlay() RETURNS void LANGUAGE plpgsql AS $overlay$
BEGIN

CREATE OR REPLACE FUNCTION idem_account(p_account text, p_like anyelement) RETURNS anyelement LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF pg_typeof(p_like) = 'text'::regtype THEN
        RETURN p_account;
    ELSIF p_account = '' THEN
        RETURN CASE pg_typeof(p_like) WHEN 'uuid'::regtype THEN repeat('0', 32) ELSE '-9223372036854775808' END;
    ELSIF NOT idem_is_canonical(p_account, pg_typeof(p_like)) THEN
        RAISE 'the account is not a canonical %', pg_typeof(p_like) USING ERRCODE = 'ID004';
    END IF;
    RETURN p_account;
END $$;

-- Gives the worker this node's lock_timeout, and returns the one to put back.
CREATE OR REPLACE FUNCTION idem_before_locking(p_account text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    timeout constant text := current_setting('lock_timeout');
    before text;
BEGIN
    SELECT current_setting('lock_timeout'), set_config('lock_timeout', timeout, true)
    INTO before FROM (SELECT count(*) FROM idem_requests WHERE account = tenant AND ctid = '(0,0)') w;
    RETURN before;
END $$;

CREATE OR REPLACE FUNCTION idem_after_locking(p_account text, p_saved text, p_hold_ms bigint) RETURNS text LANGUAGE sql
AS $$ SELECT idem_prepare_worker(p_account, NULL, p_hold_ms, p_saved)::text $$;

-- Citus sends a SET LOCAL, but not a set_config, to each worker that the transaction uses.
CREATE OR REPLACE FUNCTION idem_after_settings() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    PERFORM set_config('citus.propagate_set_commands', 'local', true);
    FOREACH name IN ARRAY '{lock_timeout, enable_seqscan, enable_bitmapscan, enable_sort, jit,
                            idle_in_transaction_session_timeout}'::text[] LOOP
        EXECUTE format('SET LOCAL %I = %L', name, current_setting(name));
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION idem_standby_of(p_accounts text[]) RETURNS bigint LANGUAGE sql
AS $$ SELECT idem_worker_standbys(p_accounts, false) $$;

CREATE OR REPLACE FUNCTION idem_before_commit(p_accounts text[]) RETURNS bigint LANGUAGE sql
AS $$ SELECT coalesce(idem_refuse_plain_writes(), idem_worker_standbys(p_accounts, false)) $$;

CREATE OR REPLACE FUNCTION idem_pass_barrier(p_server bigint, p_accounts text[]) RETURNS boolean LANGUAGE sql
AS $$ SELECT p_server = idem_worker_standbys(p_accounts, true) $$;

CREATE OR REPLACE FUNCTION idem_join_barrier(p_account text) RETURNS void LANGUAGE plpgsql
AS $$ BEGIN PERFORM idem_worker_standbys(ARRAY[p_account], true); END $$;

CREATE OR REPLACE FUNCTION idem_claim_key(
    p_account text, p_user text, p_operation text, p_key text, p_keep_ms bigint,
    p_wait_ms bigint, p_busy_ms bigint, p_hold_ms bigint
) RETURNS bytea[] LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET row_security = off AS $$
DECLARE
    ignored text := set_config('lock_timeout', p_busy_ms::text, true);
    tenant idem_requests.account%TYPE;
    lock_id constant bigint := idem_lock_id(ARRAY[p_account, p_user, p_operation, p_key]);
    spent_ms bigint;
    stored record;
    gave_up boolean := false;
    saved text;
    claimed_at timestamptz;
    won record;
    forgotten timestamptz;
BEGIN
    tenant := idem_account(p_account, tenant);
    LOOP
        -- One trip to the worker reads, and takes the turn there if it finds nothing.
        spent_ms := idem_ms(clock_timestamp()) - idem_ms(statement_timestamp());
        SELECT r.*, CASE WHEN r.key IS NOT NULL THEN idem_has_standby() END AS standby,
               CASE WHEN r.key IS NULL AND NOT gave_up
                    THEN idem_take_turn(lock_id, p_wait_ms - spent_ms, p_busy_ms - spent_ms) END AS timeout
        INTO stored FROM (SELECT) w
        LEFT JOIN idem_requests r ON (account, user_id, operation, key) = (tenant, p_user, p_operation, p_key);
        IF stored.key IS NOT NULL OR gave_up THEN
            RETURN idem_report(idem_now(), p_standby => stored.standby, p_record => idem_record(stored));
        END IF;
        saved := coalesce(saved, stored.timeout);
        gave_up := stored.timeout IS NULL;
        CONTINUE WHEN gave_up;

        claimed_at := idem_now();
        INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
        VALUES (tenant, p_user, p_operation, p_key, 'completed', claimed_at, claimed_at + idem_span(p_keep_ms))
        ON CONFLICT DO NOTHING RETURNING ctid AS address, xmin AS writer INTO won;
        EXIT WHEN FOUND;
    END LOOP;
    forgotten := idem_prepare_worker(p_account, p_operation, p_hold_ms, saved);
    RETURN idem_report(claimed_at, won.address::text, won.writer::text, idem_guard_transaction(p_hold_ms), p_horizon => forgotten);
END $$;

CREATE OR REPLACE FUNCTION idem_insert_claims(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_keep_ms bigint[],
    p_hold_ms bigint, p_now timestamptz, OUT addresses text[], OUT writers text[]
) LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    asked record;
    saved text;
    address text;
    writer text;
BEGIN
    FOR asked IN
        SELECT *, p_now + idem_span(keep_ms) AS expires FROM unnest(p_accounts, p_users, p_operations, p_keys, p_keep_ms)
        WITH ORDINALITY AS a (account, user_id, operation, key, keep_ms, n)
    LOOP
        address := NULL;
        writer := '';
        IF idem_is_canonical(asked.account, pg_typeof(tenant)) THEN
            tenant := asked.account;
            IF asked.account IS DISTINCT FROM p_accounts[asked.n - 1] THEN
                saved := idem_before_locking(asked.account);
            END IF;
            INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, expires_at)
            VALUES (tenant, asked.user_id, asked.operation, asked.key, 'completed', p_now, asked.expires)
            ON CONFLICT DO NOTHING RETURNING ctid, xmin INTO address, writer;
            IF asked.account IS DISTINCT FROM p_accounts[asked.n + 1] THEN
                saved := idem_after_locking(asked.account, saved, p_hold_ms);
            END IF;
        END IF;
        addresses[asked.n] := address;
        writers[asked.n] := writer;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idem_write_results(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_rows tid[], p_writers xid[],
    p_references text[], p_fingerprints bytea[], p_results bytea[], p_payloads bytea[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    g record;
BEGIN
    FOR g IN
        SELECT * FROM unnest(p_accounts, p_users, p_operations, p_keys, p_rows, p_writers,
                             p_references, p_fingerprints, p_results, p_payloads)
            AS r (account, user_id, operation, key, address, writer, reference, fingerprint, result, payload)
    LOOP
        IF g.result IS NOT NULL THEN
            PERFORM idem_receipt(
                NULL, g.account, g.user_id, g.operation, g.key, g.address::text, g.writer::text, 'completed', g.reference,
                NULL, NULL, g.fingerprint, g.result, g.payload, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
            CONTINUE;
        END IF;
        tenant := g.account;
        DELETE FROM idem_requests WHERE account = tenant AND ctid = g.address AND xmin = g.writer AND result IS NULL;
        IF NOT FOUND THEN
            PERFORM idem_refuse_receipt();
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idem_put_checkpoint(
    p_account text, p_user text, p_operation text, p_key text, p_position bigint, p_content bytea
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('INSERT INTO idem_checkpoints (account, user_id, operation, key, position, content)
        VALUES (%L, $1, $2, $3, $4, $5) ON CONFLICT (account, user_id, operation, key, position) DO UPDATE SET content = $5', p_account)
    USING p_user, p_operation, p_key, p_position, p_content;
END $$;

-- A query of many shards can lock nothing, so this finds the jobs first and then locks each. It
-- finds more than the limit, since other workers may be taking the earliest.
CREATE OR REPLACE FUNCTION idem_pick_due(p_operation text, p_version bigint, p_limit bigint, p_now timestamptz)
RETURNS SETOF text[] LANGUAGE plpgsql AS $$
DECLARE
    most constant bigint := 4 * p_limit + 256;
    seen record;
    picked bigint := 0;
BEGIN
    FOR seen IN
        (SELECT account, user_id, key FROM idem_requests
         WHERE operation = p_operation AND scheduled_at > p_now AND coalesce(version, 0) <= p_version ORDER BY scheduled_at LIMIT most)
        UNION ALL
        (SELECT account, user_id, key FROM idem_requests
         WHERE operation = p_operation AND due_from <= p_now AND coalesce(version, 0) <= p_version ORDER BY due_from LIMIT most)
    LOOP
        EXIT WHEN picked >= p_limit;
        PERFORM FROM idem_requests
        WHERE (account, user_id, operation, key) = (seen.account, seen.user_id, p_operation, seen.key)
          AND coalesce(due_from <= p_now OR scheduled_at > p_now, false)
        FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            picked := picked + 1;
            RETURN NEXT ARRAY[seen.account::text, seen.user_id, seen.key];
        END IF;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION idem_insert_job(
    p_account text, p_user text, p_operation text, p_key text, p_reference text, p_version bigint,
    p_fingerprint bytea, p_payload bytea, p_journal bytea, p_now timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format($insert$INSERT INTO idem_requests (
        account, user_id, operation, key, reference, version, fingerprint, payload, journal,
        state, created_at, due_from, scheduled_at
    ) VALUES (%L, $1, $2, $3, $4, $5, $6, $7, $8, 'running', $9, $9, $9)$insert$, p_account)
    USING p_user, p_operation, p_key, p_reference, p_version, p_fingerprint, p_payload, p_journal, p_now;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION idem_insert_follow_ups(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[], p_requests bigint[],
    p_ids text[], p_topics text[], p_bodies bytea[], p_lines text[], p_delays_ms bigint[], p_waits bigint[],
    p_places bigint[], p_after bigint, p_now timestamptz
) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    request integer;
    scheduled timestamptz;
BEGIN
    FOR n IN 1 .. cardinality(p_ids) LOOP
        request := p_requests[n];
        scheduled := idem_scheduled_at(p_waits[n], p_places[n], p_now);
        EXECUTE format('INSERT INTO idem_follow_ups (
            account, user_id, operation, key, position, id, topic, body, line, place, delay_ms, created_at, scheduled_at, due_from
        ) VALUES (%L, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)', p_accounts[request])
        USING p_users[request], p_operations[request], p_keys[request], p_after + n,
            p_ids[n], p_topics[n], p_bodies[n], p_lines[n], p_places[n], p_delays_ms[n], p_now,
            scheduled, scheduled + idem_span(coalesce(p_delays_ms[n], 0));
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION idem_settle_delivered(
    p_ids text[], p_fences bigint[], p_states text[], p_now timestamptz, OUT ids text[], OUT released text[]
) LANGUAGE plpgsql AS $$ BEGIN ids := '{}'; END $$;

-- It finds rows without locks, and then locks each one within its account. A search asks every shard, so
-- it serves as many accounts as it saw. It sees more than the share, since other relays may be taking some.
CREATE OR REPLACE FUNCTION idem_take_turns(
    p_topic text, p_tried bigint, p_after text, p_since timestamptz,
    p_share bigint, p_limit bigint, p_places bigint, p_room bigint, p_ms bigint
) RETURNS SETOF record LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE;
    seen record;
    now timestamptz;
    due timestamptz;
    taken bigint := 0;
    counted bigint;
    in_turn bigint := 0;
BEGIN
    tenant := idem_account(p_after, tenant);
    FOR seen IN EXECUTE format(
        'SELECT account, ctid AS address, coalesce(octet_length(body), 0) AS size FROM idem_follow_ups
         WHERE topic = $1 AND least(attempts, 1) = $2 AND account %s $3 AND due_from >= $4 AND due_from <= scheduled_at
         ORDER BY account, due_from LIMIT %s', CASE p_after WHEN '' THEN '>=' ELSE '>' END, 4 * p_share + 64)
        USING p_topic, p_tried, tenant, p_since
    LOOP
        EXIT WHEN taken >= p_limit OR taken >= p_places AND p_room <= 0;
        IF seen.account <> tenant THEN
            tenant := seen.account;
            in_turn := 0;
        END IF;
        CONTINUE WHEN in_turn >= p_share;
        now := idem_now();
        due := now + idem_span(p_ms);
        counted := (taken < p_places)::integer;
        RETURN QUERY UPDATE idem_follow_ups
        SET due_from = due, scheduled_at = now, attempts = attempts + 1, fence = fence + 1,
            sent = coalesce(sent, attempts) + counted, leased = counted
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address
              AND coalesce(topic = p_topic AND least(attempts, 1) = p_tried AND due_from <= scheduled_at, false)
            FOR NO KEY UPDATE SKIP LOCKED)
        RETURNING id, account::text, user_id, operation, key, topic, created_at, state, attempts, due_from, error,
            line, delay_ms, fence, body;
        CONTINUE WHEN NOT FOUND;
        taken := taken + 1;
        in_turn := in_turn + 1;
        p_room := p_room - seen.size;
    END LOOP;
END $$;

END $overlay$;
