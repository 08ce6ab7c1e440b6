
-- Whoever runs this, the new functions get the owner and the grants of the one that every client calls.
DO $$
DECLARE
    model constant pg_proc := (SELECT p FROM pg_proc p WHERE oid = 'idem_schema_version'::regproc);
    added regprocedure;
    is_alike boolean;
    grantee text;
BEGIN
    FOR added, is_alike IN
        SELECT oid, proowner = model.proowner AND proacl IS NULL AND model.proacl IS NULL FROM pg_proc
        WHERE pronamespace = model.pronamespace AND oid <> ALL (current_setting('idem.functions')::oid[])
    LOOP
        CONTINUE WHEN is_alike;
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', added, model.proowner::regrole);
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', added);
        FOR grantee IN
            SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
            FROM aclexplode(coalesce(model.proacl, acldefault('f', model.proowner))) a
        LOOP
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', added, grantee);
        END LOOP;
    END LOOP;
END $$;
