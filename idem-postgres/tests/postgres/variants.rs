//! The suite again, in the settings that a default run leaves out. Each runs this program anew, with
//! a variable that the fixture reads.

use std::process::Command;

use idem_test_servers::{Pooler, TestDatabase};

use crate::drivers::pool;
use crate::fixture::{DISTRIBUTED, LEVEL, POOLED};

pub fn run_suite(module: &str, variable: &str, value: &str) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    // On Citus, creating one schema while dropping another can deadlock.
    command.args((variable == DISTRIBUTED).then_some("--test-threads=1"));
    let output = command.arg(module).env(variable, value).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && report.contains(&format!("test {module}")));
}

#[test]
#[ignore = "slow, and SERIALIZABLE has the same snapshots; .ci/run runs it"]
fn the_suite_passes_at_repeatable_read() {
    run_suite("read_committed::", LEVEL, "repeatable read");
}

#[test]
#[ignore = "needs PgBouncer"]
fn the_suite_passes_through_pgbouncer() {
    run_suite("read_committed::", POOLED, "1");
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn pgbouncer_gives_two_clients_one_server_connection() {
    let database = TestDatabase::new().await;
    let pooler = Pooler::start(database.url());
    let pool = pool(pooler.url()).unwrap();
    let mut servers = Vec::<i32>::new();
    for client in &[pool.get().await.unwrap(), pool.get().await.unwrap()] {
        servers.push(client.query_typed_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0));
    }
    assert_eq!(servers[0], servers[1]);
}

#[cfg(feature = "sqlx")]
#[test]
#[ignore = "needs PgBouncer"]
fn the_suite_passes_on_sqlx_through_pgbouncer() {
    run_suite("on_sqlx::", POOLED, "1");
}

#[cfg(feature = "sqlx")]
#[test]
#[ignore = "slow, and the levels differ only in SQL that both drivers share"]
fn the_suite_passes_on_sqlx_at_the_stricter_levels() {
    for level in ["repeatable read", "serializable"] {
        run_suite("on_sqlx::", LEVEL, level);
    }
}
