//! What `execute_in` needs from a backend.

use super::{Claim, Claimed, Enqueued, OutboxStore, Receipt, Savepoints, async_trait};
use crate::model::Error;

/// Runs a request as one part of a caller's transaction, of type `C`. `Via` only tells
/// implementations apart.
///
/// Whatever happens, the caller's commit must store all of the part or none of it. A conflict that
/// only a new transaction can get past is [`Error::RetryTransaction`].
///
/// The caller may commit even after its handler has failed, panicked or been dropped. A claim keeps
/// its id locked until the caller's transaction ends.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot join a `{C}`",
    note = "pass `&mut` to the driver's transaction, turn on that driver's feature, or implement the backend's `Sql` for it"
)]
#[async_trait]
pub trait JoinStore<C, Via>: OutboxStore {
    /// What the store remembers of one part, such as the name of its savepoint.
    type Part: Send + Sync;

    /// A part that has not begun, inside `depth` handlers. `held` is the receipt to store if the
    /// transaction ends under its handler.
    fn part(&self, depth: usize, held: Receipt) -> Self::Part;

    /// Begins the part, and claims in it. It sees the transaction's own writes. Unless it wins, it
    /// leaves no part, lock or setting behind. It refuses a connection that is in no transaction.
    async fn claim_in(
        &self,
        transaction: &mut C,
        part: &mut Self::Part,
        claim: &Claim<'_>,
    ) -> Result<Claimed<()>, Error>;

    /// Writes the receipt and the follow-ups, and ends the part.
    async fn finish_in(
        &self,
        transaction: &mut C,
        part: &mut Self::Part,
        receipt: Receipt,
        follow_ups: Vec<Enqueued>,
    ) -> Result<(), Error>;

    /// Undoes a part whose claim was won, and leaves the rest of the transaction usable. The part may
    /// then be claimed again.
    ///
    /// # Errors
    /// [`Error::TransactionEnded`] if the part is gone, and otherwise the database's failure.
    async fn undo_in(&self, transaction: &mut C, part: &mut Self::Part) -> Result<(), Error>;

    /// For a part whose transaction ended under its handler. It rolls back whatever is open on the
    /// caller's connection, and commits the held receipt there unless the id has a record. Says
    /// whether the id is now held.
    ///
    /// The caller's rollback should succeed afterwards, and its commit must fail.
    async fn hold_in(&self, transaction: &mut C, part: &mut Self::Part) -> Result<bool, Error>;

    /// Called when the request is dropped at any await, or panics. It has the part undone before
    /// the transaction's next statement, unless that transaction can no longer commit anyway. If the
    /// transaction is known to have ended under the handler, it has the held receipt stored.
    ///
    /// It cannot await. So either queue the undo, as SQLite's store does, or make the commit fail,
    /// as PostgreSQL's does.
    fn abandon_in(&self, transaction: &mut C, part: &Self::Part);

    /// Savepoints inside a part, for its handler.
    fn savepoints(transaction: &mut C) -> Box<dyn Savepoints + '_>;
}
