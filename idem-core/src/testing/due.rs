//! Doing a relay's or a worker's due work now, one piece at a time.

use std::collections::HashSet;

use crate::background::note;
use crate::jobs::Worker;
use crate::model::{Delivery, Error};
use crate::outbox::Relay;
use crate::store::{CHUNK_ROWS, JobStore, OutboxStore};

/// Where to give up, since each delivery or job may start another for ever.
const MOST: usize = 100_000;

/// What came of the work that was due.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use = "check that nothing failed"]
#[non_exhaustive]
pub struct Report {
    /// How many follow-ups were delivered, or jobs completed.
    pub done: usize,
    /// A sentence for each of the others, which names it and gives its error.
    pub failed: Vec<String>,
}

impl Report {
    fn check_size(&self, what: &'static str) -> Result<(), Error> {
        let reason = "its work was still making more work after 100,000 pieces";
        if self.done + self.failed.len() < MOST {
            Ok(())
        } else {
            Err(Error::InvalidArgument { what, reason })
        }
    }
}

/// Delivers the due follow-ups of the relay's topics, and those that become due as a result, until
/// there are none. One that fails is tried once; [`advance`](super::advance) past its pause to try
/// it again.
///
/// # Errors
/// The database's failure, or 100,000 deliveries with no end.
pub async fn deliver_due<S: OutboxStore>(relay: &Relay<S>) -> Result<Report, Error> {
    let (mut report, mut retries) = (Report::default(), Vec::new());
    while let Some((topic, settlement)) = relay.deliver_one().await? {
        match &settlement.error {
            Some(error) => report.failed.push(format!("{topic:?} {}: {error}", settlement.id)),
            None => report.done += usize::from(settlement.sent),
        }
        // A failed one is settled only at the end. Until then its lease keeps it from being tried
        // again in this call, however short its pause.
        if settlement.state == Delivery::Pending {
            retries.push(settlement);
        } else {
            relay.settle_one(settlement).await?;
        }
        report.check_size("relay")?;
    }
    for settlement in retries {
        relay.settle_one(settlement).await?;
    }
    Ok(report)
}

/// Runs the due and the woken jobs of the worker's operations, and those that they start, each once
/// and as far as it goes. One that stops short is in [`Report::failed`]; [`advance`](super::advance) past its
/// pause to resume it.
///
/// The wait of [`absent_after`](crate::Remote::absent_after) goes by the store's clock here.
///
/// # Errors
/// The database's failure, or 100,000 jobs with no end.
pub async fn run_due_jobs<S: JobStore>(worker: &Worker<S>) -> Result<Report, Error> {
    let (mut report, mut seen) = (Report::default(), HashSet::new());
    let wakes = worker.wakes();
    loop {
        report.failed.extend(deliver_due(&wakes).await?.failed);
        wakes.clean_up().await;
        // A job that stopped short may be due again and listed first, so ask for that many more.
        let mut due = worker.due(CHUNK_ROWS + report.failed.len() as u32).await?;
        due.retain(|id| seen.insert(id.clone()));
        if due.is_empty() {
            return Ok(report);
        }
        for id in due {
            let why = match worker.run_one(&id).await {
                Ok(completed) => {
                    report.done += usize::from(completed);
                    continue;
                }
                Err(Error::JobFailed { reason, .. }) => format!("failed: {reason}"),
                Err(Error::JobInterrupted { source, .. }) => format!("stopped: {}", note(&*source)),
                Err(Error::NeedsReconciliation { .. }) => {
                    format!("held: {}", worker.note(&id).await?)
                }
                Err(error) => return Err(error),
            };
            report.failed.push(format!("{:?} {:?} {why}", id.operation(), id.key()));
        }
        report.check_size("worker")?;
    }
}
