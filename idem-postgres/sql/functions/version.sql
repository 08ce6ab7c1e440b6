
-- The format of the tables.
CREATE OR REPLACE FUNCTION idem_schema_version() RETURNS bigint LANGUAGE sql AS 'SELECT 3::bigint';

-- The revision of the functions. A later one still serves the clients of an earlier one.
CREATE OR REPLACE FUNCTION idem_revision() RETURNS bigint LANGUAGE sql AS 'SELECT 1::bigint';
