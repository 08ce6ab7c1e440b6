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

use idem_core::{Begin, Error, Ledger, Outcome, RequestId, Scope};
use idem_sqlite::SqliteStore;
use idem_sqlite::rusqlite::{self, Connection};
use idem_test_servers::until;
use idem_test_shop::id;
use idem_test_shop::sqlite::{INSERT_ORDER, Shop, begin_order, number, open, order};

type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// Its deferred key keeps requests from sharing a commit. `groups` tests shared commits.
async fn new_shop() -> Shop {
    let orders = "CREATE TABLE orders (id INTEGER PRIMARY KEY, note BLOB,
        parent REFERENCES orders DEFERRABLE INITIALLY DEFERRED)";
    Shop::with_tables(orders).await
}

async fn assert_empty_and_usable(shop: &Shop) {
    assert_eq!(shop.rows(), (0, 0));
    assert!(!order(&shop.ledger, "K1").await.unwrap().replayed);
    assert_eq!(shop.rows(), (1, 1));
}

/// How often `mark` is in the file and its log.
fn traces(shop: &Shop, mark: &str) -> usize {
    // Another process reads them, since closing a file drops this one's locks on it.
    let files = [shop.path.clone(), shop.path.with_extension("db-wal")];
    let read = Command::new("cat").args(files).output().unwrap();
    assert!(read.status.success());
    String::from_utf8_lossy(&read.stdout).matches(mark).count()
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
