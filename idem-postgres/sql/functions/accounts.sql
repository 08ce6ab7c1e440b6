
-- IMMUTABLE, so that a session works it out when it plans. idem_distribute makes it plan again.
CREATE OR REPLACE FUNCTION idem_is_distributed() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NULL THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'idem_requests'::regclass AND partmethod = 'h');
END $$;

-- Whether this is the type's one way to write a value. 7 and 007 must not share their keys.
CREATE OR REPLACE FUNCTION idem_is_canonical(p_account text, p_type regtype) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_type = 'uuid'::regtype THEN p_account ~ '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$'
                WHEN p_type <> 'bigint'::regtype THEN true
                WHEN p_account !~ '^(0|-?[1-9][0-9]{0,18})$' THEN false
                ELSE p_account::numeric BETWEEN -9223372036854775808 AND 9223372036854775807 END
$$;

-- An account in the type of p_like, which on Citus is that of the tenant column. The empty account
-- is where a scan starts, and gives the type's least value.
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
