//! A checkout that crashes after charging the card still charges it once.
//!
//! ```text
//! cargo run -p example-checkout [-- --database <path>]
//! ```
//!
//! [`checkout`] is the part to copy. The [`story`] interrupts it, against each kind of [`provider`].

mod provider;
mod story;

use std::{fmt, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, error::KindFormatter};
use idem::{JobError, Steps, Tx, sqlite::SqliteStore};
use serde::{Deserialize, Serialize};

use provider::{Offers, Provider};

/// A resumed job starts again from the top, and each finished step gives its stored result.
async fn checkout(
    mut steps: Steps<SqliteStore>,
    basket: Basket,
    provider: Provider,
) -> Result<Paid, JobError> {
    let (account, provider) = (steps.id().account().to_owned(), &provider);
    let order = steps.local("reserve", async |tx| reserve(tx, &account, &basket)).await?;

    let charging = steps.remote("charge", |call| async move {
        Ok(provider.charge(&call.key, order, basket.cents).await?)
    });
    // What the provider offers decides what becomes of a charge that may or may not have been made.
    let charge = match provider.offers {
        Offers::Keys => charging.repeatable_for(provider::KEYS_LAST).await?,
        Offers::Lookup => {
            charging.probe(|_| async move { Ok(provider.find(order).await?) }).await?
        }
        Offers::Neither => charging.await?,
    };

    steps.local("confirm", async |tx| confirm(tx, order, charge)).await?;
    Ok(Paid { order, charge })
}

fn reserve(tx: &mut Tx<SqliteStore>, account: &str, basket: &Basket) -> Result<i64, JobError> {
    let goods = (account, &basket.sku, basket.quantity);
    let take = "UPDATE example_stock SET available = available - ?3
        WHERE account = ?1 AND sku = ?2 AND available >= ?3";
    if tx.execute(take, goods)? == 0 {
        return Err(JobError::fail("out of stock"));
    }
    tx.execute(
        "INSERT INTO example_checkouts (account, sku, quantity) VALUES (?1, ?2, ?3)",
        goods,
    )?;
    let order = tx.last_insert_rowid();
    tx.set_reference(format!("order/{order}"))?;
    Ok(order)
}

fn confirm(tx: &mut Tx<SqliteStore>, order: i64, charge: i64) -> Result<(), JobError> {
    tx.execute("UPDATE example_checkouts SET charge = ?2 WHERE id = ?1", [order, charge])?;
    Ok(())
}

/// The payload. It is stored, so that a worker can go on without the buyer.
#[derive(Serialize, Deserialize)]
struct Basket {
    sku: String,
    quantity: i64,
    cents: i64,
}

/// The result, which is stored and replayed.
#[derive(Serialize, Deserialize)]
struct Paid {
    order: i64,
    charge: i64,
}

impl fmt::Display for Paid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {}, charge {}", self.order, self.charge)
    }
}

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS example_stock
        (account TEXT, sku TEXT, available INTEGER, PRIMARY KEY (account, sku));
    CREATE TABLE IF NOT EXISTS example_checkouts
        (id INTEGER PRIMARY KEY, account TEXT, sku TEXT, quantity INTEGER, charge INTEGER);
    CREATE TABLE IF NOT EXISTS example_charges
        (id INTEGER PRIMARY KEY, order_id INTEGER, cents INTEGER, key TEXT);
    CREATE TABLE IF NOT EXISTS example_calls (order_id INTEGER, key TEXT)";

/// An interrupted checkout charges the card once.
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
