//! A temporary SQLite file for the conformance suite.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use idem_conformance::{BatchFixture, Fault, Fixture, Result, async_trait};
use idem_core::Tx;
use idem_sqlite::rusqlite::Connection;
use idem_sqlite::rusqlite::functions::FunctionFlags;
use idem_sqlite::{SqliteStore, Transaction};
use tempfile::TempDir;

// A row in the fault table dooms its own transaction, and so goes with it.
const SCHEMA: &str = "
    CREATE TABLE orders (number INTEGER PRIMARY KEY CHECK (number > 0));
    CREATE TABLE receipt_faults (armed);
    CREATE TRIGGER fail_receipt BEFORE INSERT ON idem_requests
    WHEN EXISTS (SELECT 1 FROM receipt_faults)
    BEGIN SELECT RAISE(ABORT, 'injected'); END;
    CREATE TRIGGER fail_joined_receipt BEFORE UPDATE ON idem_requests
    WHEN EXISTS (SELECT 1 FROM receipt_faults)
    BEGIN SELECT RAISE(ABORT, 'injected'); END;
";

// Not in the schema, where a deferred key would keep requests from sharing a commit.
const REJECT_COMMIT: &str = "
    CREATE TABLE commit_faults (missing REFERENCES orders DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO commit_faults VALUES (0);
";

/// `D` names the driver of the application's own transactions.
pub struct Sqlite<D> {
    folder: TempDir,
    /// Each crash goes on with a new copy of the files.
    crashes: AtomicU32,
    /// Where the clock was stopped.
    clock: Arc<Mutex<Option<SystemTime>>>,
    driver: PhantomData<D>,
}

impl<D: Send + Sync + 'static> Sqlite<D> {
    pub async fn create() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let (crashes, clock) = (AtomicU32::new(0), Arc::default());
        let fixture = Self { folder, crashes, clock, driver: PhantomData };
        fixture.open().await?;
        fixture.connect()?.execute_batch(SCHEMA)?;
        Ok(fixture)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(format!("shop{}.db", self.crashes.load(SeqCst)))
    }

    /// None is kept open, so that dropping the last store really closes the file.
    fn connect(&self) -> Result<Connection> {
        Ok(Connection::open(self.path())?)
    }
}

#[async_trait]
impl<D: Send + Sync + 'static> Fixture for Sqlite<D> {
    type Store = SqliteStore;

    async fn open(&self) -> Result<SqliteStore> {
        let clock = self.clock.clone();
        let store = SqliteStore::open_with(self.path(), move |connection| {
            let clock = clock.clone();
            connection.create_scalar_function(
                "idem_now",
                0,
                FunctionFlags::SQLITE_UTF8,
                move |_| {
                    let now = clock.lock().unwrap().unwrap_or_else(SystemTime::now);
                    Ok(now.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as i64)
                },
            )
        });
        Ok(store.await?)
    }

    async fn insert_order(&self, tx: &mut Tx<SqliteStore>, number: i64) -> Result {
        tx.execute("INSERT INTO orders VALUES (?1)", [number])?;
        Ok(())
    }

    async fn delete_order(&self, tx: &mut Tx<SqliteStore>, number: i64) -> Result {
        tx.execute("DELETE FROM orders WHERE number = ?1", [number])?;
        Ok(())
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        let connection = self.connect()?;
        let mut select = connection.prepare("SELECT number FROM orders")?;
        select.query_map([], |row| row.get(0))?.map(|number| Ok(number?)).collect()
    }

    async fn records(&self) -> Result<i64> {
        Ok(self.connect()?.query_row("SELECT count(*) FROM idem_requests", [], |row| row.get(0))?)
    }

    async fn set_clock(&self, now: SystemTime) -> Result {
        *self.clock.lock().unwrap() = Some(now);
        Ok(())
    }

    /// The files as a killed process leaves them. What the kernel has yet to write survives, so
    /// this cannot show a missing `fsync`.
    async fn crash(&self) -> Result {
        let old = self.path();
        self.crashes.fetch_add(1, SeqCst);
        for extension in ["db", "db-wal"] {
            std::fs::copy(old.with_extension(extension), self.path().with_extension(extension))?;
        }
        Ok(())
    }

    async fn inject(&self, tx: &mut Tx<SqliteStore>, fault: Fault) -> Result {
        inject(tx, fault)
    }
}

#[async_trait]
impl<D: Send + Sync + 'static> BatchFixture for Sqlite<D> {
    async fn insert_in_batch(tx: &mut Transaction, number: i64) -> Result {
        tx.execute("INSERT INTO orders VALUES (?1)", [number])?;
        Ok(())
    }

    async fn inject_in_batch(&self, tx: &mut Transaction, fault: Fault) -> Result {
        inject(tx, fault)
    }
}

pub fn inject(connection: &Connection, fault: Fault) -> Result {
    provoked(fault, connection.execute_batch(statement(fault)))
}

pub fn statement(fault: Fault) -> &'static str {
    match fault {
        Fault::FailReceipt => "INSERT INTO receipt_faults VALUES (1)",
        Fault::RejectCommit => REJECT_COMMIT,
        Fault::FailStatement => "INSERT INTO orders VALUES (0)",
        Fault::Commit => "COMMIT",
        Fault::Rollback => "ROLLBACK",
        Fault::Restart => "ROLLBACK; BEGIN",
        Fault::Abort => "INSERT OR ROLLBACK INTO orders VALUES (0)",
        _ => panic!("{fault:?} cannot happen to a file"),
    }
}

/// Ignores the error that a fault's statement is meant to get.
pub fn provoked<T, E>(fault: Fault, ran: std::result::Result<T, E>) -> Result
where
    E: std::error::Error + Send + Sync + 'static,
{
    match fault {
        Fault::FailStatement | Fault::Abort => assert!(ran.is_err(), "{fault:?} did not fail"),
        Fault::Commit => {}
        _ => drop(ran?),
    }
    Ok(())
}
