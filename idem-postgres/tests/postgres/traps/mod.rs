//! The ways in which PostgreSQL and its driver can break a ledger, one test each.

mod claiming;
mod committing;
mod deployments;
mod escaping;
mod follow_ups;
mod pooling;
mod retention;
mod schema;
#[cfg(feature = "sqlx")]
mod sqlx_driver;
#[cfg(feature = "sqlx")]
mod sqlx_nesting;
mod standby;

use std::time::Duration;

use idem_core::{Attempt, Begin, Error, Ledger, Outcome, RequestId, Scope};
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::tokio_postgres::{Client, Config, NoTls};
use idem_test_servers::TestDatabase;

const LEVELS: [&str; 3] = ["read committed", "repeatable read", "serializable"];
const INSERT_ORDER: &str = "INSERT INTO orders DEFAULT VALUES RETURNING id";

/// A migrated database with an `orders` table, and a connection that bypasses the ledger.
struct Shop {
    raw: Client,
    database: TestDatabase,
}

impl Shop {
    async fn new() -> Self {
        let database = TestDatabase::new().await;
        let shop = Self { raw: database.connect().await, database };
        shop.ledger().store().migrate().await.unwrap();
        shop.sql("CREATE TABLE orders (id bigserial PRIMARY KEY)").await;
        shop
    }

    /// Applies to connections opened from now on.
    async fn set(&self, setting: &str, value: &str) {
        self.sql(&format!(
            "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET {setting} = %L', current_database(), '{value}'); END $$"
        ))
        .await;
    }

    fn ledger(&self) -> Ledger<PostgresStore> {
        ledger(self.database.url(), 4)
    }

    async fn sql(&self, sql: &str) {
        self.raw.batch_execute(sql).await.unwrap();
    }

    async fn number(&self, sql: &str) -> i64 {
        self.raw.query_one(sql, &[]).await.unwrap().get(0)
    }

    /// Orders and ledger rows.
    async fn rows(&self) -> (i64, i64) {
        (
            self.number("SELECT count(*) FROM orders").await,
            self.number("SELECT count(*) FROM idem_requests").await,
        )
    }

    /// Returns once this many of the database's sessions match `condition`.
    async fn until_sessions(&self, count: i64, condition: &str) {
        let sql = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND {condition}"
        );
        let watching = async {
            while self.number(&sql).await != count {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(30), watching).await.expect(condition);
    }
}

fn ledger(url: &str, connections: usize) -> Ledger<PostgresStore> {
    let manager = Manager::new(url.parse::<Config>().unwrap(), NoTls);
    let pool = Pool::builder(manager).max_size(connections).build().unwrap();
    Ledger::new(PostgresStore::new(pool)).with_wait(Duration::from_secs(30))
}

fn id(key: &str) -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", key).unwrap()
}

async fn insert(client: &Client) -> i64 {
    client.query_typed_one(INSERT_ORDER, &[]).await.unwrap().get(0)
}

async fn order(ledger: &Ledger<PostgresStore>, key: &str) -> Result<Outcome<i64>, Error> {
    ledger.execute(&id(key), &5, async |tx| Ok(insert(tx).await)).await
}

fn spawn_order(
    ledger: Ledger<PostgresStore>,
    key: &'static str,
) -> tokio::task::JoinHandle<Result<Outcome<i64>, Error>> {
    tokio::spawn(async move { order(&ledger, key).await })
}

/// An open attempt that has inserted its order.
async fn hold(ledger: &Ledger<PostgresStore>, key: &str) -> (Attempt<PostgresStore, i64>, i64) {
    let Begin::First(attempt) = ledger.begin(&id(key), &5).await.unwrap() else {
        panic!("{key} replayed")
    };
    let order = insert(&attempt).await;
    (attempt, order)
}
