//! The shop's SQL for PostgreSQL. `query_typed` names no statement, so it works behind PgBouncer in
//! transaction mode.

use std::time::Duration;

use idem::postgres::deadpool_postgres::{Object, Pool};
use idem::postgres::tokio_postgres::{self, Row, types::Type};
use idem::postgres::{PostgresStore, pool_builder, store_error};
use idem::{Error, Tx, store::async_trait};

use crate::orders::{NewOrder, Order, Orders};

// IF NOT EXISTS alone fails when two shops start together. Statements that are sent together are
// one transaction, which the lock lasts for.
const SCHEMA: &str = "SELECT pg_advisory_xact_lock(hashtext('example-shop'));
CREATE TABLE IF NOT EXISTS orders (
    id       bigserial PRIMARY KEY, -- Citus cannot reshard a table with an identity column
    account  text NOT NULL,
    sku      text NOT NULL,
    quantity bigint NOT NULL,
    status   text NOT NULL DEFAULT 'placed'
)";

// Citus needs the account in every unique key.
const DISTRIBUTE: &str = "SELECT pg_advisory_xact_lock(hashtext('example-shop'));
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = 'orders'::regclass) THEN
        ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (account, id);
        PERFORM create_distributed_table('orders', 'account');
        PERFORM truncate_local_data_after_distributing_table('orders');
    END IF;
END $$";

// For one transaction, since a pooler would drop a session's settings or hand them to others.
const LIMITS: &str =
    "SET LOCAL statement_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5s'";
/// For a server that has gone silent, and so enforces nothing.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

pub async fn open(url: &str, distribute: bool) -> anyhow::Result<PostgresStore> {
    let pool = pool_builder(url)?.max_size(16).wait_timeout(Some(Duration::from_secs(5)));
    let store = PostgresStore::new(pool.build()?);
    store.migrate().await?;
    let client = store.pool().get().await?;
    client.batch_execute(SCHEMA).await?;
    if distribute {
        let citus = client.query_typed("SELECT FROM pg_extension WHERE extname = 'citus'", &[]);
        anyhow::ensure!(!citus.await?.is_empty(), "--distribute needs the extension citus");
        client.batch_execute(DISTRIBUTE).await?;
        store.distribute("orders").await?;
    }
    Ok(store)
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
    let mut client = pool.get().await.map_err(store_error)?;
    let statement = async {
        let tx = client.transaction().await?;
        tx.batch_execute(LIMITS).await?;
        let row = tx.query_typed_opt(sql, &[(&account, Type::TEXT), (&id, Type::INT8)]).await?;
        tx.commit().await?;
        row.map(order).transpose()
    };
    match tokio::time::timeout(ANSWER_LIMIT, statement).await {
        Ok(order) => order.map_err(store_error),
        Err(elapsed) => {
            // Back in the pool, the connection would stall its next borrower too.
            drop(Object::take(client));
            Err(Error::Store { retryable: true, source: elapsed.into() })
        }
    }
}

fn order(row: Row) -> Result<Order, tokio_postgres::Error> {
    Ok(Order {
        order_id: row.try_get(0)?,
        sku: row.try_get(1)?,
        quantity: row.try_get(2)?,
        status: row.try_get(3)?,
    })
}
