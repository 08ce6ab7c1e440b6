//! SeaORM's transaction, and the shared reference to it that `transaction` gives its closure.

use idem_conformance::{Fault, Fixture, JoinFixture, Result, async_trait};
use idem_postgres::SqlxStore;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, SqlxPostgresConnector,
    Statement, TransactionTrait,
};

use crate::fixture::{INSERT, Postgres, provoked};

fn database(store: &SqlxStore) -> DatabaseConnection {
    SqlxPostgresConnector::from_sqlx_postgres_pool(store.pool().clone())
}

async fn insert(tx: &DatabaseTransaction, number: i64) -> Result {
    let insert = Statement::from_sql_and_values(DbBackend::Postgres, INSERT, [number.into()]);
    Ok(tx.execute_raw(insert).await.map(drop)?)
}

pub enum Owned {}

#[async_trait]
impl JoinFixture for Postgres<SqlxStore, Owned> {
    type Connection = DatabaseConnection;
    type Transaction<'c> = DatabaseTransaction;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok(database(&self.open().await?))
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        Ok(connection.begin().await?)
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        insert(tx, number).await
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.execute_unprepared(self.statement(fault)).await)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.commit().await?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.rollback().await?)
    }
}

/// A reference cannot call SeaORM's own `commit` or `rollback`, so this sends their statements.
pub enum Shared {}

#[async_trait]
impl JoinFixture for Postgres<SqlxStore, Shared> {
    type Connection = (DatabaseConnection, Option<DatabaseTransaction>);
    type Transaction<'c> = &'c DatabaseTransaction;

    async fn connect(&self) -> Result<Self::Connection> {
        Ok((database(&self.open().await?), None))
    }

    async fn begin<'c>(connection: &'c mut Self::Connection) -> Result<Self::Transaction<'c>> {
        let (database, lent) = connection;
        Ok(lent.insert(database.begin().await?))
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        insert(tx, number).await
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        provoked(fault, tx.execute_unprepared(self.statement(fault)).await)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.execute_unprepared("COMMIT").await.map(drop)?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.execute_unprepared("ROLLBACK").await.map(drop)?)
    }
}
