//! The follow-up that tells the warehouse, and a stand-in for the warehouse.

use example_support::{Sql, Store};
use idem::{DeliveryError, Ledger, Message, Relay};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Pick {
    pub order_id: i64,
}

/// A service would say `"warehouse"`. With a topic for each of its accounts, a run of the example
/// takes no follow-up but its own.
pub fn topic(account: &str) -> String {
    format!("example-warehouse/{account}")
}

pub fn relay<S: Store>(ledger: &Ledger<S>, topics: &[String]) -> Relay<S> {
    topics.iter().fold(Relay::new(ledger), |relay, topic| {
        let store = ledger.store().clone();
        relay.topic(topic, move |message| receive(store.clone(), message))
    })
}

/// A message may come twice, so the warehouse goes by its id.
async fn receive(store: impl Store, message: Message<Pick>) -> Result<(), DeliveryError> {
    let sql = "INSERT INTO example_picks VALUES ($1, $2, $3) ON CONFLICT (message) DO NOTHING";
    Ok(store.run(sql, &[&message.id, &message.request.account(), &message.body.order_id]).await?)
}
