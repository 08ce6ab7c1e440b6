//! A worker process: a small shop on the ledger. It is the only part of the drill that uses idem.

mod groups;
mod jobs;
mod joined;
mod link;
mod operator;
mod orders;
mod relays;
mod replies;
mod rows;
mod serving;
mod shop;
mod stores;

use anyhow::Result;
use idem_postgres::deadpool_postgres::{Manager, Pool};
use idem_postgres::sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use idem_postgres::{PostgresStore, SqlxStore};
use tokio_postgres::{Config, NoTls};

use super::messages::{Backend, Route, SET_UP, SetUp};
pub use stores::clock_file;

const CONNECTIONS: u8 = 8;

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
        Backend::Sqlite => serving::serve(stores::sqlite(&set_up.database).await?, &set_up).await,
        Backend::TokioPostgres => {
            let store = deadpool(&set_up.database, set_up.route)?;
            if set_up.upgrades {
                store.migrate().await?;
            }
            serving::serve(store, &set_up).await
        }
        Backend::Sqlx => {
            let store = sqlx(&set_up.database, set_up.route)?;
            if set_up.upgrades {
                store.migrate().await?;
            }
            serving::serve(store, &set_up).await
        }
    }
}

/// Creates the ledger's tables.
pub async fn migrate(backend: Backend, database: &str) -> Result<()> {
    match backend {
        Backend::Sqlite => stores::sqlite(database).await.map(drop),
        _ => Ok(deadpool(database, Route::Direct)?.migrate().await?),
    }
}

fn deadpool(url: &str, route: Route) -> Result<PostgresStore> {
    let mut config: Config = url.parse()?;
    if route == Route::Serializable {
        config.options("-c default_transaction_isolation=serializable");
    }
    let pool = Pool::builder(Manager::new(config, NoTls)).max_size(CONNECTIONS.into());
    Ok(PostgresStore::new(pool.build()?))
}

fn sqlx(url: &str, route: Route) -> Result<SqlxStore> {
    let options = url.parse::<PgConnectOptions>()?.ssl_mode(PgSslMode::Disable);
    let options = match route {
        Route::Direct => options,
        Route::Pooled => options.statement_cache_capacity(0).extra_float_digits(None),
        Route::Serializable => options.options([("default_transaction_isolation", "serializable")]),
    };
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS.into());
    Ok(SqlxStore::new(pool.connect_lazy_with(options)))
}
