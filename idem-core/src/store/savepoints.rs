//! What `tx.savepoint` needs from a backend.

use super::async_trait;
use crate::model::Error;

/// Gives handlers [`Tx::savepoint`](crate::Tx::savepoint). Savepoints nest, and `release` and
/// `undo` end the innermost.
#[async_trait]
pub trait Savepoints: Send {
    /// Starts a savepoint.
    async fn save(&mut self) -> Result<(), Error>;
    /// Ends it, keeping its writes.
    async fn release(&mut self) -> Result<(), Error>;
    /// Ends it, undoing its writes.
    async fn undo(&mut self) -> Result<(), Error>;
}
