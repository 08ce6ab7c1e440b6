//! What an order is, and what the shop asks of its database.

use idem::store::{OutboxStore, RecordStore, async_trait};
use idem::{Error, Tx};
use serde::{Deserialize, Serialize};

/// What a buyer sends.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewOrder {
    pub sku: String,
    // Some clients write five as 5.0, which serde would refuse for an integer.
    quantity: f64,
}

impl NewOrder {
    pub const RULES: &str = "An order has a sku of 1 to 64 characters, not blank and without control characters, a whole quantity from 1 to 1000000, and no other member.";

    pub fn is_valid(&self) -> bool {
        !self.sku.trim().is_empty()
            && self.sku.chars().count() <= 64
            && !self.sku.contains(char::is_control)
            && self.quantity.fract() == 0.0
            && (1.0..=1_000_000.0).contains(&self.quantity)
    }

    pub fn quantity(&self) -> i64 {
        self.quantity as i64
    }
}

/// A row of `orders`.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub order_id: i64,
    pub sku: String,
    pub quantity: i64,
    /// `placed` or `cancelled`.
    pub status: String,
}

#[async_trait]
pub trait Orders: RecordStore + OutboxStore + Clone {
    /// Runs in the ledger's transaction.
    async fn insert(tx: &mut Tx<Self>, account: &str, order: &NewOrder) -> Result<Order, Error>;

    async fn find(&self, account: &str, id: i64) -> Result<Option<Order>, Error>;

    async fn cancel(&self, account: &str, id: i64) -> Result<Option<Order>, Error>;
}
