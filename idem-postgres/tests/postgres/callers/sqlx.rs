//! sqlx's transaction.

use idem_conformance::{Fault, Fixture, JoinFixture, Result, async_trait};
use idem_postgres::SqlxStore;
use sqlx::{Connection, Executor, PgConnection, PgTransaction};

use crate::fixture::{INSERT, Postgres, provoked};

#[async_trait]
impl JoinFixture for Postgres<SqlxStore> {
    type Connection = PgConnection;
    type Transaction<'c> = PgTransaction<'c>;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(self.open().await?.pool().acquire().await?.detach())
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        Ok(connection.begin().await?)
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        Ok(sqlx::query(INSERT).bind(number).execute(&mut **tx).await.map(drop)?)
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.execute(self.statement(fault)).await)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit().await?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.rollback().await?)
    }
}
