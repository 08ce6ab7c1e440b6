//! A checkout that crashes after charging the card still charges it once.
//!
//! ```text
//! cargo run -p example-checkout [-- --database <path or postgres:// URL>]
//! ```
//!
//! [`checkout`] is the part to copy. The [`story`] interrupts it, against each kind of [`provider`].

mod provider;
mod story;

use std::{fmt, process::ExitCode};

use example_support::{Sql, Store};
use idem::{JobError, Steps, Tx};
use serde::{Deserialize, Serialize};

use provider::{Offers, Provider};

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

/// A resumed job starts again from the top, and each finished step gives its stored result.
async fn checkout<S: Store>(
    mut steps: Steps<S>,
    basket: Basket,
    provider: Provider<S>,
) -> Result<Paid, JobError> {
    let (account, provider) = (steps.id().account().to_owned(), &provider);
    let order = steps.local("reserve", async |tx| reserve(tx, &account, &basket).await).await?;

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

    steps.local("confirm", async |tx| confirm(tx, order, charge).await).await?;
    Ok(Paid { order, charge })
}

async fn reserve(tx: &mut Tx<impl Store>, account: &str, basket: &Basket) -> Result<i64, JobError> {
    let Basket { sku, quantity, .. } = basket;
    let take = "UPDATE example_stock SET available = available - $3
        WHERE account = $1 AND sku = $2 AND available >= $3 RETURNING available";
    if tx.rows::<(i64,)>(take, &[&account, sku, quantity]).await?.is_empty() {
        return Err(JobError::fail("out of stock"));
    }
    let insert =
        "INSERT INTO example_checkouts (account, sku, quantity) VALUES ($1, $2, $3) RETURNING id";
    let order = tx.number(insert, &[&account, sku, quantity]).await?;
    tx.set_reference(format!("order/{order}"))?;
    Ok(order)
}

async fn confirm(tx: &mut Tx<impl Store>, order: i64, charge: i64) -> Result<(), JobError> {
    Ok(tx.run("UPDATE example_checkouts SET charge = $2 WHERE id = $1", &[&order, &charge]).await?)
}

async fn create_tables<S: Store>(store: &S) -> anyhow::Result<()> {
    let id = S::SERIAL_KEY;
    for table in [
        "example_stock (account TEXT, sku TEXT, available BIGINT, PRIMARY KEY (account, sku))",
        &format!(
            "example_checkouts (id {id}, account TEXT, sku TEXT, quantity BIGINT, charge BIGINT)"
        ),
        &format!("example_charges (id {id}, order_id BIGINT, cents BIGINT, key TEXT)"),
        "example_calls (order_id BIGINT, key TEXT)",
    ] {
        store.run(&format!("CREATE TABLE IF NOT EXISTS {table}"), &[]).await?;
    }
    Ok(())
}

fn main() -> ExitCode {
    example_support::run("An interrupted checkout charges the card once.", story::tell, story::tell)
}
