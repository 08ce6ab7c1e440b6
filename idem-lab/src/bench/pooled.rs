//! The three ways on tokio-postgres behind a pooler, where no statement may be named.

use anyhow::{Result, ensure};
use idem_core::Ledger;
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::Pool;
use tokio_postgres::GenericClient;
use tokio_postgres::types::{ToSql, Type};

use super::order::{self, ACCOUNT, OPERATION, ORDER, Ways};
use super::postgres::{self, CLAIM, INSERT, RECEIPT, pool};
use super::rounds::{Answer, Way};

pub fn ways(url: &str) -> Result<Ways> {
    let (ledger, own, bare) = (Ledger::new(PostgresStore::new(pool(url)?)), pool(url)?, pool(url)?);
    Ok(Ways {
        idem: Way::new(move |_, key| idem(ledger.clone(), key)),
        hand_written: Way::new(move |_, key| hand_written(own.clone(), key)),
        unprotected: Way::new(move |_, _| unprotected(bare.clone())),
        orders: postgres::orders_at(url)?,
    })
}

async fn idem(ledger: Ledger<PostgresStore>, key: String) -> Result<Answer> {
    let id = order::id(key)?;
    let outcome = ledger.execute(&id, &ORDER, async |tx| insert(tx.client()).await).await?;
    Ok(Answer::replayed(outcome.replayed))
}

async fn hand_written(pool: Pool, key: String) -> Result<Answer> {
    let mut client = pool.get().await?;
    let tx = client.transaction().await?;
    let keyed = async |sql, bytes: Vec<u8>| {
        let params: [(&(dyn ToSql + Sync), Type); 4] = [
            (&ACCOUNT, Type::TEXT),
            (&OPERATION, Type::TEXT),
            (&key, Type::TEXT),
            (&bytes, Type::BYTEA),
        ];
        tx.execute_typed(sql, &params).await
    };
    ensure!(keyed(CLAIM, order::hash()?).await? == 1, "a new key was taken");
    keyed(RECEIPT, serde_json::to_vec(&insert(tx.client()).await?)?).await?;
    tx.commit().await?;
    Ok(Answer::First)
}

async fn unprotected(pool: Pool) -> Result<Answer> {
    let mut client = pool.get().await?;
    let tx = client.transaction().await?;
    insert(tx.client()).await?;
    tx.commit().await?;
    Ok(Answer::First)
}

async fn insert(client: &tokio_postgres::Client) -> Result<i64> {
    Ok(client
        .query_typed_one(INSERT, &[(&ORDER.sku, Type::TEXT), (&ORDER.quantity, Type::INT8)])
        .await?
        .get(0))
}
