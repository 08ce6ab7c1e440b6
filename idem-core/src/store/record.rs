//! A request as it is written and as it is read.

use std::time::{Duration, SystemTime};

use super::{Extras, NewAction};
use crate::model::{RequestId, State};

/// What commits together with the handler's writes. Store the bytes as they are.
#[derive(Clone)]
#[non_exhaustive]
pub struct Receipt {
    /// The id that was claimed.
    pub id: RequestId,
    /// The state to store.
    pub state: State,
    /// What support searches by.
    pub reference: Option<String>,
    /// How long from now, or from the claim, until the result expires.
    pub keep: Option<Duration>,
    /// The payload's fingerprint, with its scheme number.
    pub fingerprint: Option<Vec<u8>>,
    /// The handler's result.
    pub result: Option<Vec<u8>>,
    /// The canonical payload, if the operation keeps it.
    pub payload: Option<Vec<u8>>,
    /// The jobs that the handler started, for a [`JobStore`](super::JobStore) to store with it.
    pub jobs: Vec<StartedJob>,
    /// The operator's action that made this write, for a [`HistoryStore`](super::HistoryStore) to
    /// store with it.
    pub action: Option<NewAction>,
}

/// A job to store as a running record, which is due now and has no deadline or checkpoints.
#[derive(Clone)]
#[non_exhaustive]
pub struct StartedJob {
    /// Its id, in its receipt's account. The key is new, so nothing else has it or is claiming it.
    pub id: RequestId,
    /// Its reference.
    pub reference: Option<String>,
    /// Its fingerprint.
    pub fingerprint: Vec<u8>,
    /// Its canonical payload, if the operation keeps it.
    pub payload: Option<Vec<u8>>,
    /// Its first journal.
    pub journal: Vec<u8>,
    /// As [`JobUpdate::version`](super::JobUpdate::version).
    pub version: u32,
}

impl Receipt {
    /// A receipt with nothing but its state.
    pub fn new(id: &RequestId, state: State) -> Self {
        let (id, reference, keep, jobs) = (id.clone(), None, None, Vec::new());
        let (fingerprint, result, payload, action) = (None, None, None, None);
        Self { id, state, reference, keep, fingerprint, result, payload, jobs, action }
    }
}

/// What a store saw for one id, at one moment.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reading {
    /// The committed record, if any.
    pub record: Option<Record>,
    /// The database's time.
    pub now: SystemTime,
    /// What the store's optional traits add.
    pub extras: Extras,
}

impl Reading {
    /// A reading with no extras.
    pub fn new(record: Option<Record>, now: SystemTime) -> Self {
        Self { record, now, extras: Extras::default() }
    }
}

/// A stored request.
#[derive(Clone)]
#[non_exhaustive]
pub struct Record {
    /// What a tombstone keeps.
    pub header: Header,
    /// The receipt's fingerprint.
    pub fingerprint: Option<Vec<u8>>,
    /// The receipt's result.
    pub result: Option<Vec<u8>>,
    /// The receipt's payload.
    pub payload: Option<Vec<u8>>,
}

impl Record {
    /// A record with these contents.
    pub fn new(
        header: Header,
        fingerprint: Option<Vec<u8>>,
        result: Option<Vec<u8>>,
        payload: Option<Vec<u8>>,
    ) -> Self {
        Self { header, fingerprint, result, payload }
    }
}

/// The part of a record that outlives its result. Times are the database's, to the millisecond.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Header {
    /// The state as stored, whether or not the deadline has passed.
    pub state: State,
    /// The receipt's reference.
    pub reference: Option<String>,
    /// When the record was first written.
    pub created_at: SystemTime,
    /// The deadline, if the record has one.
    pub expires_at: Option<SystemTime>,
}

impl Header {
    /// A header with these values.
    pub fn new(
        state: State,
        reference: Option<String>,
        created_at: SystemTime,
        expires_at: Option<SystemTime>,
    ) -> Self {
        Self { state, reference, created_at, expires_at }
    }
}
