//! A clock that a test can move.

use std::time::Duration;

use super::{IdempotencyStore, Instant, async_trait};
use crate::model::Error;

/// A store whose clock a test can move. The SQLite store always implements it, and the PostgreSQL
/// store does with the feature `testing`.
#[async_trait]
pub trait Clock: IdempotencyStore {
    /// Puts the clock at least `by` further ahead, and leaves it running. Tests call
    /// `testing::advance`.
    async fn move_clock(&self, by: Duration, deadline: Instant) -> Result<(), Error>;
}
