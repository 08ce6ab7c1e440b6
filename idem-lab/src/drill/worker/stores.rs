//! The shop's statements, on each driver.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use idem_core::store::{BatchStore, HistoryStore, JobStore, RecordStore};
use idem_core::{Error, Tx};
use idem_postgres::sqlx::{AssertSqlSafe, Executor, PgConnection};
use idem_postgres::{PostgresStore, SqlxStore};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection, functions::FunctionFlags};

use crate::drill::messages::now;

/// Whether the SQLite file may not grow.
pub static FULL: AtomicBool = AtomicBool::new(false);

pub trait Store: RecordStore + HistoryStore + JobStore + BatchStore + Sized {
    fn run(tx: &mut Tx<Self>, sql: &str) -> impl Future<Output = Result<(), Error>> + Send;

    fn run_in_batch(
        tx: &mut Self::Transaction,
        sql: &str,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Whether the query gives a row.
    fn finds(tx: &mut Tx<Self>, sql: &str) -> impl Future<Output = Result<bool, Error>> + Send;

    /// Brings a change of [`FULL`] to the open connection.
    fn apply_limit(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// It says how far the ledger's clock is ahead, so that a step reaches every worker at once.
pub fn clock_file(database: &str) -> std::io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(format!("{database}.clock"))
}

pub async fn sqlite(path: &str) -> Result<SqliteStore> {
    loop {
        let clock = Arc::new(clock_file(path)?);
        let set_up = move |connection: &Connection| {
            follow_clock(connection, clock.clone())?;
            limit_pages(connection)
        };
        match SqliteStore::open_with(path, set_up).await {
            Err(Error::StoreBusy) => {}
            opened => return Ok(opened?),
        }
    }
}

fn follow_clock(connection: &Connection, clock: Arc<File>) -> rusqlite::Result<()> {
    connection.create_scalar_function("idem_now", 0, FunctionFlags::SQLITE_UTF8, move |_| {
        let mut lead = [0; 8];
        // The file is empty until the first step.
        let _ = clock.read_exact_at(&mut lead, 0);
        Ok(now() / 1000 + i64::from_le_bytes(lead))
    })
}

/// The limit belongs to a connection, and SQLite raises it to the file's present size.
fn limit_pages(connection: &Connection) -> rusqlite::Result<()> {
    let pages = if FULL.load(SeqCst) { 1 } else { i32::MAX };
    connection.pragma_update_and_check(None, "max_page_count", pages, |_| Ok(()))
}

impl Store for SqliteStore {
    async fn run(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.execute_batch(sql).map_err(idem_sqlite::store_error)
    }

    async fn run_in_batch(tx: &mut Self::Transaction, sql: &str) -> Result<(), Error> {
        tx.execute_batch(sql).map_err(idem_sqlite::store_error)
    }

    async fn finds(tx: &mut Tx<Self>, sql: &str) -> Result<bool, Error> {
        tx.prepare(sql).and_then(|mut query| query.exists([])).map_err(idem_sqlite::store_error)
    }

    async fn apply_limit(&self) {
        while !self.transaction().await.is_ok_and(|writer| limit_pages(&writer).is_ok()) {}
    }
}

impl Store for PostgresStore {
    async fn run(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.batch_execute(sql).await.map_err(idem_postgres::store_error)
    }

    async fn run_in_batch(tx: &mut Self::Transaction, sql: &str) -> Result<(), Error> {
        tx.batch_execute(sql).await.map_err(idem_postgres::store_error)
    }

    async fn finds(tx: &mut Tx<Self>, sql: &str) -> Result<bool, Error> {
        let rows = tx.query_typed(sql, &[]).await;
        rows.map(|rows| !rows.is_empty()).map_err(idem_postgres::store_error)
    }
}

impl Store for SqlxStore {
    async fn run(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        on_sqlx(tx, sql).await
    }

    async fn run_in_batch(tx: &mut Self::Transaction, sql: &str) -> Result<(), Error> {
        on_sqlx(tx, sql).await
    }

    async fn finds(tx: &mut Tx<Self>, sql: &str) -> Result<bool, Error> {
        let connection: &mut PgConnection = tx;
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await;
        rows.map(|rows| !rows.is_empty()).map_err(idem_postgres::store_error)
    }
}

async fn on_sqlx(connection: &mut PgConnection, sql: &str) -> Result<(), Error> {
    connection.execute(AssertSqlSafe(sql)).await.map(drop).map_err(idem_postgres::store_error)
}
