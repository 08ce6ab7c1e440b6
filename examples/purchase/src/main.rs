//! A retried purchase makes one order and gets the original answer.
//!
//! ```text
//! cargo run -p example-purchase [-- --database <path>]
//! ```
//!
//! [`create_order`] is the part to copy. The [`story`] calls it as an unlucky buyer would.

mod story;
mod warehouse;

use std::{path::Path, path::PathBuf, time::Duration};

use anyhow::{Result, bail, ensure};
use clap::{Parser, error::KindFormatter};
use idem::sqlite::{SqliteStore, rusqlite::Connection};
use idem::{Ledger, Outcome, RequestId, Scope, Tx};

/// The order, its follow-up and its receipt commit together, so a retry finds all or none.
async fn create_order(
    ledger: &Ledger<SqliteStore>,
    id: &RequestId,
    order: &Order,
) -> Result<Outcome<i64>> {
    ledger.execute(id, order, async |tx| place(tx, id.account(), order)).await
}

/// Gives the order's id, which is stored and replayed.
fn place(tx: &mut Tx<SqliteStore>, account: &str, order: &Order) -> Result<i64> {
    let order_id = insert_order(tx, account, order)?;
    tx.set_reference(format!("order/{order_id}"))?;
    tx.enqueue(warehouse::TOPIC, &warehouse::Pick { order_id })?;
    Ok(order_id)
}

/// The account comes from authentication, and the key from the buyer.
fn request_id(account: &str, key: &str) -> Result<RequestId> {
    Ok(RequestId::new(Scope::account(account), "create_order", key)?)
}

/// An answer replays for 30 days. After that its key is refused.
async fn open(path: &Path) -> Result<Ledger<SqliteStore>> {
    let store = SqliteStore::open(path).await?;
    let db = store.transaction().await?;
    db.execute_batch(TABLES)?;
    db.commit().await?;
    Ok(Ledger::new(store).with_retention(Duration::from_secs(30 * 24 * 60 * 60)))
}

/// The payload: every field that changes what the request means.
#[derive(Clone, serde::Serialize)]
struct Order {
    sku: String,
    quantity: i64,
    /// The buyer's own number for the order, if they use one.
    #[serde(skip_serializing_if = "Option::is_none")]
    purchase_order: Option<String>,
}

impl Order {
    /// Checks what the buyer typed.
    fn parse(sku: &str, quantity: &str) -> Result<Self> {
        let sku = sku.trim().to_owned();
        ensure!(!sku.is_empty(), Refusal("the SKU is empty"));
        match quantity.trim().parse() {
            Ok(quantity @ 1..) => Ok(Self { sku, quantity, purchase_order: None }),
            _ => bail!(Refusal("not a positive whole quantity")),
        }
    }
}

/// An error of the application's own. Like any error, it rolls the request back.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(&'static str);

fn insert_order(db: &Connection, account: &str, order: &Order) -> Result<i64> {
    let sql = "INSERT INTO example_orders (account, sku, quantity, purchase_order)
        VALUES (?1, ?2, ?3, ?4) ON CONFLICT (account, purchase_order) DO NOTHING";
    let inserted = db.execute(sql, (account, &order.sku, order.quantity, &order.purchase_order))?;
    ensure!(inserted == 1, Refusal("that purchase order was used"));
    Ok(db.last_insert_rowid())
}

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS example_orders (
        id INTEGER PRIMARY KEY, account TEXT NOT NULL, sku TEXT NOT NULL, quantity INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'open', purchase_order TEXT, UNIQUE (account, purchase_order));
    CREATE TABLE IF NOT EXISTS example_picks
        (message TEXT PRIMARY KEY, account TEXT NOT NULL, order_id INTEGER NOT NULL)";

/// A retried purchase makes one order.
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
