//! What the fixture adds for `execute_in` and batches, on each driver.

use idem_conformance::{BatchFixture, Fixture, JoinFixture, Result, async_trait};
use idem_core::store::IdempotencyStore;
use idem_postgres::tokio_postgres::types::Type;
use idem_postgres::{PostgresStore, deadpool_postgres};

use crate::fixture::Postgres;

const INSERT: &str = "INSERT INTO orders VALUES ($1)";

type Batch<S> = <S as IdempotencyStore>::Transaction;

#[async_trait]
impl BatchFixture for Postgres<PostgresStore> {
    async fn insert_in_batch(tx: &mut Batch<PostgresStore>, number: i64) -> Result {
        Ok(tx.query_typed(INSERT, &[(&number, Type::INT8)]).await.map(drop)?)
    }
}

#[async_trait]
impl JoinFixture for Postgres<PostgresStore> {
    type Connection = deadpool_postgres::Client;
    type Transaction<'c> = deadpool_postgres::Transaction<'c>;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(self.open().await?.pool().get().await?)
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        Ok(connection.transaction().await?)
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        Ok(tx.query_typed(INSERT, &[(&number, Type::INT8)]).await.map(drop)?)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit().await?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.rollback().await?)
    }
}

#[cfg(feature = "sqlx")]
mod with_sqlx {
    use idem_postgres::SqlxStore;
    use sqlx::{Connection, PgConnection, PgTransaction};

    use super::*;

    #[async_trait]
    impl BatchFixture for Postgres<SqlxStore> {
        async fn insert_in_batch(tx: &mut Batch<SqlxStore>, number: i64) -> Result {
            Ok(sqlx::query(INSERT).bind(number).execute(&mut **tx).await.map(drop)?)
        }
    }

    #[async_trait]
    impl JoinFixture for Postgres<SqlxStore> {
        type Connection = PgConnection;
        type Transaction<'c> = PgTransaction<'c>;

        async fn connect(&self) -> Result<PgConnection> {
            Ok(self.open().await?.pool().acquire().await?.detach())
        }

        async fn begin<'c>(connection: &'c mut PgConnection) -> Result<Self::Transaction<'c>> {
            Ok(connection.begin().await?)
        }

        async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
            Ok(sqlx::query(INSERT).bind(number).execute(&mut **tx).await.map(drop)?)
        }

        async fn commit(tx: Self::Transaction<'_>) -> Result {
            Ok(tx.commit().await?)
        }

        async fn rollback(tx: Self::Transaction<'_>) -> Result {
            Ok(tx.rollback().await?)
        }
    }
}
