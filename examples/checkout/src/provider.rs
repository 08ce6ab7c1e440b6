//! Stands in for a card provider. Its tables share the database, but none of the job's transactions.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use idem::sqlite::{SqliteStore, rusqlite::OptionalExtension};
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
pub struct Provider {
    pub store: SqliteStore,
    pub offers: Offers,
    /// If there is one, it is told once the card is charged, and the reply never comes.
    pub silent: Option<Arc<Notify>>,
}

impl Provider {
    pub async fn charge(&self, key: &str, order: i64, cents: i64) -> Result<i64> {
        let db = self.store.transaction().await?;
        db.execute("INSERT INTO example_calls VALUES (?1, ?2)", (order, key))?;
        let seen = "SELECT id FROM example_charges WHERE key = ?1";
        let insert = "INSERT INTO example_charges VALUES (NULL, ?1, ?2, ?3) RETURNING id";
        let charge = match db.query_row(seen, [key], |row| row.get(0)).optional()? {
            Some(charge) if self.offers == Offers::Keys => charge,
            _ => db.query_one(insert, (order, cents, key), |row| row.get(0))?,
        };
        db.commit().await?;
        if let Some(charged) = &self.silent {
            charged.notify_one();
            std::future::pending::<()>().await;
        }
        Ok(charge)
    }

    pub async fn find(&self, order: i64) -> Result<Option<i64>> {
        let db = self.store.transaction().await?;
        let select = "SELECT id FROM example_charges WHERE order_id = ?1";
        Ok(db.query_one(select, [order], |row| row.get(0)).optional()?)
    }
}
