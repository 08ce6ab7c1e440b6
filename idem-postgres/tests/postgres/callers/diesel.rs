//! diesel-async's connection, begun and ended as its `transaction` does it.

use diesel::sql_types::BigInt;
use diesel_async::{
    AnsiTransactionManager as Manager, AsyncConnection, AsyncPgConnection, RunQueryDsl,
    SimpleAsyncConnection, TransactionManager,
};
use idem_conformance::{Fault, JoinFixture, Result, async_trait};
use idem_postgres::PostgresStore;

use crate::fixture::{INSERT, Postgres, provoked};

pub enum Diesel {}

#[async_trait]
impl JoinFixture for Postgres<PostgresStore, Diesel> {
    /// A URL, since the transaction is the connection itself.
    type Connection = String;
    type Transaction<'c> = AsyncPgConnection;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(self.url().into())
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        let mut tx = AsyncPgConnection::establish(connection).await?;
        Manager::begin_transaction(&mut tx).await?;
        Ok(tx)
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        Ok(diesel::sql_query(INSERT).bind::<BigInt, _>(number).execute(tx).await.map(drop)?)
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.batch_execute(self.statement(fault)).await)
    }

    async fn commit(mut tx: Self::Transaction<'_>) -> Result {
        Ok(Manager::commit_transaction(&mut tx).await?)
    }

    async fn rollback(mut tx: Self::Transaction<'_>) -> Result {
        Ok(Manager::rollback_transaction(&mut tx).await?)
    }
}
