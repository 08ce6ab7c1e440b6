//! Values come back as they went in, and a payload is never refused under its own key.

mod debug;
mod limits;
mod results;
mod sets;

use idem::{Error, Outcome, RequestId, State};
use idem_test_shop::sqlite::Shop;
use serde::{Serialize, de::DeserializeOwned};

fn new_id() -> RequestId {
    idem_test_shop::id(&idem::new_key())
}

/// Runs a request whose handler returns `result`.
async fn answer<T: Serialize + DeserializeOwned>(
    shop: &Shop,
    id: &RequestId,
    result: T,
) -> Result<Outcome<T>, Error> {
    shop.ledger.execute(id, &(), async |_| Ok(result)).await
}

async fn state(shop: &Shop, id: &RequestId) -> State {
    shop.ledger.lookup(id).await.unwrap().state
}
