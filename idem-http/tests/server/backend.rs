//! Either database, with a table of orders.

use std::any::Any;

use idem_core::store::{JobStore, OutboxStore, RecordStore, Savepoints, async_trait};
use idem_core::{Error, Tx};
use idem_postgres::PostgresStore;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::tokio_postgres::NoTls;
use idem_sqlite::SqliteStore;
use idem_test_servers::TestDatabase;

const SCHEMA: &str = "
    CREATE TABLE orders (sku text);
    CREATE TABLE products (sku text PRIMARY KEY);
    CREATE TABLE offers (sku text REFERENCES products DEFERRABLE INITIALLY DEFERRED)";

#[async_trait]
pub trait Backend: RecordStore + JobStore + OutboxStore<Transaction: Savepoints> + Clone {
    /// Statements that fail for a reason that may pass.
    const PASSING: &[&str];
    /// Statements that fail for good, and whose text or error holds the word SECRET.
    const LASTING: &[&str];

    /// A store, and what keeps its database in being.
    async fn create() -> (Self, Box<dyn Any + Send + Sync>);
    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error>;
    async fn outside(&self, sql: &str);
    async fn count(&self, table: &str) -> i64;
    fn blob(hex: &str) -> String;
}

#[async_trait]
impl Backend for SqliteStore {
    const PASSING: &[&str] = &[
        "PRAGMA max_page_count = 200; INSERT INTO orders VALUES (zeroblob(2000000))",
        "CREATE TABLE big (a); PRAGMA max_page_count = 200; INSERT INTO big SELECT zeroblob(2000000) FROM orders",
    ];
    const LASTING: &[&str] = &[
        "SELECT missing, 'SECRET' FROM orders",
        "SELECT 'SECRET' FROM missing",
        "INSERT INTO orders VALUES (json_extract('{}', 'SECRET'))",
        "INSERT INTO products VALUES ('SECRET'), ('SECRET')",
        "CREATE TRIGGER no BEFORE DELETE ON orders BEGIN SELECT RAISE(ABORT, old.sku); END; DELETE FROM orders",
    ];

    async fn create() -> (Self, Box<dyn Any + Send + Sync>) {
        let folder = tempfile::tempdir().unwrap();
        let store = Self::open(folder.path().join("shop.db")).await.unwrap();
        store.outside(SCHEMA).await;
        (store, Box::new(folder))
    }

    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.execute_batch(sql).map_err(idem_sqlite::store_error)
    }

    async fn outside(&self, sql: &str) {
        let transaction = self.transaction().await.unwrap();
        transaction.execute_batch(sql).unwrap();
        transaction.commit().await.unwrap();
    }

    async fn count(&self, table: &str) -> i64 {
        let transaction = self.transaction().await.unwrap();
        transaction
            .query_one(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
            .unwrap()
    }

    fn blob(hex: &str) -> String {
        format!("x'{hex}'")
    }
}

pub async fn postgres(url: &str) -> PostgresStore {
    let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls)).max_size(4);
    let store = PostgresStore::new(pool.build().unwrap());
    store.migrate().await.unwrap();
    store.outside(SCHEMA).await;
    store
}

#[async_trait]
impl Backend for PostgresStore {
    const PASSING: &[&str] = &[
        "DO $$ BEGIN RAISE serialization_failure; END $$",
        "DO $$ BEGIN RAISE deadlock_detected; END $$",
        "SELECT pg_terminate_backend(pg_backend_pid())",
    ];
    const LASTING: &[&str] = &[
        "SELECT missing, 'SECRET' FROM orders",
        "SELECT 'SECRET' FROM missing",
        "SELECT sku::int FROM orders",
        "INSERT INTO products VALUES ('SECRET'), ('SECRET')",
        "DO $$ BEGIN RAISE 'SECRET'; END $$",
        "SELECT 'SECRET\0'",
    ];

    async fn create() -> (Self, Box<dyn Any + Send + Sync>) {
        let database = TestDatabase::new().await;
        (postgres(database.url()).await, Box::new(database))
    }

    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.batch_execute(sql).await.map_err(idem_postgres::store_error)
    }

    async fn outside(&self, sql: &str) {
        self.pool().get().await.unwrap().batch_execute(sql).await.unwrap();
    }

    async fn count(&self, table: &str) -> i64 {
        let client = self.pool().get().await.unwrap();
        client.query_one(&format!("SELECT count(*) FROM {table}"), &[]).await.unwrap().get(0)
    }

    fn blob(hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }
}
