
-- The database's clock, in whole milliseconds.
CREATE OR REPLACE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
AS $$ SELECT date_trunc('milliseconds', clock_timestamp()) $$;

CREATE OR REPLACE FUNCTION idem_ms(timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (date_part('epoch', $1) * 1000)::bigint $$;

CREATE OR REPLACE FUNCTION idem_span(p_ms bigint) RETURNS interval LANGUAGE sql IMMUTABLE
AS $$ SELECT p_ms * interval '1 ms' $$;

CREATE OR REPLACE FUNCTION idem_time(p_ms bigint) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT timestamptz 'epoch' + idem_span(p_ms) $$;
