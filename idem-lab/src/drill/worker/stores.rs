//! The shop's statements, on each driver.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use idem_core::store::{BatchStore, JobStore, RecordStore};
use idem_core::{Error, Schedule, Tx};
use idem_postgres::sqlx::{AssertSqlSafe, Executor, PgConnection};
use idem_postgres::{PostgresStore, SqlxStore};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection, functions::FunctionFlags};

use crate::drill::flaws::Flaw;
use crate::drill::messages::{DELAY, Order, Pick, now};

/// Whether the SQLite file may not grow.
pub static FULL: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub order: Order,
    pub step: &'static str,
    pub mark: i64,
    pub note: &'a str,
}

impl<'a> Row<'a> {
    /// The same attempt's row for another step, with no follow-up.
    pub fn beside(self, step: &'static str) -> Self {
        Self { order: Order { follow_ups: 0, ..self.order }, step, ..self }
    }

    /// `began` is a time before the request was claimed.
    pub fn follow_ups(&self, began: i64, flaw: Option<Flaw>) -> Vec<(Pick, Schedule)> {
        let (Order { request, line, delayed, follow_ups, .. }, mark) = (self.order, self.mark);
        let waits = delayed && flaw != Some(Flaw::IgnoresDelays);
        let mut schedule = if waits { Schedule::after(DELAY) } else { Schedule::now() };
        if let Some(line) = line.filter(|_| flaw != Some(Flaw::IgnoresLines)) {
            schedule = schedule.in_line(line.to_string());
        }
        let pick =
            |position| Pick { request, mark, position, line, delayed_at: delayed.then_some(began) };
        (0..follow_ups).map(|position| (pick(position), schedule.clone())).collect()
    }

    /// One statement for any driver, pooled or not. The values are all the drill's own.
    pub fn insert(rows: &[Row<'a>]) -> String {
        let values = rows.iter().map(|Row { order, step, mark, note }| {
            let Order { request, quantity, follow_ups, .. } = order;
            format!("({request}, '{step}', {mark}, {quantity}, {follow_ups}, '{note}')")
        });
        format!("INSERT INTO entries VALUES {}", Vec::from_iter(values).join(", "))
    }
}

pub trait Store: RecordStore + JobStore + BatchStore + Sized {
    fn run(tx: &mut Tx<Self>, sql: &str) -> impl Future<Output = Result<(), Error>> + Send;

    fn run_in_batch(
        tx: &mut Self::Transaction,
        sql: &str,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Brings a change of [`FULL`] to the open connection.
    fn apply_limit(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// It holds how far the ledger's clock is ahead, so that a step reaches every worker at once.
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
}

impl Store for SqlxStore {
    async fn run(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        on_sqlx(tx, sql).await
    }

    async fn run_in_batch(tx: &mut Self::Transaction, sql: &str) -> Result<(), Error> {
        on_sqlx(tx, sql).await
    }
}

async fn on_sqlx(connection: &mut PgConnection, sql: &str) -> Result<(), Error> {
    connection.execute(AssertSqlSafe(sql)).await.map(drop).map_err(idem_postgres::store_error)
}
