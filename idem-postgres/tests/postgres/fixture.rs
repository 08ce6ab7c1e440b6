//! A database on a real PostgreSQL server for the conformance suite.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use idem_conformance::{Fault, Fixture, Result, async_trait};
use idem_core::Tx;
use idem_postgres::PostgresStore;
use idem_postgres::tokio_postgres::Client;
use idem_test_servers::{CitusSchema, Pooler, Proxy, TestDatabase};
use tokio::sync::OnceCell;

use crate::drivers::{Driver, pool};

/// When this variable is set, every store connects through PgBouncer.
pub const POOLED: &str = "IDEM_TEST_POOLED";

/// When this one is, the ledger is distributed on Citus.
pub const DISTRIBUTED: &str = "IDEM_TEST_DISTRIBUTED";

/// When this one is, it names the isolation level, in place of the suite's own.
pub const LEVEL: &str = "IDEM_TEST_LEVEL";

pub const INSERT: &str = "INSERT INTO orders VALUES ($1)";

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

async fn install(database: &TestDatabase, raw: &Client, level: &str) -> Result {
    raw.batch_execute(&format!(
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_isolation = %L',
            current_database(), '{level}'); END $$"
    ))
    .await?;
    PostgresStore::new(pool(database.url())?).migrate().await?;
    Ok(raw.batch_execute(SCHEMA).await?)
}

/// `D` names the driver of the application's own transactions, where that is not the store's.
pub struct Postgres<S, D = ()> {
    /// Bypasses the stores, at the server's own isolation level.
    raw: Arc<Client>,
    level: String,
    pooler: Option<Pooler>,
    /// Only a lossy store connects through it.
    proxy: OnceCell<Proxy>,
    /// Set once `idem_now` reads the stopped clock.
    clock: OnceCell<()>,
    url: String,
    on_citus: bool,
    _place: Box<dyn Send + Sync>,
    store: PhantomData<(S, D)>,
}

impl<S, D> Postgres<S, D> {
    /// `level` is the default isolation level of every store's connections.
    pub async fn create(level: impl Into<String>) -> Result<Self> {
        let level = std::env::var(LEVEL).unwrap_or(level.into());
        if std::env::var_os(DISTRIBUTED).is_some() {
            let schema = CitusSchema::new().await?;
            let (raw, url) = (Arc::new(schema.connect().await?), schema.url().to_owned());
            PostgresStore::new(pool(&url)?).migrate_separate().await?;
            raw.batch_execute(CITUS_SCHEMA).await?;
            let _place = Box::new(schema);
            return Ok(Self {
                raw,
                level,
                pooler: None,
                proxy: OnceCell::new(),
                clock: OnceCell::new(),
                url,
                on_citus: true,
                _place,
                store: PhantomData,
            });
        }
        let database = crate::spares::borrow(&level, install).await?;
        let raw = database.raw.clone();
        let pooler = std::env::var_os(POOLED).map(|_| Pooler::start(database.place.url()));
        let (url, _place) = (database.place.url().into(), Box::new(database));
        let (proxy, clock) = Default::default();
        Ok(Self {
            raw,
            level,
            pooler,
            proxy,
            clock,
            url,
            on_citus: false,
            _place,
            store: PhantomData,
        })
    }

    /// Where clients connect.
    pub fn url(&self) -> &str {
        self.pooler.as_ref().map_or(&self.url, |pooler| pooler.url())
    }

    /// The statement that makes `fault` happen. Give its outcome to [`provoked`].
    pub fn statement(&self, fault: Fault) -> &'static str {
        match fault {
            Fault::FailReceipt if self.on_citus => {
                "SET LOCAL citus.propagate_set_commands = local; SET LOCAL fixture.fail_receipt = 'on'"
            }
            // A worker's refusal reaches the client as doubt, so the coordinator has to refuse.
            Fault::RejectCommit if self.on_citus => {
                "DECLARE fault CURSOR WITH HOLD FOR SELECT 1 / floor(random())"
            }
            Fault::FailReceipt => "SET LOCAL fixture.fail_receipt = 'on'",
            Fault::RejectCommit => "INSERT INTO commit_faults VALUES (0)",
            Fault::FailStatement => "INSERT INTO orders VALUES (0)",
            Fault::Commit => "COMMIT",
            Fault::Rollback => "ROLLBACK",
            Fault::Restart => "ROLLBACK; BEGIN",
            // A deadlock here is only a failed statement, which leaves the savepoints.
            Fault::Abort => "SELECT pg_terminate_backend(pg_backend_pid())",
            Fault::LoseReply => {
                let proxy = self.proxy.get().expect("a lossy store");
                proxy.arm(b"COMMIT\0", idem_test_servers::Fault::CutAfter);
                "SELECT 1"
            }
            _ => panic!("no statement for {fault:?}"),
        }
    }
}

impl<S: Driver, D> Postgres<S, D> {
    fn store(&self, url: &str) -> Result<S> {
        if self.pooler.is_some() { S::through_pooler(url) } else { S::direct(url) }
    }
}

/// Ignores the error that a fault's statement may get. The server can end the session at any ending.
pub fn provoked<T, E>(fault: Fault, ran: std::result::Result<T, E>) -> Result
where
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    match fault {
        Fault::FailStatement | Fault::Abort => assert!(ran.is_err(), "{fault:?} did not fail"),
        Fault::Commit | Fault::Rollback | Fault::Restart => {}
        _ => drop(ran.map_err(Into::into)?),
    }
    Ok(())
}

#[async_trait]
impl<S: Driver, D: Send + Sync + 'static> Fixture for Postgres<S, D> {
    type Store = S;

    async fn open(&self) -> Result<S> {
        self.store(self.url())
    }

    async fn open_lossy(&self) -> Result<S> {
        self.store(self.proxy.get_or_init(|| Proxy::start(self.url())).await.url())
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
        let set = format!("SELECT setval('clock', {milliseconds})");
        // A sequence, because a statement that is waiting for a lock has to see the clock move too.
        let stop = format!(
            "CREATE SEQUENCE IF NOT EXISTS clock MINVALUE 0; {set};
             CREATE OR REPLACE FUNCTION idem_now() RETURNS timestamptz LANGUAGE sql
             AS $$ SELECT idem_time(pg_sequence_last_value('clock')) $$"
        );
        // Only once, since replacing a function makes every session plan its statements again.
        self.clock.get_or_try_init(|| self.raw.batch_execute(&stop)).await?;
        Ok(self.raw.batch_execute(&set).await?)
    }

    async fn inject(&self, tx: &mut Tx<S>, fault: Fault) -> Result {
        provoked(fault, S::batch(tx, self.statement(fault)).await)
    }
}
