
-- A relay's exchange. tables.sql says what ripe and waiting follow-ups are.

-- Restarts the pauses from before the clock stepped back, and moves on the lines that a settlement
-- could not. It does so for every topic, since a line's next follow-up may have a relay even if the
-- settled one's topic has none. It gives the topics of those next ones.
CREATE OR REPLACE FUNCTION idem_mend_schedules() RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := idem_now();
    due timestamptz;
    seen record;
    topics text[];
    released text[];
BEGIN
    FOR seen IN
        SELECT account, ctid AS address, line, place, settled, due_from, scheduled_at FROM idem_follow_ups
        WHERE scheduled_at > now AND (due_from > scheduled_at OR scheduled_at = 'infinity') ORDER BY scheduled_at LIMIT 500
    LOOP
        -- Here and below, read the time again after reading a row. The row may have been written
        -- since the first reading, and would seem to be from the future.
        now := idem_now();
        CONTINUE WHEN seen.scheduled_at <= now;
        PERFORM FROM idem_follow_ups
        WHERE account = seen.account AND ctid = seen.address
          AND coalesce(scheduled_at = seen.scheduled_at AND (line, place) IS NOT DISTINCT FROM (seen.line, seen.place), false)
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF seen.settled THEN
            topics := idem_advance_line(seen.account::text, seen.line, seen.place, now);
            CONTINUE WHEN topics IS NULL;
            released := released || topics;
        END IF;
        due := CASE WHEN NOT seen.settled THEN now + idem_span(idem_ms(seen.due_from) - idem_ms(seen.scheduled_at)) END;
        UPDATE idem_follow_ups SET due_from = due, scheduled_at = CASE WHEN NOT seen.settled THEN now END
        WHERE account = seen.account AND ctid = seen.address;
    END LOOP;
    RETURN released;
END $$;

