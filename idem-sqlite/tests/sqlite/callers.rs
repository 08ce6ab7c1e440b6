//! The application's own transactions, on each driver that `execute_in` can join.

use std::time::Duration;

use idem_conformance::{Fault, JoinFixture, Result, async_trait};
use idem_sqlite::rusqlite::{Connection, OptionalExtension, params_from_iter, types::Value};
use idem_sqlite::{Sql, SqlError};

use crate::fixture::{Sqlite, inject};

const INSERT: &str = "INSERT INTO orders VALUES (?1)";

pub enum Rusqlite {}

/// The adapter that the manual shows.
pub struct Adapter<'c>(&'c mut Connection);

impl Sql for Adapter<'_> {
    async fn run(
        &mut self,
        sql: &str,
        values: Vec<Value>,
    ) -> std::result::Result<Vec<Value>, SqlError> {
        let row = self.0.query_row(sql, params_from_iter(values), |row| {
            (0..row.as_ref().column_count()).map(|column| row.get(column)).collect()
        });
        row.optional().map(Option::unwrap_or_default).map_err(|error| {
            SqlError::new(error.sqlite_error().map(|it| it.extended_code), error.to_string())
        })
    }
}

#[async_trait]
impl JoinFixture for Sqlite<Rusqlite> {
    type Connection = Connection;
    type Transaction<'c> = Adapter<'c>;

    async fn connect(&self) -> Result<Connection> {
        let connection = Connection::open(self.path())?;
        // Loads the schema, which may have to wait for a connection that is closing.
        connection.prepare(INSERT)?;
        // A wait for the write lock would block the thread that its holder needs.
        connection.busy_timeout(Duration::ZERO)?;
        Ok(connection)
    }

    async fn begin<'c>(connection: &'c mut Connection) -> Result<Self::Transaction<'c>> {
        connection.execute_batch("BEGIN")?;
        Ok(Adapter(connection))
    }

    async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
        Ok(tx.0.execute(INSERT, [number]).map(drop)?)
    }

    async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
        inject(tx.0, fault)
    }

    async fn commit(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.0.execute_batch("COMMIT")?)
    }

    async fn rollback(tx: Self::Transaction<'_>) -> Result {
        Ok(tx.0.execute_batch("ROLLBACK")?)
    }
}

#[cfg(feature = "sqlx")]
pub mod on_sqlx {
    use sqlx::sqlite::SqliteConnectOptions;
    use sqlx::{ConnectOptions, Connection, Executor, SqliteConnection, SqliteTransaction};

    use super::{Duration, Fault, INSERT, JoinFixture, Result, Sqlite, async_trait};
    use crate::fixture::{provoked, statement};

    pub enum Sqlx {}

    #[async_trait]
    impl JoinFixture for Sqlite<Sqlx> {
        type Connection = SqliteConnection;
        type Transaction<'c> = SqliteTransaction<'c>;

        async fn connect(&self) -> Result<SqliteConnection> {
            let options = SqliteConnectOptions::new().filename(self.path());
            Ok(options.busy_timeout(Duration::from_secs(30)).connect().await?)
        }

        async fn begin<'c>(connection: &'c mut SqliteConnection) -> Result<Self::Transaction<'c>> {
            Ok(connection.begin().await?)
        }

        async fn insert_joined(tx: &mut Self::Transaction<'_>, number: i64) -> Result {
            Ok(sqlx::query(INSERT).bind(number).execute(&mut **tx).await.map(drop)?)
        }

        async fn inject_joined(&self, tx: &mut Self::Transaction<'_>, fault: Fault) -> Result {
            provoked(fault, tx.execute(statement(fault)).await)
        }

        async fn commit(tx: Self::Transaction<'_>) -> Result {
            Ok(tx.commit().await?)
        }

        async fn rollback(tx: Self::Transaction<'_>) -> Result {
            Ok(tx.rollback().await?)
        }
    }
}
