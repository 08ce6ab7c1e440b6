//! Moving a store's clock.

use std::time::Duration;

use tokio::time::Instant;

use crate::ledger::Ledger;
use crate::ledger::settings::{LONGEST_WINDOW, bounded};
use crate::model::Error;
use crate::store::{IdempotencyStore, async_trait};

/// A store whose clock a test can move. SQLite's and PostgreSQL's have it.
#[async_trait]
pub trait Clock: IdempotencyStore {
    /// Puts the clock at least `by` further ahead, and leaves it running. Tests call [`advance`].
    async fn move_clock(&self, by: Duration, deadline: Instant) -> Result<(), Error>;
}

/// Moves the store's clock forward, by a century at most, for retention, delays and leases.
///
/// On SQLite it reaches this store and its clones. On PostgreSQL it replaces the function
/// `idem_now()`, so it reaches **every client of that ledger**, until an hour after the last move.
/// Give the test a database or a schema of its own.
///
/// # Errors
/// The database's failure. PostgreSQL needs the ledger's owner, and refuses a ledger with a request
/// that is really over an hour old, since that is unlikely to be a test's.
pub async fn advance<S: Clock>(ledger: &Ledger<S>, by: Duration) -> Result<(), Error> {
    let deadline = ledger.settings.patience();
    bounded(deadline, ledger.store().move_clock(by.min(LONGEST_WINDOW), deadline)).await
}
