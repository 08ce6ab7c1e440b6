//! What the fixture does differently on each driver.

use idem_conformance::{Result, async_trait};
use idem_core::Tx;
use idem_core::store::IdempotencyStore;
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::tokio_postgres::{NoTls, types::Type};

const CONNECTIONS: u8 = 4;

#[async_trait]
pub trait Driver: IdempotencyStore + Sized {
    fn direct(url: &str) -> Result<Self>;

    /// With the settings that the manual gives for PgBouncer.
    fn through_pooler(url: &str) -> Result<Self> {
        Self::direct(url)
    }

    /// The first column of a statement that takes one number.
    async fn texts(tx: &mut Tx<Self>, sql: &'static str, number: i64) -> Result<Vec<String>>;

    async fn batch(tx: &mut Tx<Self>, sql: &'static str) -> Result;
}

pub fn pool(url: &str) -> Result<Pool> {
    Ok(Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(CONNECTIONS.into()).build()?)
}

#[async_trait]
impl Driver for PostgresStore {
    fn direct(url: &str) -> Result<Self> {
        pool(url).map(Self::new)
    }

    async fn texts(tx: &mut Tx<Self>, sql: &'static str, number: i64) -> Result<Vec<String>> {
        let rows = tx.query_typed(sql, &[(&number, Type::INT8)]).await?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    async fn batch(tx: &mut Tx<Self>, sql: &'static str) -> Result {
        Ok(tx.batch_execute(sql).await?)
    }
}

#[cfg(feature = "sqlx")]
mod with_sqlx {
    use idem_postgres::SqlxStore;
    use sqlx::Executor;
    use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

    use super::*;

    fn store(options: PgConnectOptions) -> SqlxStore {
        let pool = PgPoolOptions::new().max_connections(CONNECTIONS.into());
        SqlxStore::new(pool.connect_lazy_with(options))
    }

    #[async_trait]
    impl Driver for SqlxStore {
        fn direct(url: &str) -> Result<Self> {
            Ok(store(url.parse()?))
        }

        fn through_pooler(url: &str) -> Result<Self> {
            let options: PgConnectOptions = url.parse()?;
            Ok(store(options.statement_cache_capacity(0).extra_float_digits(None)))
        }

        async fn texts(tx: &mut Tx<Self>, sql: &'static str, number: i64) -> Result<Vec<String>> {
            Ok(sqlx::query_scalar(sql).bind(number).fetch_all(&mut **tx).await?)
        }

        async fn batch(tx: &mut Tx<Self>, sql: &'static str) -> Result {
            Ok(tx.execute(sql).await.map(drop)?)
        }
    }
}
