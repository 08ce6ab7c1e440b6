//! A retried purchase makes one order and gets the original answer.
//!
//! ```text
//! cargo run -p example-purchase [-- --database <path or postgres:// URL>]
//! ```
//!
//! [`create_order`] is the part to copy. The [`story`] calls it as an unlucky buyer would.

mod story;
mod warehouse;

use std::{fmt, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use example_support::{AppError, Sql, Store};
use idem::{Ledger, Outcome, RequestId, Scope, Tx};
use serde::{Deserialize, Serialize};

/// How long an answer replays. After that its key is refused.
const WINDOW: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The payload: every field that changes what the request means.
#[derive(Clone, Serialize)]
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
        ensure!(!sku.is_empty(), AppError("the SKU is empty"));
        match quantity.trim().parse() {
            Ok(quantity @ 1..) => Ok(Self { sku, quantity, purchase_order: None }),
            _ => bail!(AppError("not a positive whole quantity")),
        }
    }
}

/// The result, which is stored and replayed.
#[derive(Serialize, Deserialize)]
struct OrderId(i64);

impl fmt::Display for OrderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {}", self.0)
    }
}

/// The account comes from authentication, and the key from the buyer.
fn request_id(account: &str, key: &str) -> Result<RequestId, idem::Error> {
    RequestId::new(Scope::account(account), "create_order", key)
}

/// The order, its follow-up and its receipt commit together, so a retry finds all or none.
async fn create_order(
    ledger: &Ledger<impl Store>,
    id: &RequestId,
    order: &Order,
) -> Result<Outcome<OrderId>> {
    ledger.execute(id, order, async |tx| place(tx, id.account(), order).await).await
}

async fn place(tx: &mut Tx<impl Store>, account: &str, order: &Order) -> Result<OrderId> {
    let OrderId(order_id) = insert_order(&mut *tx, account, order).await?;
    tx.set_reference(format!("order/{order_id}"))?;
    tx.enqueue(&warehouse::topic(account), &warehouse::Pick { order_id })?;
    Ok(OrderId(order_id))
}

async fn insert_order(db: impl Sql, account: &str, order: &Order) -> Result<OrderId> {
    let sql = "INSERT INTO example_orders (account, sku, quantity, purchase_order)
        VALUES ($1, $2, $3, $4) ON CONFLICT (account, purchase_order) DO NOTHING RETURNING id";
    let Order { sku, quantity, purchase_order } = order;
    let mut made = db.rows(sql, &[&account, sku, quantity, purchase_order]).await?;
    let (id,) = made.pop().context(AppError("that purchase order was used"))?;
    Ok(OrderId(id))
}

async fn create_tables<S: Store>(store: &S) -> Result<()> {
    let orders = format!(
        "CREATE TABLE IF NOT EXISTS example_orders (
            id {}, account TEXT NOT NULL, sku TEXT NOT NULL, quantity BIGINT NOT NULL,
            state TEXT NOT NULL DEFAULT 'open', purchase_order TEXT, UNIQUE (account, purchase_order))",
        S::SERIAL_KEY
    );
    store.run(&orders, &[]).await?;
    let picks = "CREATE TABLE IF NOT EXISTS example_picks
        (message TEXT PRIMARY KEY, account TEXT NOT NULL, order_id BIGINT NOT NULL)";
    store.run(picks, &[]).await
}

fn main() -> ExitCode {
    example_support::run("A retried purchase makes one order.", story::tell, story::tell)
}
