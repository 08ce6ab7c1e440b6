//! The one trait that every backend implements.

use std::time::Duration;

use super::{Instant, Reading, Receipt, async_trait};
use crate::model::{Error, RequestId};

/// Locks request ids and stores receipts, in the application's own transactions. Compare an id's
/// four parts byte for byte.
#[async_trait]
pub trait IdempotencyStore: Send + Sync + 'static {
    /// An open transaction that has an id's lock. Dropping it must roll back. If it implements
    /// `Deref`, handlers reach the target through [`Tx`](crate::Tx).
    type Transaction: Send + 'static;

    /// Whether one open transaction keeps every other one waiting, whatever their keys.
    const SINGLE_WRITER: bool;

    /// Opens a transaction that keeps every other attempt at the id waiting until it ends.
    ///
    /// # Errors
    /// [`Error::InProgress`] if another attempt at this id is still in the way at
    /// [`Deadlines::duplicate`]. [`Error::StoreBusy`] if anything else is at [`Deadlines::store`],
    /// the only deadline that a single writer obeys. Otherwise the database's failure, as
    /// [`Error::Store`].
    async fn lock(&self, id: &RequestId, deadlines: Deadlines) -> Result<Self::Transaction, Error>;

    /// Reports what is committed for the id. It changes nothing, and waits on no transaction, not
    /// even one of this store's own. It may show a commit only once that is on disk, or a crash
    /// could take back an answer that was replayed. The record, its checkpoints and its follow-ups
    /// must come from one snapshot.
    ///
    /// Report a record even when its deadline has passed, since the ledger decides what that means.
    /// [`Ledger::now`](crate::Ledger::now) reads an id whose parts are all empty, which has no record.
    ///
    /// # Errors
    /// [`Error::StoreBusy`] when `deadline` passes; otherwise the database's failure.
    async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error>;

    /// As [`read`](Self::read) for [`Purpose::Answer`], while `transaction` has the id's lock. It
    /// must see every commit that came before the lock.
    ///
    /// By default it calls `read`. A store with a pool must read on the transaction's own
    /// connection instead, or requests that each have one connection all wait for a second.
    ///
    /// # Errors
    /// As `read`.
    async fn read_locked(
        &self,
        _transaction: &mut Self::Transaction,
        id: &RequestId,
        deadline: Instant,
    ) -> Result<Reading, Error> {
        self.read(id, Purpose::Answer, deadline).await
    }

    /// Writes the receipt in the transaction, commits, and returns once that is on disk.
    ///
    /// The record's deadline is now plus [`Receipt::keep`].
    ///
    /// # Errors
    /// [`Error::CommitRejected`] if it is certain that nothing was stored, as when writing the
    /// receipt fails, and [`Error::CommitUnknown`] if not. [`Error::TransactionEnded`] if this is no
    /// longer the transaction that took the lock.
    async fn commit(&self, transaction: Self::Transaction, receipt: Receipt) -> Result<(), Error>;

    /// Rolls back, and returns once the id is free.
    ///
    /// # Errors
    /// [`Error::TransactionEnded`] if the handler committed, or may have written outside the
    /// transaction. Unless the claim [may share](Claim::may_share), the ledger ignores other
    /// errors, in favour of the handler's own.
    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Error>;

    /// Reports the id's record or, if there is none, locks it. It reads, locks, and reads again with
    /// [`read_locked`](Self::read_locked). Override it only to do the same in fewer round trips.
    ///
    /// An override must keep the second read, since another attempt may commit just before the
    /// lock.
    ///
    /// # Errors
    /// As [`lock`](Self::lock) and [`read`](Self::read).
    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Self::Transaction>, Error> {
        let read = || self.read(claim.id, Purpose::Answer, claim.deadlines.store);
        let before = read().await?;
        if before.record.is_some() {
            return Ok(Claimed::Found(before));
        }
        let mut locked = self.lock(claim.id, claim.deadlines).await;
        // The attempt that had the lock may have committed, even if another has taken it since.
        let after = match &mut locked {
            Ok(transaction) => {
                self.read_locked(transaction, claim.id, claim.deadlines.store).await?
            }
            Err(_) => read().await?,
        };
        match after.record {
            Some(_) => Ok(Claimed::Found(after)),
            None => Ok(Claimed::Won(locked?, after)),
        }
    }

    /// Whether nothing that a handler writes after its own `COMMIT` or `ROLLBACK` can be stored. If
    /// not, [`Error::TransactionEnded`] makes the ledger hold the key for an operator. It asks
    /// before the handler runs.
    ///
    /// This has nothing to do with the fence of a job or a follow-up.
    fn is_fenced(_transaction: &Self::Transaction) -> bool {
        true
    }
}

/// What a reading is for. It matters only where a commit can be seen before it is safe, as on a
/// primary whose synchronous standby has yet to receive it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A caller will rely on it. Return only once what it shows is as safe as a
    /// commit makes it, or fail with [`Error::CommitUnknown`].
    Answer,
    /// It is only shown. Write nothing, and wait for nothing.
    Lookup,
}

/// The bounds on one lock. A deadline in the past means one try, without waiting.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Deadlines {
    /// When to stop waiting for another attempt at the same id.
    pub duplicate: Instant,
    /// When to stop waiting for anything else. Never before `duplicate`.
    pub store: Instant,
    /// How long the transaction may stay open. The ledger enforces this while its process runs; a
    /// store should enforce it for a frozen process or a runaway statement.
    pub hold: Duration,
}

impl Deadlines {
    /// These bounds, with `store` no earlier than `duplicate`.
    pub fn new(duplicate: Instant, store: Instant, hold: Duration) -> Self {
        Self { duplicate, store: store.max(duplicate), hold }
    }
}

/// What the ledger asks to claim.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The request.
    pub id: &'a RequestId,
    /// The [`Receipt::keep`] to come, for a store that claims by inserting the row.
    pub keep: Option<Duration>,
    /// How long to wait, and the hold limit.
    pub deadlines: Deadlines,
    /// Whether a single writer may run it in a transaction that contains other requests'
    /// uncommitted writes. A store that does so returns from `commit`, from `rollback` and with a
    /// record that it found only once those are on disk, and with a retryable error if they are
    /// lost.
    pub may_share: bool,
    /// For [`claim_in`](super::JoinStore::claim_in): whether it is made inside a handler. If it would
    /// win in another transaction than that handler's, it fails with [`Error::Nested`].
    pub nested: bool,
    /// For [`claim_all`](super::BatchStore::claim_all): how many bytes of results the records that it
    /// finds may have together. It stops reading there, and fails with [`Error::TooLarge`].
    pub room: usize,
}

impl<'a> Claim<'a> {
    /// A claim with these values, which may not share a transaction.
    pub fn new(id: &'a RequestId, keep: Option<Duration>, deadlines: Deadlines) -> Self {
        Self { id, keep, deadlines, may_share: false, nested: false, room: usize::MAX }
    }
}

/// How a claim came out.
#[derive(Debug)]
pub enum Claimed<T> {
    /// The id is locked, and a reading made after that has no record.
    Won(T, Reading),
    /// The id has a record.
    Found(Reading),
}
