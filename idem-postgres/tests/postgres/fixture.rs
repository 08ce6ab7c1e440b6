//! A database on a real PostgreSQL server for the conformance suite.

use std::marker::PhantomData;
use std::time::SystemTime;

use idem_conformance::{Fault, Fixture, Result, async_trait};
use idem_core::Tx;
use idem_postgres::PostgresStore;
use idem_postgres::tokio_postgres::Client;
use idem_test_servers::{CitusSchema, Pooler, TestDatabase};

use crate::drivers::{Driver, pool};

/// When this variable is set, every store connects through PgBouncer.
pub const POOLED: &str = "IDEM_TEST_POOLED";

/// When this one is, the ledger is distributed on Citus.
pub const DISTRIBUTED: &str = "IDEM_TEST_DISTRIBUTED";

// Requests of other accounts than A7 write to two shards, and so commit in two phases.
const CITUS_SCHEMA: &str = "
    SET LOCAL citus.multi_shard_modify_mode = sequential;
    CREATE TABLE orders (number bigint CHECK (number > 0), account text DEFAULT 'A7', PRIMARY KEY (account, number));
    ALTER TABLE idem_requests ADD CHECK (result IS NULL OR current_setting('fixture.fail_receipt', true) IS DISTINCT FROM 'on');
    SELECT create_distributed_table('orders', 'account', shard_count => 2);
    SELECT idem_distribute('orders');
";

// The receipt's fault is a local setting, since reading a table would take predicate locks.
const SCHEMA: &str = "
    CREATE TABLE orders (number bigint PRIMARY KEY CHECK (number > 0));
    CREATE TABLE commit_faults (missing bigint REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
    CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'injected'; END $$;
    CREATE TRIGGER fail_receipt AFTER UPDATE ON idem_requests FOR EACH STATEMENT
    WHEN (current_setting('fixture.fail_receipt', true) = 'on') EXECUTE FUNCTION fail();
";

pub struct Postgres<S> {
    /// Bypasses the stores, at the server's own isolation level.
    raw: Client,
    level: String,
    pooler: Option<Pooler>,
    url: String,
    on_citus: bool,
    _place: Box<dyn Send + Sync>,
    store: PhantomData<S>,
}

impl<S> Postgres<S> {
    /// `level` is the default isolation level of every store's connections.
    pub async fn create(level: impl Into<String>) -> Result<Self> {
        let level = level.into();
        if std::env::var_os(DISTRIBUTED).is_some() {
            let schema = CitusSchema::new().await?;
            let (raw, url) = (schema.connect().await?, schema.url().to_owned());
            PostgresStore::new(pool(&url)?).migrate_separate().await?;
            raw.batch_execute(CITUS_SCHEMA).await?;
            let _place = Box::new(schema);
            return Ok(Self {
                raw,
                level,
                pooler: None,
                url,
                on_citus: true,
                _place,
                store: PhantomData,
            });
        }
        let database = TestDatabase::new().await;
        let raw = database.connect().await;
        raw.batch_execute(&format!(
            "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = %L',
                current_database(), '{level}'); END $$"
        ))
        .await?;
        PostgresStore::new(pool(database.url())?).migrate().await?;
        raw.batch_execute(SCHEMA).await?;
        let pooler = std::env::var_os(POOLED).map(|_| Pooler::start(database.url()));
        let (url, _place) = (database.url().into(), Box::new(database));
        Ok(Self { raw, level, pooler, url, on_citus: false, _place, store: PhantomData })
    }
}

#[async_trait]
impl<S: Driver> Fixture for Postgres<S> {
    type Store = S;

    const LATE_WRITES_ESCAPE: bool = true;

    async fn open(&self) -> Result<S> {
        match &self.pooler {
            Some(pooler) => S::through_pooler(pooler.url()),
            None => S::direct(&self.url),
        }
    }

    async fn insert_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        let sql = "WITH placed AS (INSERT INTO orders VALUES ($1) RETURNING 1)
            SELECT current_setting('transaction_isolation') FROM placed";
        let level = S::texts(tx, sql, number).await?;
        assert_eq!(level, [self.level.as_str()], "the handler ran at another level");
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<S>, number: i64) -> Result {
        S::texts(tx, "DELETE FROM orders WHERE number = $1", number).await.map(drop)
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        let rows = self.raw.query_typed("SELECT number FROM orders", &[]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn records(&self) -> Result<i64> {
        Ok(self.raw.query_typed_one("SELECT count(*) FROM idem_requests", &[]).await?.get(0))
    }

    async fn set_clock(&self, now: SystemTime) -> Result {
        let milliseconds = now.duration_since(SystemTime::UNIX_EPOCH)?.as_millis();
        // A sequence, because a statement that is waiting for a lock has to see the clock move too.
        let set = format!(
            "CREATE SEQUENCE IF NOT EXISTS clock MINVALUE 0;
             SELECT setval('clock', {milliseconds});
             CREATE OR REPLACE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
             AS $$ SELECT idem_time(pg_sequence_last_value('clock')) $$"
        );
        Ok(self.raw.batch_execute(&set).await?)
    }

    async fn inject(&self, tx: &mut Tx<S>, fault: Fault) -> Result {
        match fault {
            Fault::FailReceipt if self.on_citus => {
                S::batch(tx, "SET LOCAL citus.propagate_set_commands = local").await?;
                S::batch(tx, "SET LOCAL fixture.fail_receipt = 'on'").await?;
            }
            // A worker's refusal reaches the client as doubt, so the coordinator has to refuse.
            Fault::RejectCommit if self.on_citus => {
                S::batch(tx, "DECLARE fault CURSOR WITH HOLD FOR SELECT 1 / floor(random())")
                    .await?;
            }
            Fault::FailReceipt => S::batch(tx, "SET LOCAL fixture.fail_receipt = 'on'").await?,
            Fault::RejectCommit => S::batch(tx, "INSERT INTO commit_faults VALUES (0)").await?,
            Fault::FailStatement => {
                S::batch(tx, "INSERT INTO orders VALUES (0)").await.unwrap_err();
            }
            Fault::Commit => drop(S::batch(tx, "COMMIT").await),
            Fault::Rollback => S::batch(tx, "ROLLBACK").await?,
            Fault::Restart => S::batch(tx, "ROLLBACK; BEGIN").await?,
        }
        Ok(())
    }
}
