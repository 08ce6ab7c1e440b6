//! How each store places an order.

use std::time::Duration;

use anyhow::Result;
use idem::postgres::{PostgresStore, SqlxStore};
use idem::sqlite::SqliteStore;
use idem::store::{BatchStore, JobStore, OutboxStore, RecordStore};
use idem::testing::Clock;
use idem::{Ledger, Outcome, RequestId, Tx};
use idem_test_shop::sqlite::INSERT_ORDER;
use idem_test_shop::{AnyShop, postgres};
use sqlx::Connection;

pub const HOUR: Duration = Duration::from_secs(60 * 60);

pub trait Store: Clock + BatchStore + JobStore + OutboxStore + RecordStore + Sized {
    async fn shop() -> (Self, AnyShop);
    /// Gives the order's number.
    fn insert(tx: &mut Tx<Self>) -> impl Future<Output = Result<i64>> + Send;
    /// An order through `execute_in`.
    async fn joined(ledger: &Ledger<Self>, id: &RequestId, sku: &str) -> Result<Outcome<u64>>;
}

pub async fn order<S: Store>(
    ledger: &Ledger<S>,
    id: &RequestId,
    sku: &str,
) -> Result<Outcome<i64>> {
    ledger.execute(id, sku, S::insert).await
}

/// The code of the ledger's error, or else "ok".
pub fn code<T>(result: Result<T>) -> &'static str {
    result.map_or_else(|error| error.downcast::<idem::Error>().unwrap().code(), |_| "ok")
}

impl Store for SqliteStore {
    async fn shop() -> (Self, AnyShop) {
        AnyShop::on_sqlite().await
    }

    async fn insert(tx: &mut Tx<Self>) -> Result<i64> {
        tx.execute(INSERT_ORDER, [])?;
        Ok(tx.last_insert_rowid())
    }

    async fn joined(ledger: &Ledger<Self>, id: &RequestId, sku: &str) -> Result<Outcome<u64>> {
        let path = ledger.store().transaction().await?.path().unwrap().to_owned();
        let mut connection = sqlx::SqliteConnection::connect(&format!("sqlite://{path}")).await?;
        let mut tx = connection.begin().await?;
        let outcome = ledger.execute_in(&mut tx, id, sku, async |tx| {
            anyhow::Ok(sqlx::query(INSERT_ORDER).execute(&mut ***tx).await?.rows_affected())
        });
        let outcome = outcome.await;
        tx.commit().await?;
        connection.close().await?;
        outcome
    }
}

impl Store for PostgresStore {
    async fn shop() -> (Self, AnyShop) {
        AnyShop::on_postgres().await
    }

    async fn insert(tx: &mut Tx<Self>) -> Result<i64> {
        Ok(postgres::insert(tx).await?)
    }

    async fn joined(ledger: &Ledger<Self>, id: &RequestId, sku: &str) -> Result<Outcome<u64>> {
        let mut client = ledger.store().pool().get().await?;
        let mut tx = client.transaction().await?;
        let outcome = ledger
            .execute_in(&mut tx, id, sku, async |tx| {
                anyhow::Ok(tx.execute(INSERT_ORDER, &[]).await?)
            })
            .await?;
        tx.commit().await?;
        Ok(outcome)
    }
}

impl Store for SqlxStore {
    async fn shop() -> (Self, AnyShop) {
        let (_, shop) = AnyShop::on_postgres().await;
        (Self::new(sqlx::PgPool::connect(&shop.address()).await.unwrap()), shop)
    }

    async fn insert(tx: &mut Tx<Self>) -> Result<i64> {
        Ok(sqlx::query_scalar(postgres::INSERT_ORDER).fetch_one(&mut **tx).await?)
    }

    async fn joined(ledger: &Ledger<Self>, id: &RequestId, sku: &str) -> Result<Outcome<u64>> {
        let mut tx = ledger.store().pool().begin().await?;
        let outcome = ledger.execute_in(&mut tx, id, sku, async |tx| {
            anyhow::Ok(sqlx::query(INSERT_ORDER).execute(&mut ***tx).await?.rows_affected())
        });
        let outcome = outcome.await?;
        tx.commit().await?;
        Ok(outcome)
    }
}
