//! A throwaway shop for idem's own tests: a database with a ledger and a table of orders.
//!
//! A test of one database takes `sqlite::Shop` or `postgres::Shop`, each behind the feature of that
//! name. A test that runs on both takes `AnyShop`. On both, `orders` has a generated `id`, and the
//! optional texts `key` and `sku`.
//!
//! A shop reads and writes on a connection that bypasses the ledger, so it sees only what has
//! committed. It panics if that fails.

#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod any;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;

use idem_core::store::IdempotencyStore;
use idem_core::{Ledger, Lookup, RequestId, Scope};
use idem_test_servers::until;

#[cfg(all(feature = "postgres", feature = "sqlite"))]
pub use any::AnyShop;

/// The usual request: the account `A7`, and the operation `create_order`.
pub fn id(key: &str) -> RequestId {
    id_of("A7", "create_order", key)
}

/// A request of another account or operation.
pub fn id_of(account: &str, operation: &str, key: &str) -> RequestId {
    RequestId::new(Scope::account(account), operation, key).unwrap()
}

/// Waits until a lookup of `id` shows what is `wanted`.
pub async fn until_lookup(
    ledger: &Ledger<impl IdempotencyStore>,
    id: &RequestId,
    wanted: impl Fn(&Lookup) -> bool,
) {
    let what = format!("the lookup of {id:?} is as wanted");
    until(&what, || async { wanted(&ledger.lookup(id).await.unwrap()) }).await;
}
