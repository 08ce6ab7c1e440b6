//! The ways in which PostgreSQL and its driver can break a ledger, one test each.

mod claiming;
mod committing;
mod deployments;
mod escaping;
mod follow_ups;
mod hosts;
mod lines;
mod poolers;
mod pooling;
mod relay;
mod retention;
mod schema;
mod sharding;
#[cfg(feature = "sqlx")]
mod sqlx_driver;
#[cfg(feature = "sqlx")]
mod sqlx_nesting;
mod standby;

use std::time::Duration;

use idem_core::{Error, Ledger, Outcome, Scope};
use idem_postgres::PostgresStore;
use idem_postgres::tokio_postgres::Client;
use idem_test_servers::until;
use idem_test_shop::id;
use idem_test_shop::postgres::{
    INSERT_ORDER, LEVELS, ORDERS, Shop, begin_order, insert, ledger, order,
};

/// Repeats an attempt under a short limit until it has `reached` the point at which the limit is
/// meant to run out. On a busy machine it can run out sooner, which stores nothing.
async fn reaching<T>(attempt: impl AsyncFn() -> T, reached: impl Fn(&T) -> bool) -> T {
    for _ in 0..20 {
        let answer = attempt().await;
        if reached(&answer) {
            return answer;
        }
    }
    panic!("no attempt reached its point");
}

/// Whether an attempt had not already passed its hold limit when it came to commit.
fn tried_to_commit<T>(answer: &Result<T, Error>) -> bool {
    !matches!(answer, Err(Error::HeldTooLong { .. }))
}

fn spawn_order(
    ledger: Ledger<PostgresStore>,
    key: &'static str,
) -> tokio::task::JoinHandle<Result<Outcome<i64>, Error>> {
    tokio::spawn(async move { order(&ledger, key).await })
}