-- Makes ripe the topic's follow-ups whose wait is over, and says whether there may be more.
CREATE OR REPLACE FUNCTION idem_ripen(p_topic text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := idem_now();
    seen record;
    ripened bigint := 0;
BEGIN
    FOR seen IN
        SELECT account, ctid AS address FROM idem_follow_ups
        WHERE topic = p_topic AND due_from <= now AND due_from > scheduled_at ORDER BY due_from LIMIT 500
    LOOP
        now := idem_now();
        UPDATE idem_follow_ups SET scheduled_at = now
        WHERE account = seen.account AND ctid = (
            SELECT ctid FROM idem_follow_ups
            WHERE account = seen.account AND ctid = seen.address AND coalesce(due_from <= now, false)
            FOR NO KEY UPDATE SKIP LOCKED);
        ripened := ripened + FOUND::integer;
    END LOOP;
    RETURN ripened = 500;
END $$;

-- A hook. It leases ripe retries or first attempts of the accounts after p_after, and gives them in that
-- order: p_share of them if there are so many. It may go on to p_limit, with no more than p_share for
-- one account. Beyond p_places, it stops once their bodies fill p_room.
CREATE OR REPLACE FUNCTION idem_take_turns(
    p_topic text, p_tried bigint, p_after text, p_since timestamptz,
    p_share bigint, p_limit bigint, p_places bigint, p_room bigint, p_ms bigint
) RETURNS SETOF record LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET enable_incremental_sort = off AS $$
DECLARE
    addresses tid[] := ARRAY(
        SELECT address FROM (
            SELECT address, row_number() OVER so_far AS n, sum(size) OVER so_far - size AS filled FROM (
                SELECT ctid AS address, coalesce(octet_length(body), 0) AS size FROM idem_follow_ups
                WHERE topic = p_topic AND least(attempts, 1) = p_tried AND account > p_after
                  AND due_from >= p_since AND due_from <= scheduled_at
                ORDER BY account, due_from LIMIT p_share FOR NO KEY UPDATE SKIP LOCKED) locked
            WINDOW so_far AS (ROWS UNBOUNDED PRECEDING)) counted
        WHERE n <= p_places OR filled < p_room);
    now timestamptz;
BEGIN
    IF addresses = '{}' THEN
        RETURN;
    END IF;
    now := idem_now();
    RETURN QUERY UPDATE idem_follow_ups
    SET due_from = now + idem_span(p_ms), scheduled_at = now, attempts = attempts + 1, fence = fence + 1,
        sent = coalesce(sent, attempts) + (n <= p_places)::integer, leased = (n <= p_places)::integer
    FROM unnest(addresses) WITH ORDINALITY AS taken (address, n) WHERE ctid = address
    RETURNING id, account::text, user_id, operation, key, topic, created_at, state, attempts, due_from, error,
        line, delay_ms, fence, body;
END $$;

-- Settles, and then leases for each topic. It gives a row for each lease, one for each topic that was
-- released, and last one with the counts. This leaves little to plan for the statement that calls it.
CREATE OR REPLACE FUNCTION idem_exchange(
    p_accounts text[], p_users text[], p_operations text[], p_keys text[],
    p_ids text[], p_fences bigint[], p_states text[], p_due_ms bigint[], p_errors bytea[], p_sent bigint[], p_by bytea[],
    p_topics text[], p_places bigint[], p_retries bigint[], p_ahead bigint[], p_rooms bigint[],
    p_retries_after text[], p_first_after text[], p_since_ms bigint[], p_lease_ms bigint, p_review bigint
) RETURNS TABLE (
    applied bigint, unfinished bigint, standby bigint, released text,
    id text, account text, user_id text, operation text, key text, topic text, created_ms bigint, state text,
    attempts bigint, due_ms bigint, error bytea, line text, delay_ms bigint, fence bigint, body bytea
) LANGUAGE plpgsql AS $$
DECLARE
    settled bigint := 0;
    topics text[];
    left_work boolean := false;
    accounts text[];
    created_at timestamptz;
    due_from timestamptz;
    tried bigint;
    places bigint;
    wanted bigint;
    room bigint;
    since timestamptz;
    after text;
    share bigint;
    got bigint;
    turns bigint; -- in this round of the accounts, or null if it did not start with the first
BEGIN
    IF cardinality(p_ids) > 0 THEN
        SELECT * INTO settled, topics, left_work
        FROM idem_settle(p_accounts, p_users, p_operations, p_keys, p_ids, p_fences, p_states, p_due_ms, p_errors, p_sent, p_by);
    END IF;
    -- This locks lines, so it comes after the settlements, which could deadlock if they waited for
    -- a row with a line locked.
    IF cardinality(p_topics) > 0 THEN
        topics := topics || idem_mend_schedules();
    END IF;
    FOR n IN 1 .. cardinality(p_topics) LOOP
        IF p_review = 1 THEN
            left_work := idem_ripen(p_topics[n]) OR left_work;
        END IF;
        places := p_places[n];
        FOREACH tried IN ARRAY '{1, 0}'::bigint[] LOOP
            wanted := CASE tried WHEN 1 THEN p_retries[n] ELSE places + p_ahead[n] END;
            after := CASE tried WHEN 1 THEN p_retries_after[n] ELSE p_first_after[n] END;
            since := coalesce(CASE tried WHEN 0 THEN idem_time(p_since_ms[n]) END, '-infinity');
            room := p_rooms[n];
            -- How many an account gets in one turn. It grows with what is wanted, so that a round
            -- takes about 64 statements at most.
            share := 1 + wanted / 64;
            turns := CASE after WHEN '' THEN 0 END;
            WHILE wanted > 0 AND (places > 0 OR room > 0) LOOP
                share := least(share, wanted);
                got := 0;
                FOR id, account, user_id, operation, key, topic, created_at, state, attempts, due_from, error, line, delay_ms, fence, body IN
                    SELECT * FROM idem_take_turns(p_topics[n], tried, after, since, share, wanted, places, room, p_lease_ms) AS (
                        id text, account text, user_id text, operation text, key text, topic text, created_at timestamptz, state text,
                        attempts bigint, due_from timestamptz, error bytea, line text, delay_ms bigint, fence bigint, body bytea)
                LOOP
                    created_ms := idem_ms(created_at);
                    due_ms := idem_ms(due_from);
                    RETURN NEXT;
                    accounts := accounts || account;
                    got := got + 1;
                    room := room - coalesce(octet_length(body), 0);
                    after := account;
                END LOOP;
                wanted := wanted - got;
                places := places - got;
                IF got >= share THEN
                    turns := turns + 1;
                    CONTINUE;
                END IF;
                -- The round is over. The accounts that may have more divide the rest.
                EXIT WHEN turns = 0;
                share := greatest(wanted / turns, share);
                turns := 0;
                after := '';
            END LOOP;
        END LOOP;
    END LOOP;
    body := NULL;
    FOREACH released IN ARRAY coalesce(topics, '{}') LOOP
        RETURN NEXT;
    END LOOP;
    released := NULL;
    IF accounts IS NOT NULL THEN
        standby := idem_before_commit(accounts);
    END IF;
    applied := settled;
    unfinished := left_work::integer;
    RETURN NEXT;
END $$;
