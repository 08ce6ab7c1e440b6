//! The follow-up that tells the warehouse, and a stand-in for the warehouse.

use idem::{DeliveryError, Ledger, Message, Relay, sqlite::SqliteStore};
use serde::{Deserialize, Serialize};

pub const TOPIC: &str = "example-warehouse";

#[derive(Serialize, Deserialize)]
pub struct Pick {
    pub order_id: i64,
}

pub fn relay(ledger: &Ledger<SqliteStore>) -> Relay<SqliteStore> {
    let store = ledger.store().clone();
    Relay::new(ledger).topic(TOPIC, move |message| receive(store.clone(), message))
}

/// A message may come twice, so the warehouse goes by its id.
async fn receive(store: SqliteStore, message: Message<Pick>) -> Result<(), DeliveryError> {
    let sql = "INSERT INTO example_picks VALUES (?1, ?2, ?3) ON CONFLICT (message) DO NOTHING";
    let db = store.transaction().await?;
    db.execute(sql, (&message.id, message.request.account(), message.body.order_id))?;
    Ok(db.commit().await?)
}
