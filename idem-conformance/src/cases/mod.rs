//! The groups of cases. A new group is a file that starts with `cases!`, and its name here.
//! A helper that can fail returns its body through `step`.

groups! {
    duplicate,
    mismatch,
    identity,
    content,
    rollback,
    cancellation,
    concurrency,
    locking,
    durability,
    nesting,
    retention,
    lookup,
    void,
    savepoints,
    sweep,
    erase,
    listing,
    forget,
    jobs,
    job_retention,
    job_crashes,
    enqueue,
    enqueue_savepoints,
    outbox,
    relay,
    unsettled,
}

pub mod outwaiting;
mod warehouse;

/// What every file of cases uses.
mod prelude {
    pub(super) use std::time::Duration;

    pub(super) use idem_core::store::{IdempotencyStore, JobStore, Receipt, RecordStore};
    pub(super) use idem_core::{RequestId, Scope, State};

    pub(super) use crate::expect::{Answer, Expect, HANDLER_ERROR};
    pub(super) use crate::history::{
        DAY, Jobs, MILLISECOND, OVER_A_BATCH, Records, dated_key, day, uuid,
    };
    pub(super) use crate::polling::{MOMENT, ends_at_once, spawn_waiting};
    pub(super) use crate::shop::{QUANTITY, RETRIES, Shop, aborted, id, key, patience, patient};
    pub(super) use crate::step::step;
    pub(super) use crate::{Fault, Fixture, Result};
}
