//! Either shop, for a test that runs on both databases.

use std::sync::Mutex;

use idem_postgres::PostgresStore;
use idem_sqlite::SqliteStore;

use crate::{postgres, sqlite};

/// A shop on either database. The test keeps the store beside it, and can be generic over that.
#[derive(Debug)]
pub enum AnyShop {
    /// Behind a lock, so that tasks can share it.
    Sqlite(Box<Mutex<sqlite::Shop>>),
    /// Tasks can share it as it is.
    Postgres(Box<postgres::Shop>),
}

impl AnyShop {
    /// A new SQLite shop, and a store on it.
    pub async fn on_sqlite() -> (SqliteStore, Self) {
        let shop = sqlite::Shop::new().await;
        (shop.ledger.store().clone(), Self::Sqlite(Box::new(shop.into())))
    }

    /// A new PostgreSQL shop, and a store on it.
    pub async fn on_postgres() -> (PostgresStore, Self) {
        let shop = postgres::Shop::new().await;
        (shop.store(), Self::Postgres(shop.into()))
    }

    /// The file's path, or the database's URL.
    pub fn address(&self) -> String {
        match self {
            Self::Sqlite(shop) => shop.lock().unwrap().path.to_str().unwrap().into(),
            Self::Postgres(shop) => shop.url().into(),
        }
    }

    /// Runs any number of statements.
    pub async fn sql(&self, sql: &str) {
        match self {
            Self::Sqlite(shop) => shop.lock().unwrap().sql(sql),
            Self::Postgres(shop) => shop.sql(sql).await,
        }
    }

    /// The first column of a query's rows.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Sqlite(shop) => {
                let shop = shop.lock().unwrap();
                let mut select = shop.raw.prepare(sql).unwrap();
                select.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Self::Postgres(shop) => {
                let rows = shop.raw.query_typed(sql, &[]).await.unwrap();
                rows.iter().map(|row| row.get(0)).collect()
            }
        }
    }

    /// Counts the rows of `from`, which is a table and may go on with `WHERE`.
    pub async fn count(&self, from: &str) -> i64 {
        match self {
            Self::Sqlite(shop) => shop.lock().unwrap().count(from),
            Self::Postgres(shop) => shop.count(from).await,
        }
    }

    /// The numbers of orders and of the ledger's records.
    pub async fn rows(&self) -> (i64, i64) {
        (self.count("orders").await, self.count("idem_requests").await)
    }
}
