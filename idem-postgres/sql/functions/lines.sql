
-- Named lines of follow-ups.
--
-- A receipt keeps its lines' rows locked until it commits, so places are given out in commit order.
-- It locks them by account and then by name. A settlement never waits for a line: it marks the
-- follow-up with a scheduled_at of infinity, and exchanges try again until the line has moved on.

-- Gives a place to each follow-up that names a line. p_requests has the index of each one's
-- account. An upsert sees the latest row under any snapshot, or fails with 40001. A caller's
-- transaction may keep a line locked for long. The timeout turns that into a definite error, before
-- the client would give up and be left in doubt.
CREATE OR REPLACE FUNCTION idem_take_places(p_accounts text[], p_requests bigint[], p_lines text[])
RETURNS bigint[] LANGUAGE plpgsql SET lock_timeout = '5s' AS $$
DECLARE
    places bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(p_lines)]);
    tenant idem_requests.account%TYPE;
    saved text;
    this_line text;
    members bigint[];
    added bigint;
    taken bigint;
    n bigint;
BEGIN
    FOR tenant, this_line, members, added IN
        SELECT a.account COLLATE "C", f.line COLLATE "C", array_agg(f.member ORDER BY f.member), count(*)
        FROM unnest(p_requests, p_lines) WITH ORDINALITY AS f (request, line, member)
        JOIN unnest(p_accounts) WITH ORDINALITY AS a (account, request) USING (request)
        WHERE f.line IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2
    LOOP
        saved := idem_before_locking(tenant::text);
        INSERT INTO idem_lines AS l (account, line, last_place) VALUES (tenant, this_line, added)
        ON CONFLICT (account, line) DO UPDATE SET last_place = l.last_place + excluded.last_place
        RETURNING last_place INTO taken;
        saved := idem_after_locking(tenant::text, saved, NULL);
        taken := taken - added;
        FOREACH n IN ARRAY members LOOP
            taken := taken + 1;
            places[n] := taken;
        END LOOP;
    END LOOP;
    RETURN places;
END $$;

-- After the follow-up at this place is settled, closes its line or makes the next one due. It gives
-- the next one's topic, if any, in an array. It gives null, without waiting, while a receipt is adding
-- the next one. It runs at READ COMMITTED.
CREATE OR REPLACE FUNCTION idem_advance_line(p_account text, p_line text, p_place bigint, p_now timestamptz)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    tenant idem_requests.account%TYPE := p_account;
    address tid;
    due timestamptz;
    topics text[];
BEGIN
    DELETE FROM idem_lines WHERE account = tenant AND line = (
        SELECT line FROM idem_lines WHERE account = tenant AND line = p_line AND last_place = p_place FOR UPDATE SKIP LOCKED);
    IF FOUND THEN
        RETURN '{}';
    END IF;
    SELECT ctid, greatest(p_now, least(created_at, p_now) + idem_span(delay_ms)), ARRAY[topic]
    INTO address, due, topics FROM idem_follow_ups
    WHERE account = tenant AND line = p_line AND place = p_place + 1 AND NOT settled FOR NO KEY UPDATE;
    UPDATE idem_follow_ups SET due_from = due, scheduled_at = p_now WHERE account = tenant AND ctid = address;
    RETURN topics;
END $$;
