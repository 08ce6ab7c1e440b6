//! What retention and support need from a backend.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::{Header, IdempotencyStore, async_trait};
use crate::model::{Error, RequestId, Scope, State};

/// Finds and changes records in chunks, and keeps each operation's
/// [horizon](super::Extras::horizon). Each call is one short transaction, and fails with
/// [`Error::StoreBusy`] when its `deadline` passes.
#[async_trait]
pub trait RecordStore: IdempotencyStore {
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
    /// The records stored with this state in the account of `after`, by id.
    State {
        /// Running, held, failed or voided, so an index can leave out the two common states.
        state: State,
        /// The id to start after.
        after: &'a RequestId,
    },
    /// As `State`, in every account.
    StateAnywhere {
        /// Running, held or failed.
        state: State,
        /// The id to start after.
        after: &'a RequestId,
    },
    /// The records in the account of `before`, newest first, and then by falling id.
    Newest {
        /// The time of creation and the id to start after, which need not be a record's.
        before: (SystemTime, &'a RequestId),
    },
    /// The records that [`Change::Expire`] applies to, by deadline.
    Lapsed {
        /// The earliest deadline to report.
        from: SystemTime,
    },
}

/// One chunk of records.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// The records, in the selection's order.
    pub entries: Vec<Entry>,
    /// The database's time.
    pub now: SystemTime,
}

impl Scan {
    /// A chunk that was read at `now`.
    pub fn new(entries: Vec<Entry>, now: SystemTime) -> Self {
        Self { entries, now }
    }
}

/// A record without its contents.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Entry {
    /// Its id, from [`stored_id`].
    pub id: RequestId,
    /// Its header.
    pub header: Header,
    /// About how many bytes its contents take, so that the ledger can keep each change short.
    pub bytes: u64,
    /// How many of its follow-ups are pending or dead. Leave out the ledger's own, whose topics start
    /// with U+0001: no operator can see or skip those.
    pub unsettled: u64,
    /// Its fingerprint, by which a list marks equal payloads.
    pub fingerprint: Option<Vec<u8>>,
}

impl Entry {
    /// An entry with these values, and no fingerprint.
    pub fn new(id: RequestId, header: Header, bytes: u64, unsettled: u64) -> Self {
        Self { id, header, bytes, unsettled, fingerprint: None }
    }
}

/// What to do to a record. It may have changed since it was scanned, so test the condition under
/// its lock. A *tombstone* has a header, and no contents or job's journal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// If it is completed or failed and has no deadline, give it one this long after its creation.
    Stamp(Duration),
    /// If it is completed or failed and its deadline is not after now, make it an expired
    /// tombstone.
    Expire,
    /// If it is completed or failed, make it an expired tombstone whose deadline is now, or earlier if it was.
    /// If it is or becomes one, its settled follow-ups lose their errors and who retried them.
    Erase,
    /// If it is expired or voided, or its deadline is not after now, delete it with its follow-ups,
    /// unless any of those counts as [`Entry::unsettled`].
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
