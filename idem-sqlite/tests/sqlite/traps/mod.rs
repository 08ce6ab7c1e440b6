//! The ways in which SQLite can break a ledger, one test each.

mod backing_up;
mod compiling;
#[cfg(target_os = "linux")]
mod copying;
mod ending;
mod erasing;
mod follow_ups;
mod groups;
mod joining;
mod large;
#[cfg(unix)]
mod moving;
mod opening;
mod sharing;
mod waiting;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use idem_core::{Attempt, Begin, Error, Ledger, Outcome, RequestId, Scope};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection};

const INSERT_ORDER: &str = "INSERT INTO orders DEFAULT VALUES";

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A database with an `orders` table, and a connection that bypasses the ledger.
struct Shop {
    ledger: Ledger<SqliteStore>,
    raw: Connection,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Shop {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("shop.db");
        let ledger = open(&path).await;
        let raw = Connection::open(&path).unwrap();
        raw.execute_batch(
            "CREATE TABLE orders (id INTEGER PRIMARY KEY, note BLOB,
                parent REFERENCES orders DEFERRABLE INITIALLY DEFERRED)",
        )
        .unwrap();
        Self { ledger, raw, path, _folder: folder }
    }

    /// Orders and ledger rows.
    fn rows(&self) -> (i64, i64) {
        (
            number(&self.raw, "SELECT count(*) FROM orders"),
            number(&self.raw, "SELECT count(*) FROM idem_requests"),
        )
    }

    async fn assert_empty_and_usable(&self) {
        assert_eq!(self.rows(), (0, 0));
        assert!(!order(&self.ledger, "K1").await.unwrap().replayed);
        assert_eq!(self.rows(), (1, 1));
    }
}

async fn open(path: &std::path::Path) -> Ledger<SqliteStore> {
    Ledger::new(SqliteStore::open(path).await.unwrap()).with_wait(Duration::from_secs(60))
}

fn number(connection: &Connection, sql: &str) -> i64 {
    connection.query_row(sql, [], |row| row.get(0)).unwrap()
}

fn id(key: &str) -> RequestId {
    RequestId::new(Scope::account("A7"), "create_order", key).unwrap()
}

async fn order(ledger: &Ledger<SqliteStore>, key: &str) -> Result<Outcome<()>, Error> {
    ledger
        .execute(&id(key), &5, async |tx| {
            tx.execute_batch(INSERT_ORDER).unwrap();
            Ok(())
        })
        .await
}

/// An open attempt that has inserted its order.
async fn hold(ledger: &Ledger<SqliteStore>, key: &str) -> Attempt<SqliteStore, ()> {
    let Begin::First(attempt) = ledger.begin(&id(key), &5).await.unwrap() else {
        panic!("{key} replayed")
    };
    attempt.execute_batch(INSERT_ORDER).unwrap();
    attempt
}

/// Runs the present test in another process, behind the command `wrapper` if there is one.
fn this_test_again(wrapper: &[&str], path: &std::path::Path) -> Command {
    let (program, thread) = (std::env::current_exe().unwrap(), std::thread::current());
    let name = thread.name().unwrap();
    let test = [program.to_str().unwrap(), name, "--exact", "--include-ignored", "--nocapture"];
    let words = [wrapper, &test].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env("IDEM_TEST_PATH", path).stdout(Stdio::piped());
    command
}

/// The path that [`this_test_again`] was given, in the process that it started.
fn path_from_parent() -> Option<PathBuf> {
    std::env::var_os("IDEM_TEST_PATH").map(PathBuf::from)
}

fn assert_passes(mut test: Command) {
    let output = test.output().unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains(" 1 passed");
    assert!(passed, "{}", String::from_utf8_lossy(&output.stderr));
}
