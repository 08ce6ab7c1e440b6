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

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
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
    // Taken for a path, a connection string would put its password in a file name or a message.
    let doubtful = |text: &str| idem::may_hold_password(text.trim_start_matches("--database="));
    let misused = env::args_os().skip(1).any(|argument| doubtful(&argument.to_string_lossy()));
    ensure!(!misused, "--database takes the path of a SQLite file; a new one has no :, @ or =");

    let (options, folder) = (Options::parse(), tempfile::tempdir()?);
    story::tell(&options.database.unwrap_or(folder.path().join("example.db"))).await
}
