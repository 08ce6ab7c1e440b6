//! The shop's SQL for PostgreSQL. `query_typed` names no statement, so it works behind PgBouncer in
//! transaction mode.

use std::time::Duration;

use anyhow::{Context, ensure};
use idem::postgres::deadpool_postgres::{Manager, Pool, Runtime};
use idem::postgres::tokio_postgres::{self, Config, NoTls, Row, types::Type};
use idem::postgres::{PostgresStore, store_error};
use idem::{Error, Tx, store::async_trait};

use crate::orders::{NewOrder, Order, Orders};

// IF NOT EXISTS alone fails when two shops start together. Statements that are sent together are
// one transaction, which the lock lasts for.
const SCHEMA: &str = "SELECT pg_advisory_xact_lock(hashtext('example-shop'));
CREATE TABLE IF NOT EXISTS orders (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    account  text NOT NULL,
    sku      text NOT NULL,
    quantity bigint NOT NULL,
    status   text NOT NULL DEFAULT 'placed'
)";

pub async fn open(url: &str) -> anyhow::Result<PostgresStore> {
    let store = PostgresStore::new(pool(url)?);
    store.migrate().await?;
    store.pool().get().await?.batch_execute(SCHEMA).await?;
    Ok(store)
}

fn pool(url: &str) -> anyhow::Result<Pool> {
    // From a mistyped URL, part of the password could end up in the driver's or the server's errors.
    const FORM: &str = "write postgres://USER:PASSWORD@HOST:PORT/NAME?OPTION=VALUE, with any @, & or % in the password as %40, %26 or %25";
    let config: Config = url.parse().ok().context(FORM)?;
    let names = [config.get_user(), config.get_dbname()];
    ensure!(url.matches('@').count() < 2, FORM);
    ensure!(!names.iter().flatten().any(|name| name.contains('=')), FORM);

    let limit = Some(Duration::from_secs(5));
    let pool = Pool::builder(Manager::new(config, NoTls)).max_size(16).runtime(Runtime::Tokio1);
    Ok(pool.wait_timeout(limit).create_timeout(limit).build()?)
}

#[async_trait]
impl Orders for PostgresStore {
    async fn insert(tx: &mut Tx<Self>, account: &str, new: &NewOrder) -> Result<Order, Error> {
        let sql = "INSERT INTO orders (account, sku, quantity) VALUES ($1, $2, $3)
            RETURNING id, sku, quantity, status";
        let quantity = new.quantity();
        tx.query_typed_one(
            sql,
            &[(&account, Type::TEXT), (&new.sku, Type::TEXT), (&quantity, Type::INT8)],
        )
        .await
        .and_then(order)
        .map_err(store_error)
    }

    async fn find(&self, account: &str, id: i64) -> Result<Option<Order>, Error> {
        let sql = "SELECT id, sku, quantity, status FROM orders WHERE account = $1 AND id = $2";
        one_order(self.pool(), sql, account, id).await
    }

    async fn cancel(&self, account: &str, id: i64) -> Result<Option<Order>, Error> {
        let sql = "UPDATE orders SET status = 'cancelled' WHERE account = $1 AND id = $2
            RETURNING id, sku, quantity, status";
        one_order(self.pool(), sql, account, id).await
    }
}

async fn one_order(pool: &Pool, sql: &str, account: &str, id: i64) -> Result<Option<Order>, Error> {
    let client = pool.get().await.map_err(store_error)?;
    let row = client.query_typed_opt(sql, &[(&account, Type::TEXT), (&id, Type::INT8)]).await;
    row.and_then(|row| row.map(order).transpose()).map_err(store_error)
}

fn order(row: Row) -> Result<Order, tokio_postgres::Error> {
    Ok(Order {
        order_id: row.try_get(0)?,
        sku: row.try_get(1)?,
        quantity: row.try_get(2)?,
        status: row.try_get(3)?,
    })
}
