//! The shop on a SQLite file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use idem_core::{Attempt, Begin, Error, Ledger, Outcome};
use idem_sqlite::rusqlite::Connection;
use idem_sqlite::{SqliteStore, store_error};
use tempfile::TempDir;

use crate::id;

/// Adds one order.
pub const INSERT_ORDER: &str = "INSERT INTO orders DEFAULT VALUES";

/// A wait that does not run out on a busy machine.
const WAIT: Duration = Duration::from_secs(60);

/// A file in a temporary folder. A test may take the fields apart, to close the file early.
#[derive(Debug)]
pub struct Shop {
    /// From [`open`].
    pub ledger: Ledger<SqliteStore>,
    /// A connection that bypasses the ledger.
    pub raw: Connection,
    /// The file, which is named `shop.db`.
    pub path: PathBuf,
    /// Dropping it deletes the file.
    pub folder: TempDir,
}

impl Shop {
    /// With the ledger's tables, and `orders`.
    pub async fn new() -> Self {
        Self::with_tables("CREATE TABLE orders (id INTEGER PRIMARY KEY, key TEXT, sku TEXT)").await
    }

    /// With the ledger's tables, and those that `tables` creates.
    pub async fn with_tables(tables: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let ledger = open(&path).await;
        let raw = Connection::open(&path).unwrap();
        raw.busy_timeout(WAIT).unwrap();
        raw.execute_batch(tables).unwrap();
        Self { ledger, raw, path, folder }
    }

    /// Runs any number of statements.
    pub fn sql(&self, sql: &str) {
        self.raw.execute_batch(sql).unwrap();
    }

    /// Counts the rows of `from`, which is a table and may go on with `WHERE`.
    pub fn count(&self, from: &str) -> i64 {
        number(&self.raw, &format!("SELECT count(*) FROM {from}"))
    }

    /// The numbers of orders and of the ledger's records.
    pub fn rows(&self) -> (i64, i64) {
        (self.count("orders"), self.count("idem_requests"))
    }
}

/// A ledger on a new store, which waits a minute for a duplicate or for the writer.
pub async fn open(path: &Path) -> Ledger<SqliteStore> {
    Ledger::new(SqliteStore::open(path).await.unwrap()).with_wait(WAIT)
}

/// The one number that a query gives.
pub fn number(connection: &Connection, sql: &str) -> i64 {
    connection.query_row(sql, [], |row| row.get(0)).unwrap()
}

/// Places an order through `execute`.
pub async fn order(ledger: &Ledger<SqliteStore>, key: &str) -> Result<Outcome<()>, Error> {
    ledger
        .execute(&id(key), &5, async |tx| tx.execute_batch(INSERT_ORDER).map_err(store_error))
        .await
}

/// A first attempt that has inserted its order, and has yet to commit.
pub async fn begin_order(ledger: &Ledger<SqliteStore>, key: &str) -> Attempt<SqliteStore, ()> {
    let Begin::First(attempt) = ledger.begin(&id(key), &5).await.unwrap() else {
        panic!("{key} replayed")
    };
    attempt.execute_batch(INSERT_ORDER).unwrap();
    attempt
}
