//! The three ways on tokio-postgres. All of them cache the order's statement.

use anyhow::Result;
use futures_util::future::BoxFuture;
use idem_core::{Ledger, RequestId, Tx};
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_test_servers::Cluster;
use tokio_postgres::NoTls;

use super::order::{self, ACCOUNT, OPERATION, ORDER, Shop, Ways};
use super::rounds::{Answer, Way};

const CONNECTIONS: usize = 10;
const SCHEMA: &str = r#"
    CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sku text NOT NULL, quantity bigint NOT NULL);
    CREATE TABLE receipts (
        account text COLLATE "C", operation text COLLATE "C", key text COLLATE "C",
        created_at timestamptz NOT NULL DEFAULT now(), fingerprint bytea NOT NULL, result bytea,
        PRIMARY KEY (account, operation, key))"#;

pub const INSERT: &str = "INSERT INTO orders (sku, quantity) VALUES ($1, $2) RETURNING id";
pub const CLAIM: &str = "INSERT INTO receipts (account, operation, key, fingerprint) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
pub const SELECT: &str =
    "SELECT fingerprint, result FROM receipts WHERE (account, operation, key) = ($1, $2, $3)";
pub const RECEIPT: &str =
    "UPDATE receipts SET result = $4 WHERE (account, operation, key) = ($1, $2, $3)";

/// A server that syncs its commits, with the tables of all three ways.
pub async fn server() -> Result<Cluster> {
    let cluster = Cluster::start(&[("fsync", "on"), ("full_page_writes", "on")])?;
    let store = PostgresStore::new(pool(cluster.url())?);
    store.migrate().await?;
    store.set_up().await?;
    Ok(cluster)
}

pub fn pool(url: &str) -> Result<Pool> {
    Ok(Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(CONNECTIONS).build()?)
}

pub fn ways(url: &str) -> Result<Ways> {
    let (ledger, own, bare) = (Ledger::new(PostgresStore::new(pool(url)?)), pool(url)?, pool(url)?);
    Ok(Ways {
        idem: Shop::way(ledger),
        hand_written: Way::new(move |_, key| hand_written(own.clone(), key)),
        unprotected: Way::new(move |_, _| unprotected(bare.clone())),
        orders: orders_at(url)?,
    })
}

pub fn orders_at(url: &str) -> Result<BoxFuture<'static, Result<u64>>> {
    let store = PostgresStore::new(pool(url)?);
    Ok(Box::pin(async move { store.orders().await }))
}

impl Shop for PostgresStore {
    const BYTES: &str = "bytea";

    async fn set_up(&self) -> Result<()> {
        self.pool().resize(CONNECTIONS);
        self.run(SCHEMA).await
    }

    async fn run(&self, sql: &str) -> Result<()> {
        Ok(self.pool().get().await?.batch_execute(sql).await?)
    }

    async fn orders(&self) -> Result<u64> {
        let row = self.pool().get().await?.query_one("SELECT count(*) FROM orders", &[]).await?;
        Ok(row.try_get::<_, i64>(0)?.try_into()?)
    }

    async fn place(ledger: Ledger<Self>, id: RequestId) -> Result<Answer> {
        let outcome = ledger.execute(&id, &ORDER, async |tx| insert(tx).await).await?;
        Ok(Answer::replayed(outcome.replayed))
    }
}

pub async fn insert(tx: &Tx<PostgresStore>) -> Result<i64> {
    let insert = tx.prepare_cached(INSERT).await?;
    Ok(tx.query_one(&insert, &[&ORDER.sku, &ORDER.quantity]).await?.get(0))
}

async fn hand_written(pool: Pool, key: String) -> Result<Answer> {
    let (hash, mut client) = (order::hash()?, pool.get().await?);
    let tx = client.transaction().await?;
    if tx.execute(&tx.prepare_cached(CLAIM).await?, &[&ACCOUNT, &OPERATION, &key, &hash]).await?
        == 0
    {
        let row =
            tx.query_one(&tx.prepare_cached(SELECT).await?, &[&ACCOUNT, &OPERATION, &key]).await?;
        tx.commit().await?;
        return order::replay(&hash, row.get(0), row.get(1));
    }
    let row =
        tx.query_one(&tx.prepare_cached(INSERT).await?, &[&ORDER.sku, &ORDER.quantity]).await?;
    let result = serde_json::to_vec(&row.get::<_, i64>(0))?;
    tx.execute(&tx.prepare_cached(RECEIPT).await?, &[&ACCOUNT, &OPERATION, &key, &result]).await?;
    tx.commit().await?;
    Ok(Answer::First)
}

async fn unprotected(pool: Pool) -> Result<Answer> {
    let mut client = pool.get().await?;
    let tx = client.transaction().await?;
    tx.query_one(&tx.prepare_cached(INSERT).await?, &[&ORDER.sku, &ORDER.quantity]).await?;
    tx.commit().await?;
    Ok(Answer::First)
}
