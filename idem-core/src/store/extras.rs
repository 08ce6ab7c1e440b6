//! What the optional traits add to a reading.

use std::time::SystemTime;

use crate::model::FollowUp;

/// What a store with optional traits saw beside the record. One without them leaves it empty.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Extras {
    /// A [`RecordStore`](super::RecordStore) reports the operation's horizon wherever there is no
    /// record. Read it with the record or after it, and for a won claim after winning: an earlier
    /// one would let a key that was just forgotten run again.
    pub horizon: Option<SystemTime>,
    /// An [`OutboxStore`](super::OutboxStore) reports the request's follow-ups in order, from
    /// [`read`](super::IdempotencyStore::read).
    pub follow_ups: Vec<FollowUp>,
    /// A [`JobStore`](super::JobStore) reports the record's job, if it has a journal.
    pub job: Option<StoredJob>,
}

/// What is stored of a job beside its record.
#[derive(Clone)]
#[non_exhaustive]
pub struct StoredJob {
    /// The last [`JobUpdate::journal`](super::JobUpdate::journal).
    pub journal: Vec<u8>,
    /// Its due time, while it is running.
    pub due: Option<Due>,
    /// Its checkpoints by position. Only [`read`](super::IdempotencyStore::read) and a lock for
    /// [`Detail::Checkpoints`](super::Detail::Checkpoints) need report them.
    pub checkpoints: Vec<Vec<u8>>,
}

impl StoredJob {
    /// A job, without its checkpoints.
    pub fn new(journal: Vec<u8>, due: Option<Due>) -> Self {
        Self { journal, due, checkpoints: Vec::new() }
    }
}

/// When a running job may be taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Due {
    /// The end of its lease or its pause.
    pub from: SystemTime,
    /// When that was set. If this is in the future, the clock has stepped back since.
    pub set_at: SystemTime,
}

impl Due {
    /// Both are the database's times.
    pub fn new(from: SystemTime, set_at: SystemTime) -> Self {
        Self { from, set_at }
    }

    /// Whether the job is due, or its due time has to be set again.
    pub fn needs_a_look(self, now: SystemTime) -> bool {
        self.from <= now || now < self.set_at
    }
}
