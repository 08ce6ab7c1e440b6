//! Everything that can go wrong, named for what the caller decides.

use std::fmt;
use std::time::{Duration, SystemTime};

use super::RequestId;

pub(crate) type Source = Box<dyn std::error::Error + Send + Sync>;

/// Why a request has no answer. No message contains any part of a payload or a result.
///
/// What the database said is the error's `source`. To print both on one line, format it with `{:#}`.
///
/// A job's own error text is in the `reason` of [`JobFailed`](Self::JobFailed) and in the source of
/// [`JobInterrupted`](Self::JobInterrupted). It shows if you print `Debug` or the chain of causes.
///
/// # Example: decide what to tell the client
///
/// ```
/// use idem::Error;
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let store = idem::sqlite::SqliteStore::open(folder.path().join("shop.db")).await?;
/// # let ledger = idem::Ledger::new(store);
/// # let id = idem::RequestId::new(idem::Scope::account("A7"), "create_order", "K1")?;
/// ledger.execute(&id, "FILTER-5", async |_| Ok::<_, Error>(1)).await?;
///
/// let advice = match ledger.execute(&id, "PUMP-2", async |_| Ok(2)).await {
///     Ok(_) => "done",
///     Err(Error::PayloadMismatch { .. }) => "that key belongs to another order",
///     Err(error) if error.is_retryable() => "send the same key again",
///     Err(error) => return Err(error.into()),
/// };
/// assert_eq!(advice, "that key belongs to another order");
/// # Ok(()) }
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key belongs to another payload. The first request stands.
    #[error(
        "key {:?} was already used for a different {} payload, and that first request stands; resend it or look it up, and use a new key only if you want a second request as well",
        id.key(), id.operation()
    )]
    PayloadMismatch {
        /// The request.
        id: RequestId,
    },

    /// Another attempt with this key had not finished when the wait ran out.
    #[error("an earlier attempt with key {:?} is still running; send the same key again shortly", id.key())]
    InProgress {
        /// The request.
        id: RequestId,
    },

    /// The key is too old to be answered, or its result was erased. It will not run again.
    #[error("key {:?} has expired, so its result is gone; find out what became of the request before sending it under a new key", id.key())]
    Expired {
        /// The request.
        id: RequestId,
        /// What the handler gave to [`Tx::set_reference`](crate::Tx::set_reference).
        reference: Option<String>,
        /// When it was recorded. With `None` the key is older than what the ledger remembers, and the
        /// request may or may not have happened.
        created_at: Option<SystemTime>,
        /// When its result expired.
        expired_at: Option<SystemTime>,
    },

    /// The key was voided before any attempt committed.
    #[error("key {:?} was voided, and its request did not happen; use a new key if it is still wanted", id.key())]
    Voided {
        /// The request.
        id: RequestId,
    },

    /// A job, or a request whose handler [ended its transaction](Self::TransactionEnded), is held
    /// until an operator [resolves](crate::Ledger::resolve) it.
    #[error("the request with key {:?} is held for an operator, who can look up why; do not send it under a new key", id.key())]
    NeedsReconciliation {
        /// The request.
        id: RequestId,
    },

    /// A job ended in failure, for good. The steps that it had finished stand.
    #[error("the job with key {:?} failed for good; look it up for the reason and the steps that it finished", id.key())]
    JobFailed {
        /// The request.
        id: RequestId,
        /// What the job, or the operator, gave as the reason.
        reason: String,
    },

    /// A job stopped part-way. A worker or a retry will resume it.
    #[error("the job with key {:?} stopped part-way; a worker will resume it, or send the same key again in {retry_after:.0?}", id.key())]
    JobInterrupted {
        /// The request.
        id: RequestId,
        /// How long until it can be resumed.
        retry_after: Duration,
        /// What stopped it.
        source: Source,
    },

    /// A resolution does not fit what is held, and changed nothing.
    #[error("it cannot be resolved that way: {reason}")]
    Unresolvable {
        /// Why not.
        reason: &'static str,
    },

    /// The id names no job that has yet to end, so nothing was cancelled.
    #[error("it cannot be cancelled: {reason}")]
    NotCancellable {
        /// Why not.
        reason: &'static str,
    },

    /// An action with this [id](crate::Ledger::with_action_id) is already recorded.
    #[error("this action was already made, so nothing was changed")]
    ActionRepeated,

    /// The wait ran out behind other requests, a full pool or a migration.
    #[error("the database is busy with other work; send the same key again shortly")]
    StoreBusy,

    /// The handler ran past the hold limit, and was rolled back.
    #[error(
        "the handler kept its key for over {limit:?} and was rolled back; send the same key again, or raise the hold limit"
    )]
    HeldTooLong {
        /// The limit that it passed.
        limit: Duration,
    },

    /// A handler called the ledger for a write, which could not commit with the handler's own.
    ///
    /// A handler may read through the ledger, and get replays from it. Inside `execute_in` it may
    /// also call `execute_in` on the same transaction. Inside `execute` on sqlx, it may do that on a
    /// transaction from `tx.begin()`.
    ///
    /// The ledger cannot tell that a call comes from a task that the handler spawned, or from code
    /// that has an [`Attempt`](crate::Attempt).
    #[error("a handler called the ledger for a write that cannot commit with its own (key {:?}); enqueue a follow-up that makes the call, use execute_in on the handler's transaction, or call the ledger after the handler has returned", id.key())]
    Nested {
        /// The inner request, or the handler's own if the call names none.
        id: RequestId,
    },

    /// The database refused to commit. Nothing was stored, and the key is free.
    #[error(fmt = commit_rejected)]
    CommitRejected {
        /// Whether the cause passes by itself, as a serialisation failure does.
        retryable: bool,
        /// What the database said.
        source: Source,
    },

    /// The commit was sent and no verdict came back, or a synchronous standby has not confirmed it.
    /// The request may or may not have happened.
    #[error(fmt = commit_unknown)]
    CommitUnknown {
        /// How the verdict was lost.
        source: Source,
    },

    /// Your own transaction, which [`execute_in`](crate::Ledger::execute_in) joined, cannot go on.
    /// It conflicts with another, or it is not certain that the request was undone.
    #[error(fmt = retry_transaction)]
    RetryTransaction {
        /// What the database said.
        source: Source,
    },

    /// The handler sent its own `COMMIT` or `ROLLBACK`, and no receipt was stored. If what it wrote
    /// afterwards may have been, the key is now [held](Self::NeedsReconciliation).
    #[error(
        "the transaction ended inside the handler, so no receipt was stored; remove the handler's COMMIT or ROLLBACK, pass on its database errors, and look up whether the key is held"
    )]
    TransactionEnded,

    /// The transaction [ended](Self::TransactionEnded) inside the handler, whose later writes may be
    /// stored, and the key could not be held. A retry may carry the request out again, or has.
    #[error(fmt = key_not_held)]
    KeyNotHeld {
        /// The request.
        id: RequestId,
        /// Why not.
        source: Source,
    },

    /// A part of a request id breaks the rules.
    #[error("the {part} is not valid: {reason}")]
    InvalidId {
        /// Which part, such as `"key"` or `"account"`.
        part: &'static str,
        /// The rule that it breaks.
        reason: &'static str,
    },

    /// Some other name or text that was passed breaks the rules.
    ///
    /// A batch that is too long gets this too, as does `execute_in` on a connection in no transaction.
    #[error("the {what} is not valid: {reason}")]
    InvalidArgument {
        /// Which one, such as `"reference"`.
        what: &'static str,
        /// The rule that it breaks.
        reason: &'static str,
    },

    /// The payload has no canonical form.
    #[error("the payload cannot be fingerprinted: {reason}")]
    InvalidPayload {
        /// The rule that it breaks.
        reason: &'static str,
    },

    /// What the handler produced could not be read back as the same value, so it was not stored.
    ///
    /// Before the commit, idem decodes each result, job's payload and step's result. It compares that
    /// with the original by what their `Serialize` shows. If a step's result differs, the job is held.
    ///
    /// | outcome | when |
    /// |---|---|
    /// | Stored | Floats, absent fields, `Value` and `RawValue`, and maps, sets and heaps in any order. |
    /// | Refused | An untagged variant that would decode as an earlier one. A field that `skip_deserializing` or a one-way rename would change. `Some(())`, `Some(None)` or `Some(Value::Null)`, which would be `None`. A `Vec` that would be reordered. NaN or an infinity. More than 127 levels. |
    /// | Not compared | A `#[serde(skip)]` field, which has its default in the first answer too. Untagged variants that show serde the same fields and types, unless the enum is the whole value: give those a tag. The content of a value whose `Serialize` writes something else each time, as one that encrypts does. |
    ///
    /// A follow-up, a reference or a topic that breaks the rules gets this error too.
    #[error("the {what} cannot be stored: {reason}")]
    Unstorable {
        /// What was refused.
        what: Content,
        /// The rule that it breaks.
        reason: &'static str,
    },

    /// Something is larger, as JSON, than the size limit.
    #[error(
        "the {what} is larger than the limit of {limit} bytes; send less, or raise the size limit"
    )]
    TooLarge {
        /// What was refused.
        what: Content,
        /// The limit, in bytes.
        limit: usize,
    },

    /// The request did happen, but its stored result does not fit the type asked for.
    #[error("the request with key {:?} did happen, but its stored result does not decode as {expected}; make that type accept the stored form, and do not use a new key", id.key())]
    UnreadableResult {
        /// The request.
        id: RequestId,
        /// The type that was asked for.
        expected: &'static str,
    },

    /// The ledger's tables are missing, or belong to another version of idem.
    /// They are also refused under row-level security.
    #[error("{problem}")]
    Schema {
        /// What is wrong, and the fix.
        problem: String,
    },

    /// The database failed or could not be reached.
    #[error(fmt = store_failure)]
    Store {
        /// Whether the cause may pass by itself, as a lost connection does.
        retryable: bool,
        /// The driver's error.
        source: Source,
    },
}

