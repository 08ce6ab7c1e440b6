//! A clock that a test can move. Its lead is in the store's memory, and not in the file.

use std::sync::atomic::Ordering;
use std::time::Duration;

use idem_core::Error;
use idem_core::store::{Instant, async_trait, milliseconds};
use idem_core::testing::Clock;

use crate::store::SqliteStore;

#[async_trait]
impl Clock for SqliteStore {
    async fn move_clock(&self, by: Duration, _: Instant) -> Result<(), Error> {
        self.opener.ahead.fetch_add(milliseconds(by), Ordering::SeqCst);
        Ok(())
    }
}
