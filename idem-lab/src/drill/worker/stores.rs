//! The shop's one statement, on each driver.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anyhow::Result;
use idem_core::store::{JobStore, OutboxStore, RecordStore};
use idem_core::{Error, Tx};
use idem_postgres::{PostgresStore, SqlxStore, sqlx};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection};
use tokio_postgres::types::Type;

use crate::drill::messages::Order;

const INSERT: &str = "INSERT INTO entries VALUES ($1, $2, $3, $4, $5, $6)";

/// Whether the SQLite file may not grow.
pub static FULL: AtomicBool = AtomicBool::new(false);

pub struct Row<'a> {
    pub order: Order,
    pub step: &'static str,
    pub mark: i64,
    pub note: &'a str,
}

pub trait Store: RecordStore + JobStore + OutboxStore + Sized {
    fn insert(tx: &mut Tx<Self>, row: Row<'_>) -> impl Future<Output = Result<(), Error>> + Send;

    /// Brings a change of [`FULL`] to the open connection.
    fn apply_limit(&self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

pub async fn sqlite(path: &str) -> Result<SqliteStore> {
    loop {
        match SqliteStore::open_with(path, limit_pages).await {
            Err(Error::StoreBusy) => {}
            opened => return Ok(opened?),
        }
    }
}

/// The limit belongs to a connection, and SQLite raises it to the file's present size.
fn limit_pages(connection: &Connection) -> rusqlite::Result<()> {
    let pages = if FULL.load(SeqCst) { 1 } else { i32::MAX };
    connection.pragma_update_and_check(None, "max_page_count", pages, |_| Ok(()))
}

impl Store for SqliteStore {
    async fn insert(tx: &mut Tx<Self>, row: Row<'_>) -> Result<(), Error> {
        let Row { order, step, mark, note } = row;
        let values = (order.request, step, mark, order.quantity, order.follow_ups, note);
        let inserted = tx.prepare_cached(INSERT).and_then(|mut insert| insert.execute(values));
        inserted.map(drop).map_err(idem_sqlite::store_error)
    }

    async fn apply_limit(&self) {
        while !self.transaction().await.is_ok_and(|writer| limit_pages(&writer).is_ok()) {}
    }
}

impl Store for PostgresStore {
    async fn insert(tx: &mut Tx<Self>, row: Row<'_>) -> Result<(), Error> {
        let Row { order, step, mark, note } = row;
        let values = [
            (&order.request as _, Type::INT8),
            (&step as _, Type::TEXT),
            (&mark as _, Type::INT8),
            (&order.quantity as _, Type::INT8),
            (&order.follow_ups as _, Type::INT8),
            (&note as _, Type::TEXT),
        ];
        tx.query_typed(INSERT, &values).await.map(drop).map_err(idem_postgres::store_error)
    }
}

impl Store for SqlxStore {
    async fn insert(tx: &mut Tx<Self>, row: Row<'_>) -> Result<(), Error> {
        let Row { order, step, mark, note } = row;
        let insert = sqlx::query(INSERT).bind(order.request).bind(step).bind(mark);
        let insert = insert.bind(order.quantity).bind(order.follow_ups).bind(note);
        insert.execute(&mut **tx).await.map(drop).map_err(idem_postgres::store_error)
    }
}