fn commit_rejected(retryable: &bool, source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "the commit was rejected and nothing was stored{}", advice(*retryable))?;
    causes(source, f)
}

fn commit_unknown(source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("the commit may or may not have happened (send the same key again to find out)")?;
    causes(source, f)
}

fn retry_transaction(source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.write_str("the transaction cannot go on (roll back, and retry the whole transaction)")?;
    causes(source, f)
}

fn key_not_held(id: &RequestId, source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(
        f,
        "the transaction ended inside the handler, and key {:?} could not be held (look for what the handler wrote before you send it again)",
        id.key()
    )?;
    causes(source, f)
}

fn store_failure(retryable: &bool, source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "the database failed{}", advice(*retryable))?;
    causes(source, f)
}

fn advice(retryable: bool) -> &'static str {
    if retryable { " (it is safe to try again)" } else { "" }
}

/// Writes the causes, but only under `{:#}`, since a reporter that walks the sources would print
/// them twice.
fn causes(source: &Source, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    if f.alternate() {
        chain(&**source).try_for_each(|cause| write!(f, ": {cause}"))
    } else {
        Ok(())
    }
}

/// An error and its first few causes.
pub(crate) fn chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source()).take(9)
}

impl Error {
    /// A name for the variant that never changes, for logs, metrics and API responses.
    ///
    /// | variant | code | [retryable](Self::is_retryable) |
    /// |---|---|---|
    /// | `PayloadMismatch` | `request_key_reused` | no |
    /// | `InProgress` | `in_progress` | yes |
    /// | `Expired` | `expired` | no |
    /// | `Voided` | `voided` | no |
    /// | `NeedsReconciliation` | `needs_reconciliation` | no |
    /// | `JobFailed` | `job_failed` | no |
    /// | `JobInterrupted` | `job_interrupted` | yes |
    /// | `Unresolvable` | `unresolvable` | no |
    /// | `NotCancellable` | `not_cancellable` | no |
    /// | `ActionRepeated` | `action_repeated` | no |
    /// | `StoreBusy` | `store_busy` | yes |
    /// | `HeldTooLong` | `held_too_long` | yes |
    /// | `Nested` | `nested_request` | no |
    /// | `CommitRejected` | `commit_rejected` | if the failure is transient |
    /// | `CommitUnknown` | `commit_unknown` | yes |
    /// | `RetryTransaction` | `retry_transaction` | yes |
    /// | `TransactionEnded` | `transaction_ended` | no |
    /// | `KeyNotHeld` | `key_not_held` | no |
    /// | `InvalidId` | `invalid_id` | no |
    /// | `InvalidArgument` | `invalid_argument` | no |
    /// | `InvalidPayload` | `invalid_payload` | no |
    /// | `Unstorable` | `unstorable` | no |
    /// | `TooLarge` | `too_large` | no |
    /// | `UnreadableResult` | `unreadable_result` | no |
    /// | `Schema` | `schema_mismatch` | no |
    /// | `Store` | `store_failure` | if the failure is transient |
    pub fn code(&self) -> &'static str {
        match self {
            Self::PayloadMismatch { .. } => "request_key_reused",
            Self::InProgress { .. } => "in_progress",
            Self::Expired { .. } => "expired",
            Self::Voided { .. } => "voided",
            Self::NeedsReconciliation { .. } => "needs_reconciliation",
            Self::JobFailed { .. } => "job_failed",
            Self::JobInterrupted { .. } => "job_interrupted",
            Self::Unresolvable { .. } => "unresolvable",
            Self::NotCancellable { .. } => "not_cancellable",
            Self::ActionRepeated => "action_repeated",
            Self::StoreBusy => "store_busy",
            Self::HeldTooLong { .. } => "held_too_long",
            Self::Nested { .. } => "nested_request",
            Self::CommitRejected { .. } => "commit_rejected",
            Self::CommitUnknown { .. } => "commit_unknown",
            Self::RetryTransaction { .. } => "retry_transaction",
            Self::TransactionEnded => "transaction_ended",
            Self::KeyNotHeld { .. } => "key_not_held",
            Self::InvalidId { .. } => "invalid_id",
            Self::InvalidArgument { .. } => "invalid_argument",
            Self::InvalidPayload { .. } => "invalid_payload",
            Self::Unstorable { .. } => "unstorable",
            Self::TooLarge { .. } => "too_large",
            Self::UnreadableResult { .. } => "unreadable_result",
            Self::Schema { .. } => "schema_mismatch",
            Self::Store { .. } => "store_failure",
        }
    }

    /// Whether to send the same request again, with the same key.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::InProgress { .. }
            | Self::JobInterrupted { .. }
            | Self::StoreBusy
            | Self::RetryTransaction { .. }
            | Self::HeldTooLong { .. }
            | Self::CommitUnknown { .. } => true,
            Self::CommitRejected { retryable, .. } | Self::Store { retryable, .. } => *retryable,
            _ => false,
        }
    }
}

/// The kinds of data that the ledger stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Content {
    /// What the caller sent.
    Payload,
    /// What the handler returned.
    Result,
    /// What support searches by.
    Reference,
    /// What the handler enqueued.
    FollowUp,
    /// All the requests of one [`execute_batch`](crate::Ledger::execute_batch).
    Batch,
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Payload => "payload",
            Self::Result => "result",
            Self::Reference => "reference",
            Self::FollowUp => "follow-up",
            Self::Batch => "batch",
        })
    }
}
