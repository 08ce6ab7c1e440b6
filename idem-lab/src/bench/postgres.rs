//! The three ways on tokio-postgres. All of them cache the order's statement.

use anyhow::Result;
use idem_core::Ledger;
use idem_lab::Cluster;
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use tokio_postgres::NoTls;

use super::order::{self, ACCOUNT, OPERATION, ORDER, Ways};
use super::rounds::{Answer, Way};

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
    store.pool().get().await?.batch_execute(SCHEMA).await?;
    Ok(cluster)
}

pub fn pool(url: &str) -> Result<Pool> {
    Ok(Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(10).build()?)
}

pub fn ways(url: &str) -> Result<Ways> {
    let (ledger, own, bare) = (Ledger::new(PostgresStore::new(pool(url)?)), pool(url)?, pool(url)?);
    Ok(Ways {
        idem: Way::new(move |_, key| idem(ledger.clone(), key)),
        hand_written: Way::new(move |_, key| hand_written(own.clone(), key)),
        unprotected: Way::new(move |_, _| unprotected(bare.clone())),
    })
}

pub async fn idem(ledger: Ledger<PostgresStore>, key: String) -> Result<Answer> {
    let id = order::id(key)?;
    let outcome = ledger.execute(&id, &ORDER, async |tx| {
        let insert = tx.prepare_cached(INSERT).await?;
        anyhow::Ok(tx.query_one(&insert, &[&ORDER.sku, &ORDER.quantity]).await?.get::<_, i64>(0))
    });
    Ok(Answer::replayed(outcome.await?.replayed))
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
