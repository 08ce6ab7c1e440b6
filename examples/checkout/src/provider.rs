//! Stands in for a card provider. Its tables share the database, but none of the job's transactions.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use example_support::{Sql, Store};
use tokio::sync::Notify;

/// How long a provider with keys remembers one.
pub const KEYS_LAST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, PartialEq)]
pub enum Offers {
    /// The same idempotency key gets the same charge.
    Keys,
    /// Every call charges, but a program can ask for an order's charge.
    Lookup,
    /// Every call charges, and only a person can read the statement.
    Neither,
}

#[derive(Clone)]
pub struct Provider<S> {
    pub store: S,
    pub offers: Offers,
    /// If there is one, it is told once the card is charged, and the reply never comes.
    pub silent: Option<Arc<Notify>>,
}

impl<S: Store> Provider<S> {
    pub async fn charge(&self, key: &str, order: i64, cents: i64) -> Result<i64> {
        self.store.run("INSERT INTO example_calls VALUES ($1, $2)", &[&order, &key]).await?;
        if self.offers == Offers::Keys {
            let seen = "SELECT id FROM example_charges WHERE key = $1";
            if let Some((charge,)) = self.store.rows(seen, &[&key]).await?.pop() {
                return Ok(charge);
            }
        }
        let insert =
            "INSERT INTO example_charges (order_id, cents, key) VALUES ($1, $2, $3) RETURNING id";
        let charge = self.store.number(insert, &[&order, &cents, &key]).await?;
        if let Some(charged) = &self.silent {
            charged.notify_one();
            std::future::pending::<()>().await;
        }
        Ok(charge)
    }

    pub async fn find(&self, order: i64) -> Result<Option<i64>> {
        let select = "SELECT id FROM example_charges WHERE order_id = $1";
        Ok(self.store.rows(select, &[&order]).await?.pop().map(|(charge,)| charge))
    }
}
