//! A database on a real PostgreSQL server for the conformance suite.

use std::time::SystemTime;

use idem_conformance::{Fault, Fixture, Result, async_trait};
use idem_core::Tx;
use idem_lab::TestDatabase;
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::tokio_postgres::types::Type;
use idem_postgres::tokio_postgres::{Client, Config, NoTls};

// The receipt's fault is a local setting, since reading a table would take predicate locks.
const SCHEMA: &str = "
    CREATE TABLE orders (number bigint PRIMARY KEY CHECK (number > 0));
    CREATE TABLE commit_faults (missing bigint REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
    CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'injected'; END $$;
    CREATE TRIGGER fail_receipt AFTER UPDATE ON idem_requests FOR EACH STATEMENT
    WHEN (current_setting('fixture.fail_receipt', true) = 'on') EXECUTE FUNCTION fail();
";

pub struct Postgres {
    /// Bypasses the stores, at the server's own isolation level.
    raw: Client,
    config: Config,
    level: &'static str,
    _database: TestDatabase,
}

impl Postgres {
    /// `level` is the default isolation level of every store's connections.
    pub async fn create(level: &'static str) -> Result<Self> {
        let database = TestDatabase::new().await;
        let mut config: Config = database.url().parse()?;
        config.options(format!("-c default_transaction_isolation={}", level.replace(' ', "\\ ")));
        let fixture = Self { raw: database.connect().await, config, level, _database: database };
        fixture.open().await?.migrate().await?;
        fixture.raw.batch_execute(SCHEMA).await?;
        Ok(fixture)
    }
}

#[async_trait]
impl Fixture for Postgres {
    type Store = PostgresStore;

    const LATE_WRITES_ESCAPE: bool = true;

    async fn open(&self) -> Result<PostgresStore> {
        let pool = Pool::builder(Manager::new(self.config.clone(), NoTls)).max_size(4).build()?;
        Ok(PostgresStore::new(pool))
    }

    async fn insert_order(&self, tx: &mut Tx<PostgresStore>, number: i64) -> Result {
        let sql =
            "INSERT INTO orders VALUES ($1) RETURNING current_setting('transaction_isolation')";
        let row = tx.query_typed_one(sql, &[(&number, Type::INT8)]).await?;
        assert_eq!(row.get::<_, &str>(0), self.level, "the handler ran at another level");
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<PostgresStore>, number: i64) -> Result {
        tx.query_typed("DELETE FROM orders WHERE number = $1", &[(&number, Type::INT8)]).await?;
        Ok(())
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

    async fn inject(&self, tx: &mut Tx<PostgresStore>, fault: Fault) -> Result {
        match fault {
            Fault::FailReceipt => tx.batch_execute("SET LOCAL fixture.fail_receipt = 'on'").await?,
            Fault::RejectCommit => tx.batch_execute("INSERT INTO commit_faults VALUES (0)").await?,
            Fault::FailStatement => {
                tx.batch_execute("INSERT INTO orders VALUES (0)").await.unwrap_err();
            }
            Fault::Commit => drop(tx.batch_execute("COMMIT").await),
            Fault::Rollback => tx.batch_execute("ROLLBACK").await?,
            Fault::Restart => tx.batch_execute("ROLLBACK; BEGIN").await?,
        }
        Ok(())
    }
}
