//! deadpool's transaction, and the bare one of tokio-postgres.

use idem_conformance::{Fault, Fixture, JoinFixture, Result, async_trait};
use idem_postgres::tokio_postgres::{Client, Transaction, types::Type};
use idem_postgres::{PostgresStore, deadpool_postgres};

use crate::fixture::{INSERT, Postgres, provoked};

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

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.batch_execute(self.statement(fault)).await)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit().await?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.rollback().await?)
    }
}

pub enum Bare {}

#[async_trait]
impl JoinFixture for Postgres<PostgresStore, Bare> {
    type Connection = deadpool_postgres::Client;
    type Transaction<'c> = Transaction<'c>;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(self.open().await?.pool().get().await?)
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        Ok(Client::transaction(connection).await?)
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        Ok(tx.query_typed(INSERT, &[(&number, Type::INT8)]).await.map(drop)?)
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.batch_execute(self.statement(fault)).await)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit().await?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.rollback().await?)
    }
}
