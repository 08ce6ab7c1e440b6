//! The wallets' SQL. It knows nothing of idem, and row-level security picks the tenant's rows.

use std::collections::BTreeMap;

use sqlx::{Postgres, Transaction};

pub async fn open(tx: &mut Transaction<'_, Postgres>, wallet: &str) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO sqlx_wallets (name) VALUES ($1) ON CONFLICT DO NOTHING");
    insert.bind(wallet).execute(&mut **tx).await.map(drop)
}

pub async fn balances(tx: &mut Transaction<'_, Postgres>) -> sqlx::Result<BTreeMap<String, i64>> {
    let rows = sqlx::query_as("SELECT name, cents FROM sqlx_wallets").fetch_all(&mut **tx).await?;
    Ok(BTreeMap::from_iter(rows))
}

/// Locks wallets in one order, so that two transactions cannot deadlock over them.
pub async fn lock(tx: &mut Transaction<'_, Postgres>, wallets: &[&str]) -> sqlx::Result<()> {
    let sql = "SELECT FROM sqlx_wallets WHERE name = ANY($1) ORDER BY name FOR UPDATE";
    sqlx::query(sql).bind(wallets).execute(&mut **tx).await.map(drop)
}

/// Adds to a balance and returns the entry's id. Constraints refuse an unknown wallet and an overdraft.
pub async fn add(
    tx: &mut Transaction<'_, Postgres>,
    wallet: &str,
    cents: i64,
) -> sqlx::Result<i64> {
    let sql = "WITH balance AS (UPDATE sqlx_wallets SET cents = cents + $2 WHERE name = $1)
               INSERT INTO sqlx_entries (wallet, cents) VALUES ($1, $2) RETURNING id";
    sqlx::query_scalar(sql).bind(wallet).bind(cents).fetch_one(&mut **tx).await
}

/// Returns the id of the entry that takes the money out.
pub async fn transfer(
    tx: &mut Transaction<'_, Postgres>,
    from: &str,
    to: &str,
    cents: u32,
) -> sqlx::Result<i64> {
    lock(tx, &[from, to]).await?;
    let entry = add(tx, from, -i64::from(cents)).await?;
    add(tx, to, cents.into()).await?;
    Ok(entry)
}
