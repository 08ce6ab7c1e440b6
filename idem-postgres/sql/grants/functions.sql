
-- Some hosts let the roles of their public API call any function over HTTP. There, the ledger's
-- functions are only for the roles that may use its table. None of them is SECURITY DEFINER.
DO $$
DECLARE
    ledger constant pg_class := (SELECT c FROM pg_class c WHERE oid = 'idem_requests'::regclass);
    change text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname IN ('anon', 'authenticated')) THEN
        RETURN;
    END IF;
    FOR change IN
        WITH own AS (
            SELECT oid, proowner, coalesce(proacl, acldefault('f', proowner)) AS acl FROM pg_proc
            WHERE pronamespace = ledger.relnamespace AND starts_with(proname, 'idem_') AND NOT prosecdef
              AND proowner = (SELECT proowner FROM pg_proc WHERE oid = 'idem_schema_version'::regproc)
        ), callers AS (
            SELECT own.oid, grantee FROM own, aclexplode(acl) WHERE grantee <> proowner
        ), users AS (
            SELECT grantee FROM aclexplode(coalesce(ledger.relacl, acldefault('r', ledger.relowner)))
            WHERE privilege_type IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE')
            UNION SELECT oid FROM pg_roles WHERE rolname IN ('pg_read_all_data', 'pg_write_all_data')
        ), changes (command, oid, grantee) AS (
            SELECT 'REVOKE ALL ON FUNCTION %s FROM %s CASCADE', * FROM callers WHERE grantee NOT IN (TABLE users)
            UNION ALL
            SELECT 'GRANT EXECUTE ON FUNCTION %s TO %s', oid, grantee FROM own, users
            WHERE grantee <> proowner AND (oid, grantee) NOT IN (TABLE callers)
        )
        -- One statement for each role, since Citus sends each to every node.
        SELECT format(command, string_agg(oid::regprocedure::text, ', '),
                      CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM changes GROUP BY command, grantee
    LOOP
        EXECUTE change;
    END LOOP;
END $$;
