//! The ledger and the jobs, which every handler needs.

use std::time::Duration;

use idem_core::{Job, Ledger};

use super::jobs::{checkout, payout, refund};
use super::relays::FAILURES;
use super::replies::Placed;
use super::stores::Store;
use crate::drill::flaws::Flaw;
use crate::drill::messages::{Order, SetUp};

// Short, so that a fault is soon over. A busy machine makes them run out, which is one more fault.
const WAIT: Duration = Duration::from_millis(250);
const HOLD_LIMIT: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(1);
const BACKOFF: Duration = Duration::from_millis(10);
const BRIEF_WINDOW: Duration = Duration::from_millis(200);

pub struct Shop<S> {
    pub ledger: Ledger<S>,
    pub checkout: Job<S, Order, Placed>,
    pub refund: Job<S, Order, Placed>,
    pub payout: Job<S, Order, Placed>,
    pub flaw: Option<Flaw>,
    pub database: String,
}

impl<S: Store> Shop<S> {
    pub fn new(store: S, SetUp { flaw, database, .. }: SetUp) -> Self {
        let ledger = Ledger::new(store).with_wait(WAIT).with_hold_limit(HOLD_LIMIT);
        let quick = |job: Job<S, Order, Placed>| job.with_lease(LEASE).with_backoff(BACKOFF);
        let tireless = |job| quick(job).with_attempts(u32::MAX).with_failure_topic(FAILURES);
        Self {
            ledger: ledger.with_retention_for("brief", BRIEF_WINDOW),
            checkout: tireless(Job::new("checkout", move |steps, order| {
                checkout(steps, order, flaw)
            })),
            refund: tireless(Job::new("refund", refund)),
            payout: quick(Job::new("payout", payout)).with_attempts(2),
            flaw,
            database,
        }
    }
}

/// Adds a row's follow-ups and its errand to `$request`, and gives its result. It is a macro since
/// `Tx`, `Joined` and `Fresh` have the same methods, but no trait for them.
macro_rules! add_to {
    ($request:expr, $shop:expr, $row:expr, $began:expr) => {{
        use crate::drill::messages::Errand;
        for (topic, pick, schedule) in $row.follow_ups($began, $shop.flaw) {
            $request.enqueue_with(topic, &pick, schedule)?;
        }
        let mut placed = Placed::by(&$row);
        match $row.order.errand {
            Some(Errand::Start(_)) => {
                // The job takes this reference, which tells the auditor which attempt started it.
                $request.set_reference($row.mark.to_string())?;
                placed.refund = Some($request.start_job(&$shop.refund, &$row.order)?.key().into());
            }
            Some(Errand::Wake { job, .. }) => {
                let (scope, key) = (
                    crate::drill::worker::replies::id($row.order)?.scope().clone(),
                    uuid::Uuid::from_bytes(job),
                );
                $request.wake_job(&idem_core::RequestId::new(scope, "refund", key.to_string())?)?;
            }
            None => {}
        }
        placed
    }};
}
pub(super) use add_to;
