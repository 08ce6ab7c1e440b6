//! What the tests send differently to each database.

use idem_core::store::{JobStore, OutboxStore, RecordStore, Savepoints, async_trait};
use idem_core::{Error, Tx};
use idem_postgres::PostgresStore;
use idem_sqlite::SqliteStore;
use idem_test_shop::AnyShop;

#[async_trait]
pub trait Backend: RecordStore + JobStore + OutboxStore<Transaction: Savepoints> + Clone {
    /// Statements that fail for a reason that may pass.
    const PASSING: &[&str];
    /// Statements that fail for good, and whose text or error has the word SECRET.
    const LASTING: &[&str];

    async fn shop() -> (Self, AnyShop);
    /// Runs statements in a handler's transaction.
    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error>;
    fn blob(hex: &str) -> String;
}

#[async_trait]
impl Backend for SqliteStore {
    const PASSING: &[&str] = &[
        "PRAGMA max_page_count = 200; INSERT INTO orders (sku) VALUES (zeroblob(2000000))",
        "CREATE TABLE big (a); PRAGMA max_page_count = 200; INSERT INTO big SELECT zeroblob(2000000) FROM orders",
    ];
    const LASTING: &[&str] = &[
        "SELECT missing, 'SECRET' FROM orders",
        "SELECT 'SECRET' FROM missing",
        "INSERT INTO orders (sku) VALUES (json_extract('{}', 'SECRET'))",
        "INSERT INTO products VALUES ('SECRET'), ('SECRET')",
        "CREATE TRIGGER no BEFORE DELETE ON orders BEGIN SELECT RAISE(ABORT, old.sku); END; DELETE FROM orders",
    ];

    async fn shop() -> (Self, AnyShop) {
        AnyShop::on_sqlite().await
    }

    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.execute_batch(sql).map_err(idem_sqlite::store_error)
    }

    fn blob(hex: &str) -> String {
        format!("x'{hex}'")
    }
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

    async fn shop() -> (Self, AnyShop) {
        AnyShop::on_postgres().await
    }

    async fn inside(tx: &mut Tx<Self>, sql: &str) -> Result<(), Error> {
        tx.batch_execute(sql).await.map_err(idem_postgres::store_error)
    }

    fn blob(hex: &str) -> String {
        format!("decode('{hex}', 'hex')")
    }
}
