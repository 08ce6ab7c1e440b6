//! The groups of cases. A new group is a file that starts with `cases!`, and its name in both
//! lists here. A helper that can fail returns its body through `step`.

pub mod batches;
pub mod batches_forget;
pub mod cancellation;
pub mod concurrency;
pub mod content;
pub mod duplicate;
pub mod durability;
pub mod enqueue;
pub mod enqueue_savepoints;
pub mod erase;
pub mod escapes;
pub mod forget;
pub mod history;
pub mod identity;
pub mod job_crashes;
pub mod job_retention;
pub mod jobs;
pub mod joining;
pub mod joining_batches;
pub mod joining_forget;
pub mod lines;
pub mod listing;
pub mod locking;
pub mod lookup;
pub mod mismatch;
pub mod nesting;
pub mod outbox;
pub mod outwaiting;
pub mod relay;
pub mod retention;
pub mod rollback;
pub mod savepoints;
pub mod sharing;
pub mod sweep;
pub mod unsettled;
pub mod void;
mod warehouse;

pub use crate::modes::Mode;

groups! {
    duplicate,
    mismatch,
    identity,
    content,
    rollback,
    escapes,
    cancellation,
    concurrency,
    locking,
    durability,
    nesting,
    retention,
    lookup,
    void,
    sharing,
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
    lines,
    relay,
    unsettled,
    history,
    joining,
    joining_forget,
    batches,
    batches_forget,
    joining_batches,
    ; not in the suite: outwaiting
}

/// What every file of cases uses.
mod prelude {
    pub(super) use std::sync::Arc;
    pub(super) use std::time::Duration;

    pub(super) use idem_core::store::{IdempotencyStore, JobStore, Receipt, RecordStore};
    pub(super) use idem_core::{RequestId, Scope, State};

    pub(super) use crate::expect::{Answer, Expect, HANDLER_ERROR};
    pub(super) use crate::history::{DAY, Jobs, OVER_A_PAGE, Records, dated_key, day, uuid};
    pub(super) use crate::modes::{Act, Act::*, Call, Gate, Mode, Order, QUANTITY};
    pub(super) use crate::polling::{
        MILLISECOND, MOMENT, When, drop_after, ends_at_once, patience, spawn_waiting, until,
    };
    pub(super) use crate::shop::{RETRIES, Shop, aborted, id, key, patient};
    pub(super) use crate::step::step;
    pub(super) use crate::{BatchFixture, Fault, Fixture, JoinFixture, Result};
}
