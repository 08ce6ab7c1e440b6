//! A clock that a test can move. How far it has moved is kept in the store's memory, and not in the
//! file.
//!
//! It is behind no feature, since idem-ledger cannot pass one on without putting this crate, and its
//! libsqlite3-sys, in the lock file of users who have no SQLite.

use std::sync::atomic::Ordering;
use std::time::Duration;

use idem_core::Error;
use idem_core::store::{Clock, Instant, async_trait, milliseconds};

use crate::store::SqliteStore;

#[async_trait]
impl Clock for SqliteStore {
    async fn move_clock(&self, by: Duration, _: Instant) -> Result<(), Error> {
        self.opener.ahead.fetch_add(milliseconds(by), Ordering::SeqCst);
        Ok(())
    }
}
