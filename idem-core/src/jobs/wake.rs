//! Cutting a job's pause short.
//!
//! A request that locked the job's record could deadlock with the job's steps. So a wake travels as
//! a follow-up on a topic of the ledger's own, and a worker applies it.

use std::time::Duration;

use super::draft::{Locked, Next};
use crate::encoding;
use crate::ledger::Ledger;
use crate::model::{Content, Error, RequestId, new_key, wake_topic};
use crate::outbox::{Message, Relay};
use crate::store::{Detail, Enqueued, JobStore, stored_id};

/// A wake fails while a local step has the job's lock. The first pause is short, so that the wake
/// is applied soon after the step ends.
const FIRST_PAUSE: Duration = Duration::from_millis(1);

/// A wake, in a line of its own.
pub(super) fn follow_up(job: &RequestId) -> Result<Enqueued, Error> {
    let body = encoding::to_json(&job.parts(), Content::FollowUp, usize::MAX)?;
    let wake = Enqueued::new(new_key(), wake_topic(job.operation()), body);
    Ok(Enqueued { delay: Some(Duration::ZERO), ..wake })
}

/// Applies the wakes of these operations' jobs. Their attempts never run out, since no list would
/// show an operator a dead wake.
pub(super) fn relay<'a, S: JobStore>(
    ledger: &Ledger<S>,
    operations: impl Iterator<Item = &'a String>,
) -> Relay<S> {
    let relay = Relay::new(ledger).with_attempts(u32::MAX).with_backoff(FIRST_PAUSE);
    operations.fold(relay.with_history(Duration::ZERO), |relay, operation| {
        let ledger = ledger.clone();
        relay.topic(wake_topic(operation), move |wake: Message<[String; 4]>| {
            let ledger = ledger.clone();
            async move {
                let applied = apply(&ledger, &stored_id(wake.body)).await;
                if let Some(error) =
                    applied.as_ref().err().filter(|it| !matches!(it, Error::StoreBusy))
                {
                    tracing::warn!(error = format!("{error:#}"), "waking a job failed");
                }
                Ok(applied?)
            }
        })
    })
}

async fn apply<S: JobStore>(ledger: &Ledger<S>, id: &RequestId) -> Result<(), Error> {
    let locked = match ledger.lock_job(id, Detail::Journal).await {
        // The store refuses this account's name, as Citus may, so the job cannot exist.
        Err(Error::InvalidId { .. }) => None,
        locked => locked?,
    };
    let Some(Locked { open, mut draft, due_in: Some(due_in), .. }) = locked else { return Ok(()) };
    match draft.journal.is_waiting() {
        // It is due already. A new due time would move it behind the other due jobs.
        true if due_in.is_zero() => Ok(()),
        true => draft.commit(open, Next::Running(Duration::ZERO)).await,
        false => {
            draft.journal.woken = true;
            draft.commit(open, Next::Running(due_in)).await
        }
    }
}
