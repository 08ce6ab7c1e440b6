//! Opening either store, and finding room in a database that is already in use.

use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::BoxFuture};
use idem::postgres::pool_builder;
use idem::store::{OutboxStore, RecordStore};
use idem::{Tx, postgres::PostgresStore, sqlite::SqliteStore};

use crate::sql::{self, Param, Rows, Sql};

/// Where a database is. It holds no connection.
pub struct Database<S>(Box<dyn Fn() -> BoxFuture<'static, Result<S>> + Send + Sync>);

impl<S> Database<S> {
    /// A migrated store that shares no connection with any other, as if in another process.
    ///
    /// # Errors
    /// The database cannot be reached, or is not one.
    pub async fn open(&self) -> Result<S> {
        self.0().await
    }
}

impl Database<SqliteStore> {
    /// A SQLite file, which is created if it is missing.
    pub fn sqlite(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self(Box::new(move || open_sqlite(path.clone()).boxed()))
    }
}

impl Database<PostgresStore> {
    /// A PostgreSQL database, with the TLS that its URL asks for.
    ///
    /// # Errors
    /// The URL is not valid, or its root certificates cannot be read.
    pub fn postgres(url: &str) -> Result<Self> {
        drop(pool_builder(url)?);
        let url = url.to_owned();
        Ok(Self(Box::new(move || open_postgres(url.clone()).boxed())))
    }
}

async fn open_sqlite(path: PathBuf) -> Result<SqliteStore> {
    Ok(SqliteStore::open(path).await?)
}

async fn open_postgres(url: String) -> Result<PostgresStore> {
    let store = PostgresStore::new(pool_builder(&url)?.build()?);
    store.migrate().await.context("cannot open the PostgreSQL database")?;
    Ok(store)
}

/// Either store. Examples use it as a bound, and reach its methods through [`Sql`].
pub trait Store: RecordStore + OutboxStore + Clone {
    /// The column type of a primary key that the database numbers.
    const SERIAL_KEY: &str;

    /// Runs a statement in the ledger's transaction.
    fn inside<'a>(tx: &'a mut Tx<Self>, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a>;

    /// Runs a statement in a transaction of its own.
    fn outside<'a>(&'a self, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a>;
}

impl Store for SqliteStore {
    const SERIAL_KEY: &str = "INTEGER PRIMARY KEY";

    fn inside<'a>(tx: &'a mut Tx<Self>, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a> {
        Box::pin(async move { sql::on_sqlite(tx, sql, params) })
    }

    fn outside<'a>(&'a self, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a> {
        Box::pin(async move {
            let transaction = self.transaction().await?;
            let rows = sql::on_sqlite(&transaction, sql, params)?;
            transaction.commit().await?;
            Ok(rows)
        })
    }
}

impl Store for PostgresStore {
    const SERIAL_KEY: &str = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY";

    fn inside<'a>(tx: &'a mut Tx<Self>, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a> {
        Box::pin(sql::on_postgres(tx, sql, params))
    }

    fn outside<'a>(&'a self, sql: &'a str, params: &'a [&dyn Param]) -> Rows<'a> {
        Box::pin(async move {
            let client = self.pool().get().await?;
            sql::on_postgres(&client, sql, params).await
        })
    }
}

/// Reserves `name`, or else the first of `name-2`, `name-3` and so on that has no receipts and
/// that no other run has reserved. A story that keeps to such accounts touches only its own rows.
///
/// # Errors
/// The database's.
pub async fn fresh_account(store: &impl Store, name: &str) -> Result<String> {
    store.run("CREATE TABLE IF NOT EXISTS example_accounts (name TEXT PRIMARY KEY)", &[]).await?;
    let reserve = "INSERT INTO example_accounts (name)
        SELECT $1 WHERE NOT EXISTS (SELECT 1 FROM idem_requests WHERE account = $1)
        ON CONFLICT DO NOTHING RETURNING name";
    let (mut account, mut number) = (name.to_owned(), 1);
    while store.rows::<(String,)>(reserve, &[&account]).await?.is_empty() {
        number += 1;
        account = format!("{name}-{number}");
    }
    Ok(account)
}
