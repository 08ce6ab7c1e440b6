//! The shop's SQL for SQLite.

use idem::sqlite::rusqlite::{self, OptionalExtension, Row};
use idem::sqlite::{SqliteStore, store_error};
use idem::{Error, Tx, store::async_trait};

use crate::orders::{NewOrder, Order, Orders};

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS orders (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    account  TEXT NOT NULL,
    sku      TEXT NOT NULL,
    quantity INTEGER NOT NULL,
    status   TEXT NOT NULL DEFAULT 'placed'
) STRICT";

pub async fn open(path: &str) -> Result<SqliteStore, Error> {
    let store = SqliteStore::open(path).await?;
    // This takes the write lock, so shops that start together take turns.
    let transaction = store.transaction().await?;
    transaction.execute_batch(SCHEMA).map_err(store_error)?;
    transaction.commit().await?;
    Ok(store)
}

#[async_trait]
impl Orders for SqliteStore {
    async fn insert(tx: &mut Tx<Self>, account: &str, new: &NewOrder) -> Result<Order, Error> {
        let sql = "INSERT INTO orders (account, sku, quantity) VALUES (?1, ?2, ?3)
            RETURNING id, sku, quantity, status";
        tx.query_one(sql, (account, &new.sku, new.quantity()), order).map_err(store_error)
    }

    // This waits its turn among the writers. With many reads, give them connections of their own.
    async fn find(&self, account: &str, id: i64) -> Result<Option<Order>, Error> {
        let sql = "SELECT id, sku, quantity, status FROM orders WHERE account = ?1 AND id = ?2";
        let transaction = self.transaction().await?;
        transaction.query_one(sql, (account, id), order).optional().map_err(store_error)
    }

    async fn cancel(&self, account: &str, id: i64) -> Result<Option<Order>, Error> {
        let sql = "UPDATE orders SET status = 'cancelled' WHERE account = ?1 AND id = ?2
            RETURNING id, sku, quantity, status";
        let transaction = self.transaction().await?;
        let found = transaction.query_one(sql, (account, id), order).optional();
        let found = found.map_err(store_error)?;
        transaction.commit().await?;
        Ok(found)
    }
}

fn order(row: &Row) -> rusqlite::Result<Order> {
    let (order_id, sku, quantity, status) = row.try_into()?;
    Ok(Order { order_id, sku, quantity, status })
}
