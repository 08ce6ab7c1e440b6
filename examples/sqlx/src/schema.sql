-- The lock lets several processes start at once.
SELECT pg_advisory_xact_lock(hashtext('example-sqlx'));

CREATE TABLE IF NOT EXISTS sqlx_orders (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sku      text NOT NULL,
    quantity integer NOT NULL
);

DO $$ BEGIN
    IF to_regclass('sqlx_wallets') IS NULL THEN
        CREATE TABLE sqlx_wallets (
            tenant text DEFAULT current_setting('wallet.tenant'),
            name   text,
            cents  bigint NOT NULL DEFAULT 0 CHECK (cents >= 0),
            PRIMARY KEY (tenant, name)
        );
        CREATE TABLE sqlx_entries (
            id     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            tenant text NOT NULL DEFAULT current_setting('wallet.tenant'),
            wallet text NOT NULL,
            cents  bigint NOT NULL,
            FOREIGN KEY (tenant, wallet) REFERENCES sqlx_wallets
        );

        -- FORCE binds the tables' owner too.
        ALTER TABLE sqlx_wallets ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        ALTER TABLE sqlx_entries ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY own_rows ON sqlx_wallets USING (tenant = current_setting('wallet.tenant'));
        CREATE POLICY own_rows ON sqlx_entries USING (tenant = current_setting('wallet.tenant'));
    END IF;

    -- No policy binds a superuser, who therefore acts for a tenant under a role. Other users need
    -- none, and may have no right to create one.
    IF NOT row_security_active('sqlx_wallets') THEN
        BEGIN
            CREATE ROLE wallet_tenant ROLE CURRENT_USER;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            -- A role belongs to the whole server, which the lock above does not cover.
        END;
        GRANT SELECT, INSERT, UPDATE ON sqlx_wallets, sqlx_entries TO wallet_tenant;

        -- The ledger's statements run under the transaction's role. Its tables take no policy.
        GRANT SELECT, INSERT, UPDATE, DELETE ON idem_requests, idem_follow_ups, idem_checkpoints, idem_lines TO wallet_tenant;
        GRANT SELECT, INSERT, DELETE ON idem_references TO wallet_tenant;
        GRANT SELECT, INSERT, UPDATE ON idem_horizons, idem_barriers TO wallet_tenant;
    END IF;
END $$;
