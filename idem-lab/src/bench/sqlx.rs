//! The three ways on sqlx, with its default pool and statement cache.

use anyhow::Result;
use idem_core::Ledger;
use idem_postgres::SqlxStore;
use idem_postgres::sqlx::{self, PgConnection, PgPool};

use super::order::{self, ACCOUNT, OPERATION, ORDER, Ways};
use super::postgres::{self, CLAIM, INSERT, RECEIPT, SELECT};
use super::rounds::{Answer, Way};

pub fn ways(url: &str) -> Result<Ways> {
    let pool = || PgPool::connect_lazy(url);
    let (ledger, own, bare) = (Ledger::new(SqlxStore::new(pool()?)), pool()?, pool()?);
    Ok(Ways {
        idem: Way::new(move |_, key| idem(ledger.clone(), key)),
        hand_written: Way::new(move |_, key| hand_written(own.clone(), key)),
        unprotected: Way::new(move |_, _| unprotected(bare.clone())),
        orders: postgres::orders_at(url)?,
    })
}

/// With idem in the caller's transaction.
pub fn joined_ways(url: &str) -> Result<Ways> {
    let ledger = Ledger::new(SqlxStore::new(PgPool::connect_lazy(url)?));
    Ok(Ways { idem: Way::new(move |_, key| joined(ledger.clone(), key)), ..ways(url)? })
}

async fn joined(ledger: Ledger<SqlxStore>, key: String) -> Result<Answer> {
    let (id, mut tx) = (order::id(key)?, ledger.store().pool().begin().await?);
    let outcome = ledger.execute_in(&mut tx, &id, &ORDER, async |tx| insert(tx).await).await?;
    tx.commit().await?;
    Ok(Answer::replayed(outcome.replayed))
}

async fn idem(ledger: Ledger<SqlxStore>, key: String) -> Result<Answer> {
    let outcome = ledger.execute(&order::id(key)?, &ORDER, async |tx| insert(tx).await).await?;
    Ok(Answer::replayed(outcome.replayed))
}

async fn hand_written(pool: PgPool, key: String) -> Result<Answer> {
    let (hash, mut tx) = (order::hash()?, pool.begin().await?);
    let keyed = |sql: &'static str| sqlx::query(sql).bind(ACCOUNT).bind(OPERATION).bind(&key);
    if keyed(CLAIM).bind(&hash).execute(&mut *tx).await?.rows_affected() == 0 {
        let select = sqlx::query_as(SELECT).bind(ACCOUNT).bind(OPERATION).bind(&key);
        let (stored, result): (Vec<u8>, Vec<u8>) = select.fetch_one(&mut *tx).await?;
        tx.commit().await?;
        return order::replay(&hash, &stored, &result);
    }
    let result = serde_json::to_vec(&insert(&mut tx).await?)?;
    keyed(RECEIPT).bind(result).execute(&mut *tx).await?;
    tx.commit().await?;
    Ok(Answer::First)
}

async fn unprotected(pool: PgPool) -> Result<Answer> {
    let mut tx = pool.begin().await?;
    insert(&mut tx).await?;
    tx.commit().await?;
    Ok(Answer::First)
}

async fn insert(tx: &mut PgConnection) -> Result<i64> {
    Ok(sqlx::query_scalar(INSERT).bind(ORDER.sku).bind(ORDER.quantity).fetch_one(tx).await?)
}
