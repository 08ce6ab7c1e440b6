//! What a backend implements. A backend stores, locks and reports; the [`Ledger`](crate::Ledger)
//! makes every decision.
//!
//! Any future returned by these traits may be dropped at any await, and must leave no transaction
//! open when it is.

use std::time::{Duration, SystemTime};

pub use async_trait::async_trait;
use tokio::time::Instant;

use crate::{Error, RequestId};

/// Claims request ids and stores receipts, in the application's own transactions.
#[async_trait]
pub trait IdempotencyStore: Send + Sync + 'static {
    /// An open transaction that holds a claim. **Dropping it must roll back.** If it implements
    /// `Deref`, handlers reach the target through [`Tx`](crate::Tx).
    type Transaction: Send + 'static;

    /// Whether one open transaction keeps every other one waiting, whatever their keys.
    const SINGLE_WRITER: bool;

    /// Reports the record for the id or, if there is none, opens a transaction that keeps every
    /// other attempt from claiming the id until it ends.
    ///
    /// # Errors
    /// [`Error::StoreBusy`] when [`Deadlines::store`] passes; otherwise the database's failure.
    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Self::Transaction>, Error>;

    /// Writes the receipt in the transaction, and commits.
    ///
    /// # Errors
    /// [`Error::CommitRejected`] only if it is certain that nothing was stored, and
    /// [`Error::CommitUnknown`] if not. [`Error::TransactionEnded`] if this is no longer the
    /// transaction that made the claim.
    async fn commit(
        &self,
        transaction: Self::Transaction,
        receipt: &Receipt<'_>,
    ) -> Result<(), Error>;

    /// Rolls back, and returns once the id is free.
    ///
    /// # Errors
    /// [`Error::TransactionEnded`] if the handler committed, or may have written outside the
    /// transaction. The ledger ignores other errors, in favour of the handler's own.
    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Error>;

    /// Reports what is committed for the id. It writes nothing and waits on no writer.
    ///
    /// # Errors
    /// [`Error::StoreBusy`] when `deadline` passes; otherwise the database's failure.
    async fn read(&self, id: &RequestId, deadline: Instant) -> Result<Reading, Error>;
}

/// What the ledger asks to claim.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The request. Compare its four parts byte for byte.
    pub id: &'a RequestId,
    /// The fingerprint that the receipt will carry, for a store that claims by inserting the row.
    pub fingerprint: &'a [u8],
    /// How long to wait, and to hold.
    pub deadlines: Deadlines,
}

/// The bounds on one claim. A deadline in the past means one try, without waiting.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Deadlines {
    /// When to stop waiting for another attempt at the same id.
    pub duplicate: Instant,
    /// When to stop waiting for anything else. Never before `duplicate`.
    pub store: Instant,
    /// How long the transaction may stay open. The ledger enforces this while its process runs; a
    /// store should for a frozen process or a runaway statement.
    pub hold: Duration,
}

/// How a claim came out.
#[derive(Debug)]
pub enum Claimed<T> {
    /// The id had no record, and this transaction now holds it.
    Won(T),
    /// The id has a record.
    Found(Reading),
    /// Another attempt still held the id at [`Deadlines::duplicate`].
    InProgress,
}

/// What a store saw for one id, at one moment.
#[derive(Debug, Clone)]
pub struct Reading {
    /// The committed record, if any.
    pub record: Option<Record>,
    /// The database's time.
    pub now: SystemTime,
}

/// A stored request.
#[derive(Clone)]
pub struct Record {
    /// The receipt's fingerprint.
    pub fingerprint: Option<Vec<u8>>,
    /// The receipt's result.
    pub result: Option<Vec<u8>>,
    /// When it was written, by the database's clock.
    pub created_at: SystemTime,
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Record").field("created_at", &self.created_at).finish_non_exhaustive()
    }
}

/// What commits together with the handler's writes. Store the bytes as they are.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Receipt<'a> {
    /// The id that was claimed.
    pub id: &'a RequestId,
    /// The payload's fingerprint, with its scheme number.
    pub fingerprint: &'a [u8],
    /// The handler's result.
    pub result: &'a [u8],
}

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
