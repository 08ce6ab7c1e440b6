//! The groups of cases. A new group is a file that starts with `cases!`, and its name here.

groups! {
    duplicate,
    mismatch,
    identity,
    content,
    rollback,
    cancellation,
    concurrency,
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

mod warehouse;

/// What every file of cases uses.
mod prelude {
    pub(super) use std::time::Duration;

    pub(super) use idem_core::store::{IdempotencyStore, JobStore, RecordStore};
    pub(super) use idem_core::{RequestId, Scope, State};

    pub(super) use crate::expect::{Answer, Expect, HANDLER_ERROR};
    pub(super) use crate::history::{
        DAY, Jobs, MILLISECOND, OVER_A_BATCH, Records, dated_key, day, uuid,
    };
    pub(super) use crate::shop::{MOMENT, QUANTITY, RETRIES, Shop, aborted, id, key, patience};
    pub(super) use crate::{Fault, Fixture, Result};
}
