//! A buyer whose replies are lost still orders once, or says that it cannot tell.
//!
//! ```text
//! cargo run -p example-buyer [-- --database <path>]
//! ```
//!
//! [`caller`] is the part to copy. The [`story`] uses it on a real shop, over a [`link`] that drops
//! replies. `--database` is the buyer's; the shop always has a temporary file.

mod link;
mod story;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, error::KindFormatter};
use idem::http::caller::{Caller, Supplier};
use idem::{Ledger, sqlite::SqliteStore};

/// `send` saves an order with its key before the first attempt, and a `Worker` makes the later ones.
fn caller(
    ledger: &Ledger<SqliteStore>,
    operation: &str,
    shop: SocketAddr,
) -> Result<Caller<SqliteStore>> {
    // This shop drops old answers but never forgets a key, so a repeat is safe at any time.
    let supplier = Supplier::new(format!("http://{shop}/orders"), Duration::MAX)
        .with_credentials(async |request, _scope| Ok(request.bearer_auth("demo-A7")));
    Ok(Caller::new(ledger, operation, supplier, reqwest::Client::builder())?)
}

#[derive(serde::Serialize)]
struct Order {
    sku: &'static str,
    quantity: u32,
}

/// A buyer whose replies are lost orders once.
#[derive(Parser)]
struct Options {
    /// A SQLite file, which gets rows under new account names [default: a temporary file]
    #[arg(long, value_name = "PATH")]
    database: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    // The argument is never quoted, since it may be a URL with a password.
    let options =
        Options::try_parse().unwrap_or_else(|error| error.apply::<KindFormatter>().exit());
    let folder = tempfile::tempdir()?;
    let path = options.database.unwrap_or(folder.path().join("example.db"));
    let opens = SqliteStore::open(&path).await.is_ok();
    ensure!(opens, "--database takes the path of a SQLite file, in a folder that exists");
    story::tell(&path).await
}
