//! What retention, support and jobs need from a backend.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Deadlines, Header, IdempotencyStore, Reading, async_trait};
use crate::{Error, RequestId, Scope};

/// Finds and changes records in batches. A call with a `deadline` is one short transaction, and fails with
/// [`Error::StoreBusy`] when that passes.
#[async_trait]
pub trait RecordStore: IdempotencyStore {
    /// Opens a transaction that keeps every other writer from the id's record, and reads that record
    /// as last committed. It ends as a claim's does, and gives up at [`Deadlines::store`].
    async fn lock(
        &self,
        id: &RequestId,
        deadlines: Deadlines,
    ) -> Result<(Self::Transaction, Reading), Error>;

    /// The first `limit` committed records of the selection, at a cost that does not grow with the
    /// table. It writes nothing and waits on no writer.
    async fn scan(
        &self,
        selection: Selection<'_>,
        limit: u32,
        deadline: Instant,
    ) -> Result<Scan, Error>;

    /// Makes the change to each of these records that meets its condition, and says how many did.
    /// The ids come sorted: lock them in that order.
    async fn change(
        &self,
        change: Change,
        ids: &[RequestId],
        deadline: Instant,
    ) -> Result<u64, Error>;

    /// Commits `to` as the operation's horizon, unless it has a later one.
    async fn raise_horizon(
        &self,
        operation: &str,
        to: SystemTime,
        deadline: Instant,
    ) -> Result<(), Error>;
}

/// Which records to scan. Ids sort by account, user, operation and key, byte for byte.
#[derive(Debug, Clone, Copy)]
pub enum Selection<'a> {
    /// Every record, by id.
    All {
        /// The id to start after, which need not have a record.
        after: &'a RequestId,
    },
    /// The records with this reference in the account of `after`, by id.
    Reference {
        /// The reference.
        reference: &'a str,
        /// The id to start after.
        after: &'a RequestId,
    },
    /// The records that [`Change::Expire`] applies to, by deadline.
    Lapsed {
        /// The earliest deadline to report.
        from: SystemTime,
    },
    /// The running and held jobs, by id.
    Unfinished {
        /// The id to start after.
        after: &'a RequestId,
    },
    /// The records whose [`Header::due_at`] is not after now, or whose [`Header::due_set_at`] is,
    /// earliest due first.
    Due {
        /// Their operation.
        operation: &'a str,
    },
}

/// One batch of records.
#[derive(Debug, Clone)]
pub struct Scan {
    /// The records, in the selection's order.
    pub entries: Vec<Entry>,
    /// The database's time.
    pub now: SystemTime,
}

/// A record without its contents.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Its id, from [`stored_id`].
    pub id: RequestId,
    /// Its header.
    pub header: Header,
    /// About how many bytes its contents take, so that batches can be kept short.
    pub bytes: u64,
    /// How many of its follow-ups are pending or dead.
    pub unsettled: u64,
}

/// What to do to a record. It may have changed since it was scanned, so test the condition while
/// holding its lock. A *tombstone* has a header and no contents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// If it is completed or failed and has no deadline, give it one this long after its creation.
    Stamp(Duration),
    /// If its deadline is not after now and it is not stored as expired, make it an expired
    /// tombstone.
    Expire,
    /// If it is completed or failed, make it an expired tombstone whose deadline is now, or earlier if it was.
    Erase,
    /// If it is held and has no journal, delete it.
    Release {
        /// A record created at another time is not the one that the operator saw, and stays.
        created_at: SystemTime,
    },
    /// If it is expired or voided, or its deadline is not after now, delete it with its follow-ups,
    /// unless any of those is unsettled.
    Delete {
        /// A record created after this is not the one that was scanned, and stays.
        created_by: SystemTime,
    },
}

/// An id from its stored account, user, operation and key. They are not checked, so that one odd
/// row cannot stop every scan.
pub fn stored_id([account, user, operation, key]: [String; 4]) -> RequestId {
    let scope = if user.is_empty() { Scope::account(account) } else { Scope::user(account, user) };
    RequestId::of(scope, operation, key)
}
