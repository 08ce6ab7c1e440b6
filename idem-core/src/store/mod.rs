//! What a backend implements. It keeps records and locks, and the [`Ledger`](crate::Ledger) makes
//! every decision.
//!
//! A caller can drop these traits' futures wherever they wait, and that must leave no transaction
//! open.

mod outbox;
mod records;

use std::time::{Duration, SystemTime};

pub use async_trait::async_trait;
use tokio::time::Instant;

use crate::{Error, FollowUp, RequestId, State};
pub use outbox::{Enqueued, Leased, OutboxStore, Settlement};
pub use records::{Change, Entry, RecordStore, Scan, Selection, stored_id};

/// Claims request ids and stores receipts, in the application's own transactions.
#[async_trait]
pub trait IdempotencyStore: Send + Sync + 'static {
    /// An open transaction that holds a claim. **Dropping it must roll back.** If it implements
    /// `Deref`, handlers reach the target through [`Tx`](crate::Tx).
    type Transaction: Send + 'static;

    /// Whether one open transaction keeps every other one waiting, whatever their keys.
    const SINGLE_WRITER: bool;

    /// Reports the record for the id or, if there is none, opens a transaction that keeps every
    /// other attempt from claiming the id until it ends. Reporting a record should wait on no writer,
    /// and is for [`Purpose::Answer`].
    ///
    /// # Errors
    /// [`Error::StoreBusy`] when [`Deadlines::store`] passes; otherwise the database's failure.
    async fn claim(&self, claim: &Claim<'_>) -> Result<Claimed<Self::Transaction>, Error>;

    /// Writes the receipt in the transaction, and commits. After [`RecordStore::lock`] it replaces
    /// the record, all but its time of creation.
    ///
    /// # Errors
    /// [`Error::CommitRejected`] only if it is certain that nothing was stored, and
    /// [`Error::CommitUnknown`] if not. [`Error::TransactionEnded`] if this is no longer the
    /// transaction that made the claim.
    async fn commit(&self, transaction: Self::Transaction, receipt: Receipt) -> Result<(), Error>;

    /// Rolls back, and returns once the id is free.
    ///
    /// # Errors
    /// [`Error::TransactionEnded`] if the handler committed, or may have written outside the
    /// transaction. The ledger ignores other errors, in favour of the handler's own.
    async fn rollback(&self, transaction: Self::Transaction) -> Result<(), Error>;

    /// Whether nothing that a handler writes after its own `COMMIT` or `ROLLBACK` can be stored.
    /// If not, [`Error::TransactionEnded`] makes the ledger hold the key for an operator.
    fn is_fenced(_transaction: &Self::Transaction) -> bool {
        true
    }

    /// Reports what is committed for the id. It changes nothing and waits on no writer.
    ///
    /// # Errors
    /// [`Error::StoreBusy`] when `deadline` passes; otherwise the database's failure.
    async fn read(
        &self,
        id: &RequestId,
        purpose: Purpose,
        deadline: Instant,
    ) -> Result<Reading, Error>;
}

/// What a reading is for. It matters only where a commit can be seen before it is safe, as on a
/// primary whose synchronous standby has yet to receive it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A caller will rely on it. Return only once the record and the horizon are as safe as a
    /// commit makes them, or fail with [`Error::CommitUnknown`].
    Answer,
    /// It is only shown. Write nothing, and wait for nothing.
    Lookup,
}

/// What the ledger asks to claim.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Claim<'a> {
    /// The request. Compare its four parts byte for byte.
    pub id: &'a RequestId,
    /// The [`Receipt::keep`] to come, for a store that claims by inserting the row.
    pub keep: Option<Duration>,
    /// How long to wait, and to hold.
    pub deadlines: Deadlines,
}

/// The bounds on one claim. A deadline in the past means one try, without waiting.
#[derive(Debug, Clone, Copy)]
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
#[allow(clippy::large_enum_variant, reason = "it is matched at once")]
pub enum Claimed<T> {
    /// The id had no record, and this transaction now holds it.
    Won {
        /// The transaction.
        transaction: T,
        /// The operation's horizon, as committed at some moment **after** the id was won. An
        /// earlier one would let a key that was just forgotten run again.
        horizon: Option<SystemTime>,
    },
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
    /// The operation's horizon, read with the record or after it. Only a [`RecordStore`] has one,
    /// and it matters only where there is no record.
    pub horizon: Option<SystemTime>,
    /// The request's follow-ups in order, read with the record or after it. Only
    /// [`IdempotencyStore::read`] on an [`OutboxStore`] reports them.
    pub follow_ups: Vec<FollowUp>,
    /// The database's time.
    pub now: SystemTime,
}

/// A stored request.
#[derive(Clone)]
pub struct Record {
    /// What a tombstone keeps.
    pub header: Header,
    /// The receipt's fingerprint.
    pub fingerprint: Option<Vec<u8>>,
    /// The receipt's result.
    pub result: Option<Vec<u8>>,
    /// The receipt's payload.
    pub payload: Option<Vec<u8>>,
    /// The receipt's journal.
    pub journal: Option<Vec<u8>>,
}

impl std::fmt::Debug for Record {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Record").field("header", &self.header).finish_non_exhaustive()
    }
}

/// The part of a record that outlives its result. Times are the database's, to the millisecond.
#[derive(Debug, Clone)]
pub struct Header {
    /// The state as stored, whether or not the deadline has passed.
    pub state: State,
    /// The receipt's reference.
    pub reference: Option<String>,
    /// When the record was first written.
    pub created_at: SystemTime,
    /// The deadline, if the record has one.
    pub expires_at: Option<SystemTime>,
    /// When a running job may be taken over.
    pub due_at: Option<SystemTime>,
    /// When `due_at` was set. If that is in the future, the clock has stepped back since.
    pub due_set_at: Option<SystemTime>,
}

/// What commits together with the handler's writes. Store the bytes as they are.
#[non_exhaustive]
pub struct Receipt {
    /// The id that was claimed.
    pub id: RequestId,
    /// The state to store.
    pub state: State,
    /// What support searches by.
    pub reference: Option<String>,
    /// How long from now, or from the claim, until the deadline.
    pub keep: Option<Duration>,
    /// The payload's fingerprint, with its scheme number.
    pub fingerprint: Option<Vec<u8>>,
    /// The handler's result.
    pub result: Option<Vec<u8>>,
    /// The canonical payload, if the operation keeps it.
    pub payload: Option<Vec<u8>>,
    /// A job's payload, owner and checkpoints.
    pub journal: Option<Vec<u8>>,
    /// How long from now until a running job may be taken over.
    pub due_in: Option<Duration>,
    /// To go after any that the request already has. Empty unless the store is an [`OutboxStore`].
    pub follow_ups: Vec<Enqueued>,
}

impl Receipt {
    pub(crate) fn bare(id: &RequestId, state: State) -> Self {
        Self {
            id: id.clone(),
            state,
            reference: None,
            keep: None,
            fingerprint: None,
            result: None,
            payload: None,
            journal: None,
            due_in: None,
            follow_ups: Vec::new(),
        }
    }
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

/// A duration as stores keep it.
pub fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A time as stores keep it: milliseconds since 1970.
pub fn timestamp(time: SystemTime) -> i64 {
    milliseconds(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// The time of a [`timestamp`].
pub fn time(timestamp: i64) -> SystemTime {
    let since_1970 = Duration::from_millis(timestamp.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH.checked_add(since_1970).unwrap_or(SystemTime::UNIX_EPOCH)
}
