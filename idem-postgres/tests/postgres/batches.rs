//! What the fixture adds for batches, on each store.

use idem_conformance::{BatchFixture, Fault, Result, async_trait};
use idem_core::store::IdempotencyStore;
use idem_postgres::PostgresStore;
use idem_postgres::tokio_postgres::types::Type;

use crate::fixture::{INSERT, Postgres, provoked};

type Batch<S> = <S as IdempotencyStore>::Transaction;

#[async_trait]
impl BatchFixture for Postgres<PostgresStore> {
    async fn insert_in_batch(tx: &mut Batch<PostgresStore>, number: i64) -> Result {
        Ok(tx.query_typed(INSERT, &[(&number, Type::INT8)]).await.map(drop)?)
    }

    async fn inject_in_batch(&self, tx: &mut Batch<PostgresStore>, fault: Fault) -> Result {
        provoked(fault, tx.batch_execute(self.statement(fault)).await)
    }
}

#[cfg(feature = "sqlx")]
mod with_sqlx {
    use idem_postgres::SqlxStore;
    use sqlx::Executor;

    use super::*;

    #[async_trait]
    impl BatchFixture for Postgres<SqlxStore> {
        async fn insert_in_batch(tx: &mut Batch<SqlxStore>, number: i64) -> Result {
            Ok(sqlx::query(INSERT).bind(number).execute(&mut **tx).await.map(drop)?)
        }

        async fn inject_in_batch(&self, tx: &mut Batch<SqlxStore>, fault: Fault) -> Result {
            provoked(fault, tx.execute(self.statement(fault)).await)
        }
    }
}
