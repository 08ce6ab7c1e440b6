//! A worker process: a small shop on the ledger. It is the only part of the drill that uses idem.

mod groups;
mod link;
mod shop;
mod stores;

use anyhow::Result;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::sqlx::postgres::PgPoolOptions;
use idem_postgres::{PostgresStore, SqlxStore};
use tokio_postgres::NoTls;

use super::messages::{Backend, SetUp};
pub use shop::key;

const CONNECTIONS: u8 = 8;

/// In the environment, since other users can read a command line and a URL has a password.
pub const SET_UP: &str = "IDEM_DRILL_WORKER";

/// Serves until its input closes.
pub async fn work() -> Result<()> {
    // The ledger catches some panics, and the drill has to hear of them all.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("a worker {panic}");
        std::process::exit(101);
    }));
    metrics::set_global_recorder(groups::Groups)?;
    let set_up: SetUp = serde_json::from_str(&std::env::var(SET_UP)?)?;
    match set_up.backend {
        Backend::Sqlite => shop::serve(stores::sqlite(&set_up.database).await?, &set_up).await,
        Backend::TokioPostgres => shop::serve(deadpool(&set_up.database)?, &set_up).await,
        Backend::Sqlx => {
            let pool = PgPoolOptions::new().max_connections(CONNECTIONS.into());
            let url = format!("{}?sslmode=disable", set_up.database);
            shop::serve(SqlxStore::new(pool.connect_lazy(&url)?), &set_up).await
        }
    }
}

/// Creates the ledger's tables.
pub async fn migrate(backend: Backend, database: &str) -> Result<()> {
    match backend {
        Backend::Sqlite => stores::sqlite(database).await.map(drop),
        _ => Ok(deadpool(database)?.migrate().await?),
    }
}

fn deadpool(url: &str) -> Result<PostgresStore> {
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(CONNECTIONS.into());
    Ok(PostgresStore::new(pool.build()?))
}
